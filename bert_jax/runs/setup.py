"""Prepares a run folder, new or used, for training to start or resume."""

import logging
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import jax

from bert_jax.checkpoint import Checkpoint, discard_after, list_steps, read_newest
from bert_jax.config import Config
from bert_jax.config.loading import settings_of
from bert_jax.data.corpus import is_corpus
from bert_jax.data.readers.sources import refuse_test_split
from bert_jax.distributed import hosts
from bert_jax.errors import BertJaxError, InputError
from bert_jax.interop.families import exact_family
from bert_jax.interop.privacy import hub_names
from bert_jax.run_folder.folder import RunFolder, RunMetadata, Start
from bert_jax.runs.initial_models import InitialModels, load_initial_models
from bert_jax.runs.inputs import Inputs, check_pairs, metadata_of, open_inputs, prepare_inputs
from bert_jax.runs.memory_check import check_memory
from bert_jax.runs.resolve import ModelFacts, resolve_config, with_whitespace
from bert_jax.runs.resume_check import check_continues, check_models, different_run, model_fingerprints
from bert_jax.storage.files import Path, as_path, write_text
from bert_jax.storage.lock import exclusive
from bert_jax.storage.own_files import IN_A_PRETRAINING_RUN
from bert_jax.storage.ownership import check_output, check_run_folder
from bert_jax.storage.privacy import as_private_as
from bert_jax.tasks.pretraining import objective_class

log = logging.getLogger(__name__)

_INPUT_KEYS = ("seed", "init", "objective.teacher", "tokenizer.", "text.", "data.")


@dataclass(frozen=True)
class OpenRun:
    folder: RunFolder
    config: Config
    inputs: Inputs
    checkpoint: Checkpoint | None
    models: InitialModels

    @property
    def step(self) -> int:
        return self.checkpoint.step if self.checkpoint else 0


def lock_folder(folder: RunFolder, locks: ExitStack, data: Sequence[str] = ()) -> None:
    """Process 0 locks the run folder, and the others log only errors. The run is as private as `data`."""
    locks.enter_context(as_private_as(data, folder.path))
    if hosts.is_leader():
        locks.enter_context(exclusive(folder.path, hosts.abort))
        locks.enter_context(_undone_if_refused(folder))
    else:
        logging.getLogger("bert_jax").setLevel(logging.ERROR)


@contextmanager
def _undone_if_refused(folder: RunFolder) -> Iterator[None]:
    """A new run that is refused leaves nothing, unless it has prepared text that a second try can use."""
    ours = folder.metadata_file, folder.samples_file, folder.tokenizer, folder.data
    new = [path for path in ours if not path.exists()]
    try:
        yield
    except InputError:
        with suppress(OSError, BertJaxError):
            is_claimed = folder.metadata_file in new and folder.exists()
            if is_claimed and not _corpora_in(folder) and not folder.metadata().started:
                for path in reversed(new):
                    path.rmtree() if path.is_dir() else path.unlink(missing_ok=True)
        raise


def check_hosts_agree(config: Config, folder: RunFolder) -> None:
    """Checks that all hosts have the same settings and share the folder, which must exist."""
    if jax.process_count() == 1:
        return
    # Prepared corpora may be local copies, and are compared by content. Only process 0 reads text.
    text = [path for path in (*config.data.paths, *config.data.eval_paths) if not is_corpus(path)]
    settings = settings_of(config, without=("data.paths", "data.eval_paths")) | {"--data": text}
    _require_equal(settings, "Give every host the same command and files.")
    marker = folder.path / f".seen-{hosts.on_leader(lambda: uuid.uuid4().hex)}"
    hosts.on_leader(lambda: write_text(marker, ""))
    seen = hosts.exchange(marker.exists())
    hosts.on_leader(marker.unlink)
    if not all(seen):
        raise InputError(
            f"Host {seen.index(False)} does not see the files that host 0 writes to its --out. "
            "All hosts need one shared folder, such as a gs:// address."
        )


def open_run(
    request: Config,
    overrides: Mapping[str, Any],
    folder: RunFolder,
    devices: Sequence[Any],
    settle: Callable[[Config, Inputs], Config] = lambda config, _: config,
) -> OpenRun:
    """`request` is the preset, file and flags; the result has the resolved config.

    `settle` fills in the settings that follow from the prepared text.
    """
    check_run_folder(folder.path, finetuning=False, given=_given_inputs(request))
    request = check_continues(folder, request, overrides)
    if request.inherits_architecture and folder.exists() and list_steps(folder.checkpoints):
        models = InitialModels(ModelFacts(teacher=folder.metadata().teacher))  # Checkpoints have the weights.
    else:
        models = load_initial_models(request)
    config = resolve_config(request, overrides, models.facts)
    _check_before_preparing(config, devices)
    hosts.exchange(None)  # A barrier: every host has read the folder before process 0 changes it.
    if hosts.is_leader():
        if not (folder.exists() and folder.metadata().started):
            refuse_test_split([path for path in request.data.paths if not is_corpus(path)])
        _initialize_folder(folder, request)
        named = {"--init": models.start, "--teacher": models.teacher}
        prepare_inputs(config, folder, {f"{flag} {m.name}": m.tokenizer for flag, m in named.items() if m})
    hosts.exchange(None)
    inputs = open_inputs(request, folder)
    config = settle(resolve_config(request, overrides, models.facts, inputs.tokenizer.vocab_size), inputs)
    config = with_whitespace(config, any(corpus.keeps_whitespace for corpus in inputs.corpora))
    check_memory(config, devices, models.facts.teacher)  # Now with the tokenizer's true size.
    for corpus, stream in zip(inputs.corpora, inputs.train_streams(), strict=True):
        check_pairs(corpus, stream, config.objective.pairs)
    if models.start:
        objective_class(config.objective).check_start(config, models.start, inputs.token_counts())
    update = {
        "tokenizer_fingerprint": inputs.tokenizer.fingerprint,
        "corpora": metadata_of(inputs.corpora),
        "eval_corpora": metadata_of(inputs.eval_corpora),
        "heads": config.objective.heads,
        "teacher": models.facts.teacher,
    }
    current = folder.metadata().model_copy(update=update)
    return OpenRun(folder, config, inputs, resume_point(folder, config, current), models)


