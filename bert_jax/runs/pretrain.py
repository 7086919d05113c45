"""`pretrain`: from text to a run folder with checkpoints."""

import logging
import math
import pathlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bert_jax import hosts
from bert_jax.checkpoint import CheckpointWriter, list_steps
from bert_jax.config import Config
from bert_jax.config.layout import Layout
from bert_jax.config.loading import Overrides, parse_overrides, pretraining_config
from bert_jax.config.stages import Stage
from bert_jax.data.batches import Batches
from bert_jax.data.heldout import heldout_batch, unigram_log_probabilities, unigram_loss
from bert_jax.devices import open_devices, peak_flops, select_platform
from bert_jax.errors import DivergedError, InputError, ResumableError
from bert_jax.files import PathLike
from bert_jax.interop.hf_config import model_type
from bert_jax.lock import exclusive
from bert_jax.metrics import MetricsLog, read_metrics
from bert_jax.model.blueprint import Params
from bert_jax.run_folder import RunFolder
from bert_jax.runs.assembly import build_task, layout_for
from bert_jax.runs.opening import OpenRun, check_hosts_agree, open_run, resolve_model
from bert_jax.runs.warm_start import inherited_weights
from bert_jax.sharding import build_mesh
from bert_jax.training.loop import Ending, Loop
from bert_jax.training.monitor import Monitor
from bert_jax.training.scoring import Scorer
from bert_jax.training.step import State, Stepper, place

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunResult:
    """A finished run. It can stand for its folder wherever a model is asked for."""

    path: str
    step: int
    metrics: dict[str, float]  # The last line of metrics.jsonl.

    def __fspath__(self) -> str:
        return self.path


