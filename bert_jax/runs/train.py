"""Trains in an open run, whatever its kind: the loop with its logs and checkpoints, and how it ended."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from bert_jax.checkpoint import CheckpointWriter, list_steps
from bert_jax.config import Config, Teacher
from bert_jax.config.cycles import decay_start
from bert_jax.distributed import hosts
from bert_jax.distributed.devices import peak_flops
from bert_jax.distributed.sharding import build_mesh, place
from bert_jax.errors import DivergedError, ResumableError
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.kernel_trial import after_trial
from bert_jax.model.weights import Params
from bert_jax.run_folder.folder import RunFolder
from bert_jax.run_folder.metrics import Callback, MetricsLog
from bert_jax.runs.open import Run
from bert_jax.runs.precision import training_precision, with_precision
from bert_jax.sizing.layout import Layout
from bert_jax.tasks.pretraining import objective_class
from bert_jax.training.loop import Ending, Loop, Score, Source
from bert_jax.training.monitor import Monitor
from bert_jax.training.profiler import Profiler
from bert_jax.training.step import TrainStep

log = logging.getLogger(__name__)


def build_train_step(
    config: Config, layout: Layout, devices: Sequence[Any], *, teacher: Teacher | None = None
) -> TrainStep:
    """That of pretraining. It opens no data, so `plan` and `bench` use it too."""
    config, mesh = with_precision(config, training_precision(config, devices[0])), build_mesh(layout, devices)
    compute = ComputeConfig.choose(after_trial(config, devices, teacher).speed, mesh)
    objective = objective_class(config.objective)(config, compute, teacher)
    return TrainStep(objective, config, mesh)


def build_loop(
    run: Run,
    train_step: TrainStep,
    layout: Layout,
    source: Source,
    score: Score | None,
    initial_weights: Callable[[], Params],
    callbacks: Sequence[Callback] = (),
) -> Loop:
    """A loop that logs and saves into the run's folder. On process 0, `callbacks` get each metrics line."""
    config, devices, folder = train_step.config, train_step.mesh.devices, run.folder
    if run.checkpoint:
        if run.stored:
            log.info(f"Resuming from step {run.step:,}.")
        state, run.checkpoint = place(run.checkpoint.groups, train_step.shardings), None
    else:
        state = train_step.initial_state(initial_weights())
    metrics = MetricsLog(folder.path, run.step) if hosts.is_leader() else None
    peak = peak_flops(devices.flat[0])
    monitor = Monitor(
        train_step.loss_def, metrics, run.step, config.train.steps, peak and peak * devices.size, callbacks
    )
    fingerprint = str(folder.metadata().tokenizer_fingerprint)
    checkpoints = CheckpointWriter(
        folder.checkpoints, config.checkpoint.keep, fingerprint, decay_start(config)
    )
    profile_at = config.speed.profile_at if hosts.is_leader() else None
    profiler = Profiler(profile_at, folder.path / "tensorboard") if profile_at else None
    return Loop(train_step, layout, source, score, checkpoints, monitor, state, run.step, profiler)


def check_finished(ending: Ending, step: int, folder: RunFolder) -> None:
    """Says why a run did not finish, and what to do next."""
    saved = list_steps(folder.checkpoints)
    kept = f"The newest checkpoint is from step {saved[-1]:,}." if saved else "There is no checkpoint yet."
    if ending is Ending.STOPPED:
        raise ResumableError(f"Stopped at step {step:,}. {kept} Run the same command to go on.")
    if ending is Ending.DIVERGED:
        weights = ", with --init to keep those weights" if saved else ""
        raise DivergedError(
            f"Training diverged: by step {step:,} the loss was no longer finite. {kept} Lower "
            f"train.learning_rate or lengthen train.warmup, and start a new --out{weights}."
        )
    if hosts.is_leader() and step not in saved:
        raise ResumableError(f"The checkpoint of step {step:,} is gone. {kept} Run the same command again.")