def resume_point(folder: RunFolder, config: Config, current: RunMetadata) -> Checkpoint | None:
    """Checks the inputs against the run's, records this start, and returns the checkpoint to resume from."""
    metadata = folder.metadata()
    fingerprints = [corpus.fingerprint[:12] for corpus in (*current.corpora, *current.eval_corpora)]
    _require_equal({"the corpus": fingerprints}, "Give every host the same --data.")
    if metadata.started:
        _check_same_inputs(folder, metadata, current)
    checkpoint = read_newest(folder.checkpoints)
    step, steps = checkpoint.step if checkpoint else 0, config.train.steps
    _require_equal({"the newest whole checkpoint": step}, "Run the same command again.")
    if checkpoint and checkpoint.tokenizer_fingerprint != current.tokenizer_fingerprint:
        raise InputError(
            f"The checkpoints in {folder.path} come from another tokenizer. Choose another --out."
        )
    if step > steps:
        raise different_run(folder, f"it is at step {step:,}, past train.steps={steps:,}")
    if step and hosts.is_leader():
        check_models(folder, config, is_finished=step >= (current.stopped_at or steps))
    if step and (planned := folder.config().train.steps) != steps:
        log.info(f"The run was planned for {planned} steps, and now follows the schedule of {steps}.")

    def record() -> None:
        discard_after(folder.checkpoints, step)
        folder.write_config(config)
        goes_on = step < (current.stopped_at or steps)
        starts = metadata.starts + ([Start(step=step, time=round(time.time()))] if goes_on else [])
        models = metadata.model_fingerprints if step else model_fingerprints(config)
        on_hub = sorted({*metadata.hub_names, *hub_names(config)})
        update = {"starts": starts, "model_fingerprints": models, "hub_names": on_hub}
        folder.write_metadata(current.model_copy(update=update))

    hosts.exchange(None)
    hosts.on_leader(record)
    return checkpoint


def _check_before_preparing(config: Config, devices: Sequence[Any]) -> None:
    """The checks that need no corpus come first, since preparing one may take hours."""
    check_memory(config, devices)
    if config.objective.pairs != "none" and config.model.type_vocab_size == 1:
        raise InputError("Sentence pairs need model.type_vocab_size=2. Set that, or objective.pairs=none.")
    if config.data.weights and not config.data.paths:
        raise InputError("data.weights is set, but there is no --data. Give one path for each weight.")
    try:
        exact_family(config.model, config.objective.pairs)
    except InputError as error:
        log.warning("This run cannot be exported to transformers. %s", error)


def _initialize_folder(folder: RunFolder, config: Config) -> None:
    """Keeps the tokenizer and corpora of a failed start only if these settings would make them again."""
    setup = {k: v for k, v in settings_of(config, ("data.seq_len",)).items() if k.startswith(_INPUT_KEYS)}
    if folder.exists():
        metadata = folder.metadata()
        if metadata.started or metadata.setup == setup:
            return
        before = [*metadata.setup.get("data.paths", ()), *metadata.setup.get("data.eval_paths", ())]
        before += filter(None, [metadata.setup.get("tokenizer.source")])
        made = [path for path in (folder.tokenizer, *_corpora_in(folder)) if path.exists()]
        made = [path for path in made if not _holds_any(path, _given_inputs(config))]
        for path in made:
            if _holds_any(path, before):  # The failed start was given it, and so did not make it.
                check_output(path)
        for path in made:
            path.rmtree()
    folder.write_metadata(RunMetadata(setup=setup))


def _given_inputs(config: Config) -> list[str]:
    return [*config.data.paths, *config.data.eval_paths, *filter(None, [config.tokenizer.source])]


def _corpora_in(folder: RunFolder) -> list[Path]:
    """Users may keep their own files in data/ too."""
    found = folder.data.iterdir() if folder.data.is_dir() else ()
    return [x for x in found if re.fullmatch(IN_A_PRETRAINING_RUN, f"data/{x.name}") and x.is_dir()]


def _holds_any(folder: Path, paths: Sequence[str]) -> bool:
    return any(as_path(path).resolve().is_relative_to(folder.resolve()) for path in paths)


def _check_same_inputs(folder: RunFolder, stored: RunMetadata, current: RunMetadata) -> None:
    if stored.tokenizer_fingerprint != current.tokenizer_fingerprint:
        raise different_run(folder, "its tokenizer has been replaced")
    for flag, old, new in (
        ("--train" if current.head else "--data", stored.corpora, current.corpora),
        ("--dev" if current.head else "--eval-data", stored.eval_corpora, current.eval_corpora),
    ):
        if old != new:
            before, now = (sum(corpus.tokens for corpus in corpora) for corpora in (old, new))
            raise different_run(
                folder, f"{flag} is another corpus ({now:,} tokens; the run's has {before:,})"
            )


def _require_equal(own: dict[str, Any], fix: str) -> None:
    first, *others = hosts.exchange(own)
    for host, other in enumerate(others, 1):
        for key in first:
            if first[key] != other[key]:
                raise InputError(
                    f"The hosts disagree: {key} is {first[key]} on host 0 and {other[key]} on host {host}. "
                    f"{fix}"
                )
