"""Config to task, mesh and loop: the one place that knows which task a config asks for."""

from collections.abc import Sequence
from typing import Any

from jax.sharding import Mesh

from bert_jax import hosts
from bert_jax.checkpoint import CheckpointWriter
from bert_jax.config import Config, Head, Teacher
from bert_jax.config.layout import Layout, check_divides, choose_layout
from bert_jax.devices import memory_bytes, peak_flops, slice_count
from bert_jax.metrics import MetricsLog
from bert_jax.model.execution import Execution
from bert_jax.run_folder import RunFolder
from bert_jax.sharding import build_mesh
from bert_jax.tasks import PretrainingTask
from bert_jax.tasks.distillation import Distillation
from bert_jax.tasks.electra import Electra
from bert_jax.tasks.finetuning import FineTuning
from bert_jax.tasks.mlm import MaskedLanguageModelling
from bert_jax.tokenization import Tokenizer
from bert_jax.training.loop import Loop, Score, Source
from bert_jax.training.monitor import Monitor
from bert_jax.training.profiler import Profiler
from bert_jax.training.step import State, Stepper


def build_task(config: Config, mesh: Mesh, teacher: Teacher | None = None) -> PretrainingTask:
    settings = config.model, config.objective, Execution.choose(config.speed, mesh)
    if teacher:
        check_divides(teacher.model, mesh.shape["fsdp"], mesh.shape["tensor"], "the teacher's ")
        return Distillation(*settings, teacher)
    return Electra(*settings) if config.objective.generator_share else MaskedLanguageModelling(*settings)


def build_stepper(
    config: Config,
    layout: Layout,
    devices: Sequence[Any],
    *,
    head: Head | None = None,
    teacher: Teacher | None = None,
) -> Stepper:
    mesh = build_mesh(layout, devices)
    if head:
        return Stepper(FineTuning(config.model, head, Execution.choose(config.speed, mesh)), config, mesh)
    return Stepper(build_task(config, mesh, teacher), config, mesh)


def layout_for(config: Config, devices: Sequence[Any]) -> Layout:
    return choose_layout(
        config, devices=len(devices), slices=slice_count(devices), memory_bytes=memory_bytes()
    )


def loop_for(
    stepper: Stepper,
    layout: Layout,
    source: Source,
    score: Score | None,
    state: State,
    step: int,
    folder: RunFolder,
    tokenizer: Tokenizer,
) -> Loop:
    """One that logs and saves into `folder`."""
    config, devices = stepper.config, stepper.mesh.devices
    metrics = MetricsLog(folder.path, step) if hosts.is_leader() else None
    peak = peak_flops(devices.flat[0])
    monitor = Monitor(metrics, step, config.train.steps, peak and peak * devices.size)
    checkpoints = CheckpointWriter(folder.checkpoints, config.checkpoint.keep, tokenizer.fingerprint)
    profile_at = config.speed.profile_at if hosts.is_leader() else None
    profiler = Profiler(profile_at, folder.path / "tensorboard") if profile_at else None
    return Loop(stepper, layout, source, score, checkpoints, monitor, state, step, profiler)
