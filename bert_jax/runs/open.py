"""The one way to open a run: lock its folder, compare the request, and find the step to go on from."""

import logging
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import jax

from bert_jax.checkpoint import Checkpoint, list_steps, read_newest
from bert_jax.checkpoint.writing import discard_after
from bert_jax.config import Config
from bert_jax.config.loading import settings_of
from bert_jax.data.corpus import is_corpus
from bert_jax.distributed import hosts
from bert_jax.errors import BertJaxError, InputError
from bert_jax.inference.serving import forget_models
from bert_jax.interop.privacy import hub_names
from bert_jax.run_folder.folder import RunFolder, RunMetadata, Start, different_run
from bert_jax.runs.branch import BranchRequest
from bert_jax.runs.model_folders import MODEL_FLAGS, file_fingerprint
from bert_jax.runs.origin import Origin
from bert_jax.runs.precision import training_precision
from bert_jax.runs.request import Request
from bert_jax.runs.resume import request_to_store, stored_config
from bert_jax.storage.files import write_text
from bert_jax.storage.lock import exclusive
from bert_jax.storage.privacy import as_private_as

log = logging.getLogger(__name__)


@dataclass
class Run:
    folder: RunFolder
    request: Request
    stored: Config | None  # The config to resume under, if the run has begun.
    step: int = 0
    is_finished: bool = False
    checkpoint: Checkpoint | None = None  # Only until training has put it on the devices.

    def precision(self, config: Config, devices: Sequence[Any]) -> str:
        """That of its steps. All hosts take the leader's, as their processors may differ."""
        earlier = self.folder if self.stored else None
        if isinstance(self.request, BranchRequest) and not self.stored:
            earlier = self.request.source
        return str(hosts.on_leader(lambda: training_precision(config, devices[0], earlier)))

    def start(self, config: Config, origin: Origin, precision: str, **facts: Any) -> None:
        """Checks the inputs against the run's, and records this start. `facts` are fields of its metadata."""
        folder, metadata, steps = self.folder, self.folder.metadata(), config.train.steps
        # A run that was killed before it saved the step of its early stop has yet to reach that again.
        stopped_at = metadata.stopped_at if metadata.stopped_at in list_steps(folder.checkpoints) else None
        current = metadata.model_copy(update=facts | {"stopped_at": stopped_at})
        fingerprints = [corpus.fingerprint[:12] for corpus in (*current.corpora, *current.eval_corpora)]
        _require_equal({"the corpus": fingerprints}, "Give every host the same --data.")
        checkpoint = self.checkpoint = read_newest(folder.checkpoints)
        step = self.step = checkpoint.step if checkpoint else 0
        self.is_finished = step >= (stopped_at or steps)
        if self.stored:
            if hosts.is_leader():
                origin.check(folder, is_finished=self.is_finished)
            _check_same_inputs(folder, metadata, current)
        _require_equal({"the newest whole checkpoint": step}, "Run the same command again.")
        if checkpoint and checkpoint.tokenizer_fingerprint != current.tokenizer_fingerprint:
            raise InputError(
                f"The checkpoints in {folder.path} come from another tokenizer. Choose another --out."
            )
        if step > steps:
            raise different_run(folder, f"it is at step {step:,}, past train.steps={steps:,}")
        if self.is_finished:
            log.info(f"The run in {folder.path} is finished already, so nothing is trained.")
        if step and self.stored and (planned := folder.config().train.steps) != steps:
            log.info(
                f"The run was planned for {planned} steps, and now follows the schedule of {steps}. "
                "--branch extends a run with no jump in its rate."
            )

        def record() -> None:
            discard_after(folder.checkpoints, step)
            folder.write_config(config)
            if request := request_to_store(folder, self.request):
                folder.write_request(request)
            if not self.is_finished:
                now, platform = round(time.time()), jax.default_backend()
                this = Start(step=step, time=now, platform=platform, precision=precision)
                current.starts = [*metadata.starts, this]
            current.hub_names = sorted({*current.hub_names, *hub_names(config)})
            if not step:
                names, current.loaded_fingerprints = settings_of(config), origin.fingerprints
                found = {key: file_fingerprint(names[key]) for key in (*MODEL_FLAGS, "task.miner")}
                current.model_fingerprints = {key: x for key, x in found.items() if x}
            folder.write_metadata(current)  # Last, since it marks the run as begun.

        hosts.exchange(None)  # Every host must have read the folder before process 0 changes it.
        hosts.on_leader(record)