def pretrain(
    config: Config | PathLike | None = None,
    *,
    data: PathLike | Sequence[PathLike] = (),
    eval_data: PathLike | Sequence[PathLike] = (),
    tokenizer: PathLike | None = None,
    init: PathLike | None = None,
    out: PathLike | None = None,
    steps: int | None = None,
    overrides: Overrides = (),
    platform: str = "auto",
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> RunResult:
    """Trains to the last step, resuming the run in `out` if there is one.

    Raises InputError for bad input, DivergedError, or ResumableError after a save on Ctrl-C or SIGTERM.
    With several processes, any other failure ends them all at once.
    """
    overrides = parse_overrides(overrides)
    settings = pretraining_config(
        config, overrides, data=data, eval_data=eval_data, tokenizer=tokenizer, init=init, steps=steps
    )
    folder = RunFolder(out or _default_out(config, settings))
    cluster = hosts.Cluster(coordinator, num_processes, process_id)
    platform = select_platform(platform)
    with hosts.joined(cluster, platform, 60 * settings.mesh.join_minutes), ExitStack() as lock:
        devices = open_devices(platform)
        if hosts.is_leader():
            lock.enter_context(exclusive(folder.path))
        else:
            logging.getLogger("bert_jax").setLevel(logging.ERROR)
        check_hosts_agree(settings, folder)
        settings, start = resolve_model(settings, folder, overrides)
        _check_before_preparing(settings, devices)
        loop = build_loop(open_run(settings, folder, start), devices)
        ending = loop.run() if loop.step < settings.train.steps else Ending.FINISHED
    return _conclude(ending, loop, folder)


def build_loop(run: OpenRun, devices: Sequence[Any]) -> Loop:
    config, folder = run.config, run.folder
    layout = layout_for(config, devices)
    mesh = build_mesh(layout, devices)
    stepper = Stepper(build_task(config, mesh), config, mesh)
    _introduce(run, stepper, layout, devices)
    state, score = _starting_state(run, stepper), _scorer(run, stepper, layout)
    metrics = MetricsLog(folder.path, run.step) if hosts.is_leader() else None
    peak = peak_flops(devices[0])
    monitor = Monitor(metrics, run.step, config.train.steps, peak and peak * len(devices))
    checkpoints = CheckpointWriter(
        folder.checkpoints, config.checkpoint.keep, run.inputs.tokenizer.fingerprint
    )
    inputs = run.inputs  # The closure must not keep `run`, and its copy of the weights, alive.

    def source(stage: Stage, start: int, rows: NDArray[np.int64]) -> Iterator[Any]:
        from bert_jax.data.pipeline import batch_stream

        batches = Batches(
            inputs.train_streams(), inputs.tokenizer, config.objective, stage, config.seed, inputs.weights
        )
        log.info(
            "Steps %s to %s: %s rows of %s tokens in %d microbatch(es), %.3g passes over the text.",
            *(f"{n:,}" for n in (stage.start + 1, stage.stop, stage.batch_size, stage.seq_len)),
            layout.microbatches[stage],
            (stage.stop - stage.start) / batches.steps_in_epoch,
        )
        return batch_stream(batches, start, rows)

    return Loop(stepper, layout, source, score, checkpoints, monitor, state, run.step)


def _default_out(config: Config | PathLike | None, settings: Config) -> str:
    if config is None:
        return "runs/continued" if settings.init else "runs/demo"
    return f"runs/{'custom' if isinstance(config, Config) else pathlib.PurePath(config).stem}"


def _check_before_preparing(config: Config, devices: Sequence[Any]) -> None:
    """What can be known now, since preparing a corpus may take hours."""
    layout_for(config, devices)
    if config.objective.pairs != "none" and config.model.type_vocab_size == 1:
        raise InputError("Sentence pairs need model.type_vocab_size=2. Set that, or objective.pairs=none.")
    if config.data.weights and not config.data.paths:
        raise InputError("data.weights is set, but there is no --data. Give one path for each weight.")
    try:
        model_type(config.model, config.objective.pairs)
    except InputError as error:
        log.warning("This run cannot be exported. %s", error)


def _introduce(run: OpenRun, stepper: Stepper, layout: Layout, devices: Sequence[Any]) -> None:
    streams = run.inputs.train_streams()
    log.info(
        "%s parameters, %s documents, %s tokens; %d x %s (%s). Writing to %s.",
        *(
            f"{n:,}"
            for n in (
                stepper.task.blueprint.size,
                sum(s.documents for s in streams),
                sum(s.tokens for s in streams),
            )
        ),
        len(devices),
        devices[0].device_kind,
        layout,
        run.folder.path,
    )
    if run.step == run.config.train.steps:
        log.info("This run has finished already, at step %s. A larger --steps extends it.", f"{run.step:,}")
    elif run.step:
        log.info("Resuming from step %s.", f"{run.step:,}")


def _starting_state(run: OpenRun, stepper: Stepper) -> State:
    if run.checkpoint:
        return place(run.checkpoint.groups, stepper.shardings)
    blueprint = stepper.task.blueprint
    given = inherited_weights(run.start, blueprint) if run.start else {}
    if run.config.train.unigram_bias and "mlm.bias" not in given:
        counts = run.inputs.token_counts()
        unused_ids = math.prod(blueprint.weights["mlm.bias"].shape) - len(counts)
        given["mlm.bias"] = unigram_log_probabilities(np.pad(counts, (0, unused_ids)))
    return stepper.initial_state(blueprint.initialize(run.config.seed, given))


def _scorer(
    run: OpenRun, stepper: Stepper, layout: Layout
) -> Callable[[Params, Callable[[], None]], dict[str, float]] | None:
    config, streams = run.config, run.inputs.eval_streams()
    if not streams:
        log.warning("No text is held out, so this run is not scored. Give --eval-data, or more documents.")
        return None
    rows = heldout_batch(
        streams, run.inputs.tokenizer, config.data.seq_len, config.objective.pairs, config.eval.max_tokens
    )
    if not rows.masked.weights.any():
        raise InputError("The held-out text has only unknown tokens. Use a tokenizer that suits it.")
    baseline = {"unigram_loss": unigram_loss(rows, run.inputs.token_counts())}
    stage, microbatches = next(iter(layout.microbatches.items()))
    scorer = Scorer(
        stepper.task, stepper.mesh, rows, config.eval.batch_size or stage.batch_size // microbatches
    )
    return lambda params, after_batch: scorer(params, after_batch) | baseline


def _conclude(ending: Ending, loop: Loop, folder: RunFolder) -> RunResult:
    saved = list_steps(folder.checkpoints)
    kept = f"The newest checkpoint is from step {saved[-1]:,}." if saved else "There is no checkpoint yet."
    if ending is Ending.STOPPED:
        raise ResumableError(f"Stopped at step {loop.step:,}. {kept} Run the same command to go on.")
    if ending is Ending.DIVERGED:
        raise DivergedError(
            f"Training diverged: by step {loop.step:,} the loss was no longer finite. {kept} Lower "
            "train.learning_rate or lengthen train.warmup, and start a new --out, with --init to keep those weights."
        )
    lines = read_metrics(folder.path)
    return RunResult(str(folder.path), loop.step, lines[-1] if lines else {})
