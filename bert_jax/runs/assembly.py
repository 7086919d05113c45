"""Config to task and mesh: the one place that knows which task a config asks for."""

from collections.abc import Sequence
from typing import Any

from jax.sharding import Mesh

from bert_jax.config import Config
from bert_jax.config.layout import Layout, choose_layout
from bert_jax.devices import memory_bytes, slice_count
from bert_jax.model.execution import Execution
from bert_jax.sharding import build_mesh
from bert_jax.tasks import Task
from bert_jax.tasks.mlm import MaskedLanguageModelling
from bert_jax.training.step import Stepper


def build_task(config: Config, mesh: Mesh) -> Task:
    return MaskedLanguageModelling(config.model, config.objective, Execution.choose(config.speed, mesh))


def build_stepper(config: Config, layout: Layout, devices: Sequence[Any]) -> Stepper:
    mesh = build_mesh(layout, devices)
    return Stepper(build_task(config, mesh), config, mesh)


def layout_for(config: Config, devices: Sequence[Any]) -> Layout:
    return choose_layout(
        config, devices=len(devices), slices=slice_count(devices), memory_bytes=memory_bytes()
    )
