"""Builds the task, the mesh, the train step and the loop that a config describes."""

from collections.abc import Sequence
from typing import Any

from jax.sharding import Mesh

from bert_jax.checkpoint import CheckpointWriter
from bert_jax.config import Config, Head, Teacher
from bert_jax.distributed import hosts
from bert_jax.distributed.devices import memory_bytes, peak_flops, slice_count
from bert_jax.distributed.sharding import build_mesh
from bert_jax.model.compute import ComputeConfig, resolve_precision
from bert_jax.run_folder.folder import RunFolder
from bert_jax.run_folder.metrics import Callback, MetricsLog
from bert_jax.sizing.layout import Layout, choose_layout
from bert_jax.tasks.finetuning import spec_of
from bert_jax.tasks.pretraining import objective_class
from bert_jax.tasks.pretraining.objective import Objective
from bert_jax.tokenization import Tokenizer
from bert_jax.training.loop import Loop, Score, Source
from bert_jax.training.monitor import Monitor
from bert_jax.training.profiler import Profiler
from bert_jax.training.step import State, TrainStep


def build_task(config: Config, mesh: Mesh, teacher: Teacher | None = None) -> Objective:
    return objective_class(config.objective)(config, ComputeConfig.choose(config.speed, mesh), teacher)


def build_train_step(
    config: Config,
    layout: Layout,
    devices: Sequence[Any],
    *,
    head: Head | None = None,
    teacher: Teacher | None = None,
) -> TrainStep:
    mesh = build_mesh(layout, devices)
    compute = ComputeConfig.choose(config.speed, mesh)
    task = spec_of(head).training_task(config.model, compute) if head else build_task(config, mesh, teacher)
    return TrainStep(task, config, mesh)


def layout_for(
    config: Config, devices: Sequence[Any], teacher: Teacher | None = None, *, whole_batch: bool = False
) -> Layout:
    return choose_layout(
        config,
        devices=len(devices),
        slices=slice_count(devices),
        memory_bytes=memory_bytes(),
        platform=devices[0].platform,
        precision=resolve_precision(config.speed, devices[0]),
        teacher=teacher,
        whole_batch=whole_batch,
    )


def loop_for(
    train_step: TrainStep,
    layout: Layout,
    source: Source,
    score: Score | None,
    state: State,
    step: int,
    folder: RunFolder,
    tokenizer: Tokenizer,
    callbacks: Sequence[Callback] = (),
) -> Loop:
    """A loop that logs and saves into `folder`. On process 0, `callbacks` get each metrics line."""
    config, devices = train_step.config, train_step.mesh.devices
    metrics = MetricsLog(folder.path, step) if hosts.is_leader() else None
    peak = peak_flops(devices.flat[0])
    peak = peak and peak * devices.size
    monitor = Monitor(train_step.task, metrics, step, config.train.steps, peak, callbacks)
    checkpoints = CheckpointWriter(folder.checkpoints, config.checkpoint.keep, tokenizer.fingerprint)
    profile_at = config.speed.profile_at if hosts.is_leader() else None
    profiler = Profiler(profile_at, folder.path / "tensorboard") if profile_at else None
    return Loop(train_step, layout, source, score, checkpoints, monitor, state, step, profiler)
