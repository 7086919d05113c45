"""Lays a run out on this machine's devices, and refuses one that cannot fit in their memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax

from bert_jax.config import Config, Teacher
from bert_jax.distributed.devices import memory_bytes, slice_count
from bert_jax.distributed.host_memory import host_memory_bytes
from bert_jax.errors import InputError
from bert_jax.model.compute import resolve_precision
from bert_jax.sizing.layout import Layout, choose_layout
from bert_jax.sizing.memory import MemoryModel, gibibytes, input_bytes
from bert_jax.sizing.workload import workload

# Weights and batches are counted exactly. Activations are estimated, so a run gets the benefit of the doubt.
_DOUBT = 2
_SMALLER_MODEL = (
    "Lower model.hidden_size, model.intermediate_size, model.num_layers, model.max_positions or the "
    "vocabulary's size, or use more devices."
)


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


def check_memory(config: Config, devices: Sequence[Any], teacher: Teacher | None = None) -> None:
    """By arithmetic, before anything of the run's size is made."""
    platform, work, host = devices[0].platform, workload(config, teacher), host_memory_bytes()
    memory = MemoryModel(config, work, 1, 1, platform, resolve_precision(config.speed, devices[0]))
    hosts, accelerator = jax.process_count(), memory_bytes()
    # CPU devices share their machine's memory.
    where, limit, sharing = "this machine", host, len(devices) // hosts
    if accelerator:
        where, limit, sharing = f"each {platform.upper()}", accelerator, 1
    elif platform != "cpu":
        return  # It does not say how much it has.

    def require(what: str, needed: float, fix: str, doubt: int = 1) -> None:
        if sharing * needed > doubt * limit:
            raise _too_large(what, sharing * needed, where, limit, fix)

    model = f"A model of {work.parameters + work.frozen_parameters:,} parameters"
    in_training = f"{model}, with its gradients and optimizer state,"
    require(in_training, (memory.state + memory.gradients) / len(devices), _SMALLER_MODEL)
    if (weights := 4 * (work.parameters + work.frozen_parameters)) > host:  # Each host makes them whole.
        raise _too_large(model, weights, "this machine", host, _SMALLER_MODEL)

    layout = layout_for(config, devices, teacher)
    memory = replace(memory, fsdp=layout.fsdp, tensor=layout.tensor)
    require(in_training, memory.state + memory.gradients, f"Raise mesh.fsdp. {_SMALLER_MODEL}")
    for stage, microbatches in layout.microbatches.items():
        rows, shape = stage.batch_size // layout.row_shards, f"rows of {stage.seq_len:,} tokens"
        batch = f"A batch of {stage.batch_size:,} {shape}"
        require(batch, rows * input_bytes(config, stage.seq_len), "Lower train.batch_size.")
        fix = "Lower data.seq_len, or set speed.remat=true."
        require(
            f"A step over {rows // microbatches:,} {shape} at once",
            memory.peak(stage.seq_len, rows // microbatches, microbatches),
            fix if rows == microbatches else f"Raise train.microbatches. {fix}",
            _DOUBT,
        )
        if scored := min(config.eval.batch_size or 0, config.eval.max_tokens // stage.seq_len):
            # With no backward pass, one layer's activations are alive at a time.
            needed = scored / layout.row_shards * memory.forward_row(stage.seq_len)
            require(f"Scoring {scored:,} {shape} at once", needed, "Lower eval.batch_size.", _DOUBT)


def _too_large(what: str, needed: float, where: str, limit: int, fix: str) -> InputError:
    return InputError(
        f"{what} needs about {gibibytes(needed)} of memory, and {where} has {gibibytes(limit)}. {fix}"
    )
