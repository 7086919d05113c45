"""Takes a run folder from whatever state it is in to one that training can start from."""

import logging
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import jax

from bert_jax import hosts
from bert_jax.checkpoint import Checkpoint, discard_after, list_steps, read_newest
from bert_jax.config import Config, load_config
from bert_jax.data.corpus import is_corpus
from bert_jax.errors import InputError
from bert_jax.files import as_path, write_text
from bert_jax.lock import exclusive
from bert_jax.run_folder import RunFacts, RunFolder, Start
from bert_jax.runs.identity import check_continues, different_run, settings_of
from bert_jax.runs.inputs import Inputs, facts_of, open_inputs, prepare_inputs
from bert_jax.runs.origins import Origins, load_origins, stored_origins
from bert_jax.runs.warm_start import check_bias_guides_samples

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OpenRun:
    folder: RunFolder
    config: Config  # With the model and its vocabulary size filled in.
    inputs: Inputs
    checkpoint: Checkpoint | None
    origins: Origins

    @property
    def step(self) -> int:
        return self.checkpoint.step if self.checkpoint else 0


def hold(folder: RunFolder, locks: ExitStack) -> None:
    """The leader takes the folder, and speaks for all."""
    if hosts.is_leader():
        locks.enter_context(exclusive(folder.path))
    else:
        logging.getLogger("bert_jax").setLevel(logging.ERROR)


def check_hosts_agree(config: Config, folder: RunFolder) -> None:
    """The leader's folder must exist already."""
    if jax.process_count() == 1:
        return
    # A prepared corpus may be a copy on each host, and is compared by content. Text is read by the leader.
    text = [path for path in (*config.data.paths, *config.data.eval_paths) if not is_corpus(path)]
    settings = settings_of(config, without=("data.paths", "data.eval_paths")) | {"--data": text}
    _require_equal(settings, "Give every host the same command and files.")
    proof = folder.path / f".seen-{hosts.on_leader(lambda: uuid.uuid4().hex)}"
    hosts.on_leader(lambda: write_text(proof, ""))
    seen = hosts.exchange(proof.exists())
    hosts.on_leader(proof.unlink)
    if not all(seen):
        raise InputError(
            f"Host {seen.index(False)} does not see the files that host 0 writes to its --out. "
            "All hosts need one shared folder, such as a gs:// address."
        )


def resolve_model(config: Config, folder: RunFolder, overrides: Mapping[str, Any]) -> tuple[Config, Origins]:
    """The config with its architecture settled, and the models that it needs if there is no checkpoint."""
    check_continues(folder, config)
    if config.inherits_architecture and folder.exists() and list_steps(folder.checkpoints):
        return stored_origins(config, folder, overrides)
    return load_origins(config, overrides)


def open_run(config: Config, folder: RunFolder, origins: Origins) -> OpenRun:
    hosts.exchange(None)  # All have looked at the folder before the leader changes it.
    if hosts.is_leader():
        _claim(folder, config)
        models = {
            f"--init {config.init}": origins.start,
            f"--teacher {config.objective.teacher}": origins.teacher,
        }
        prepare_inputs(config, folder, {flag: model.tokenizer for flag, model in models.items() if model})
    hosts.exchange(None)
    inputs = open_inputs(config, folder)
    config = _with_vocabulary(config, inputs)
    if origins.start:
        check_bias_guides_samples(config, origins.start, inputs.token_counts())
    current = folder.facts().model_copy(
        update={
            "tokenizer_fingerprint": inputs.tokenizer.fingerprint,
            "corpora": facts_of(inputs.corpora),
            "eval_corpora": facts_of(inputs.eval_corpora),
            "teacher": origins.teacher_facts,
        }
    )
    return OpenRun(folder, config, inputs, resume_point(folder, config, current), origins)


def resume_point(folder: RunFolder, config: Config, current: RunFacts) -> Checkpoint | None:
    """The checkpoint to go on from, once all hosts see the run's own inputs. Then it records the start."""
    facts = folder.facts()
    fingerprints = [corpus.fingerprint[:12] for corpus in (*current.corpora, *current.eval_corpora)]
    _require_equal({"the corpus": fingerprints}, "Give every host the same --data.")
    if facts.started:
        _check_same_inputs(folder, facts, current)
    checkpoint = read_newest(folder.checkpoints)
    step = checkpoint.step if checkpoint else 0
    _require_equal({"the newest whole checkpoint": step}, "Run the same command again.")
    if checkpoint and checkpoint.tokenizer_fingerprint != current.tokenizer_fingerprint:
        raise InputError(
            f"The checkpoints in {folder.path} come from another tokenizer. Choose another --out."
        )
    if step > config.train.steps:
        raise different_run(folder, f"it is at step {step:,}, past train.steps={config.train.steps:,}")
    if step and (planned := folder.config().train.steps) != config.train.steps:
        log.info(
            "The run was planned for %d steps; from here it follows the schedule of %d.",
            planned,
            config.train.steps,
        )

    def record() -> None:
        discard_after(folder.checkpoints, step)
        folder.write_config(config)
        starts = [*facts.starts, *[Start(step=step, time=round(time.time()))] * (step < config.train.steps)]
        folder.write_facts(current.model_copy(update={"starts": starts}))

    hosts.exchange(None)
    hosts.on_leader(record)
    return checkpoint


def _claim(folder: RunFolder, config: Config) -> None:
    """Work left by a start that failed is kept if it would be made the same way again."""
    setup = {
        key: value
        for key, value in settings_of(config).items()
        if key.startswith(("seed", "init", "objective.teacher", "tokenizer.", "text.", "data."))
        and key != "data.seq_len"
    }
    if folder.exists():
        facts = folder.facts()
        if facts.started or facts.setup == setup:
            return
        given = (*config.data.paths, *config.data.eval_paths, config.tokenizer.source or "")
        for made in (folder.tokenizer, folder.data):
            if made.exists() and not any(as_path(path).is_relative_to(made) for path in given if path):
                made.rmtree()
    folder.write_facts(RunFacts(setup=setup))


def _with_vocabulary(config: Config, inputs: Inputs) -> Config:
    needed, size = inputs.tokenizer.vocab_size, config.model.vocab_size
    if size is not None and size < needed:
        raise InputError(
            f"model.vocab_size is {size:,}, but the tokenizer has {needed:,} entries. Leave it unset; "
            "tokenizer.vocab_size sets the size of a new tokenizer."
        )
    return load_config(config, {"model.vocab_size": size or needed})


def _check_same_inputs(folder: RunFolder, stored: RunFacts, current: RunFacts) -> None:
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