def open_run(folder: RunFolder, request: Request, locks: ExitStack) -> Run:
    """Process 0 holds the folder until `locks` closes, and the other processes log only errors."""
    forget_models()
    data, extra_text = request.config.data, request.config.task.extra_text
    parent = [RunFolder(name).metadata_file] if (name := request.config.branch.run) else []
    locks.enter_context(as_private_as([*data.paths, *data.eval_paths, *extra_text, *parent], folder.path))
    if hosts.is_leader():
        locks.enter_context(exclusive(folder.path, hosts.abort))
        locks.enter_context(_undone_if_refused(folder))
    else:
        logging.getLogger("bert_jax").setLevel(logging.ERROR)
    if jax.process_count() > 1:
        _check_hosts_agree(request, folder)
    return Run(folder, request, stored_config(folder, request))


@contextmanager
def _undone_if_refused(folder: RunFolder) -> Iterator[None]:
    """A new run that is refused leaves nothing, unless it has prepared text that a second try can use."""
    ours = folder.metadata_file, folder.samples_file, folder.tokenizer, folder.data, folder.checkpoints
    new = [path for path in (*ours, folder.transfer_file) if not path.exists()]
    try:
        yield
    except InputError:
        with suppress(OSError, BertJaxError):
            is_claimed = folder.metadata_file in new and folder.exists()
            if is_claimed and not folder.corpora() and not folder.has_begun():
                for path in reversed(new):
                    path.rmtree() if path.is_dir() else path.unlink(missing_ok=True)
        raise


def _check_hosts_agree(request: Request, folder: RunFolder) -> None:
    """Checks that all hosts have the same request and share the folder, which must exist."""
    # Prepared corpora may be local copies, and are compared by content. Only process 0 reads text.
    text = [
        path for path in (*request.config.data.paths, *request.config.data.eval_paths) if not is_corpus(path)
    ]
    settings = settings_of(request.config, without=("data.paths", "data.eval_paths"))
    _require_equal(
        settings | {"--data": text, "--epochs": request.epochs, "--hours": request.hours},
        "Give every host the same command and files.",
    )
    marker = folder.path / f".seen-{hosts.on_leader(lambda: uuid.uuid4().hex)}"
    hosts.on_leader(lambda: write_text(marker, ""))
    seen = hosts.exchange(marker.exists())
    hosts.on_leader(marker.unlink)
    if not all(seen):
        raise InputError(
            f"Host {seen.index(False)} does not see the files that host 0 writes to its --out. "
            "All hosts need one shared folder, such as a gs:// address."
        )


def _check_same_inputs(folder: RunFolder, stored: RunMetadata, current: RunMetadata) -> None:
    if stored.tokenizer_fingerprint != current.tokenizer_fingerprint:
        raise different_run(folder, "its tokenizer has been replaced")
    for flag, old, new in (
        ("--train" if current.head else "--data", stored.corpora, current.corpora),
        ("--dev" if current.head else "--eval-data", stored.eval_corpora, current.eval_corpora),
        ("--extra-text", stored.extra_corpora, current.extra_corpora),
    ):
        if old != new:
            before, now = (sum(corpus.tokens for corpus in corpora) for corpora in (old, new))
            raise different_run(
                folder, f"{flag} is another corpus ({now:,} tokens; the run's has {before:,})"
            )


def _require_equal(values: dict[str, Any], fix: str) -> None:
    first, *others = hosts.exchange(values)
    for host, other in enumerate(others, 1):
        for key in first:
            if first[key] != other[key]:
                raise InputError(
                    f"The hosts disagree: {key} is {first[key]} on host 0 and {other[key]} on host {host}. "
                    f"{fix}"
                )
