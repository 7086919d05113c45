"""Builds a plan from a way of finding each step's memory: the compiler or the estimate. Imports no JAX."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from bert_jax.config import Config, Teacher, load_config
from bert_jax.config.attention import choose_backend, usable_backends
from bert_jax.config.stages import Stage
from bert_jax.data.corpus import Corpus
from bert_jax.errors import InputError
from bert_jax.sizing.layout import Layout, choose_layout
from bert_jax.sizing.memory import MemoryModel, input_bytes
from bert_jax.sizing.workload import workload
from bert_jax.tpu.catalogue import Slice

ASSUMED_MFU = (0.25, 0.55)
_MOST_SLICES = 10_000
_INPUT_SHARE = 0.1  # Of a device's memory, for the token ids of a batch that had to be made smaller.


@dataclass(frozen=True)
class StepCost:
    """For one device."""

    fits: bool
    hbm_bytes: int
    collective_bytes: dict[str, int]


class Method(Protocol):
    name: str
    memory_limit: int  # Bytes on one device.
    error: float  # The share by which its memory figures may be too low.

    def cost(self, config: Config, teacher: Teacher | None, layout: Layout, stage: Stage) -> StepCost: ...


@dataclass(frozen=True)
class Rental:
    tpu: Slice
    slices: int = 1
    price: float | None = None  # Dollars a chip-hour.

    def __post_init__(self) -> None:
        if not 1 <= self.slices <= _MOST_SLICES:
            raise InputError(
                f"--slices is {self.slices}, but it should be at least 1 and at most {_MOST_SLICES:,}."
            )
        if self.price is not None and not (isinstance(self.price, int | float) and 0 <= self.price < 1e6):
            raise InputError(
                f"--price is {self.price!r}, but it should be the dollars that one chip costs for an hour, "
                "such as 1.20."
            )


def size_up(
    config: Config, teacher: Teacher | None, rental: Rental, corpora: Sequence[Corpus], method: Method
) -> dict[str, Any]:
    """`config` is resolved."""
    tpu, slices, work = rental.tpu, rental.slices, workload(config, teacher)
    layout = _layout(config, teacher, rental, method)
    phases = [_phase(config, teacher, layout, stage, method) for stage in layout.microbatches]
    flops = sum(phase["steps"] * phase["flops_per_step"] for phase in phases)
    tokens = sum(phase["steps"] * phase["batch_size"] * phase["seq_len"] for phase in phases)
    chip_hours = [flops / (tpu.peak_flops_per_chip * mfu) / 3600 for mfu in reversed(ASSUMED_MFU)]
    fits = all(phase["fits"] for phase in phases)
    return {
        "fits": fits,
        "fix": None if fits else _find_fix(config, teacher, rental, layout, method),
        "method": method.name,
        "tpu": tpu.name,
        "chips": tpu.chips * slices,
        "devices": tpu.devices * slices,
        "hosts": tpu.hosts * slices,
        "mesh": {"slices": slices, "data": layout.data, "fsdp": layout.fsdp, "tensor": layout.tensor},
        "hbm_bytes_per_device": max(phase["hbm_bytes_per_device"] for phase in phases),
        "hbm_limit_bytes": method.memory_limit,
        "parameters": work.parameters,
        "vocab_size": config.model.vocab_size,
        "checkpoint_bytes": round(MemoryModel(config, work).state),
        "tokens": tokens,
        "epochs": tokens / sum(corpus.tokens for corpus in corpora) if corpora else None,
        "flops": flops,
        "assumed_mfu": list(ASSUMED_MFU),
        "estimated_hours": [hours / (tpu.chips * slices) for hours in chip_hours],
        "chip_hours": chip_hours,
        "price": rental.price,
        "cost": None if rental.price is None else [hours * rental.price for hours in chip_hours],
        "phases": phases,
    }


def _layout(config: Config, teacher: Teacher | None, rental: Rental, method: Method) -> Layout:
    return choose_layout(
        config,
        devices=rental.tpu.devices * rental.slices,
        slices=rental.slices,
        memory_bytes=method.memory_limit,
        teacher=teacher,
    )


def _phase(
    config: Config, teacher: Teacher | None, layout: Layout, stage: Stage, method: Method
) -> dict[str, Any]:
    cost = method.cost(config, teacher, layout, stage)
    return {
        "steps": stage.stop - stage.start,
        "seq_len": stage.seq_len,
        "batch_size": stage.batch_size,
        "microbatches": layout.microbatches[stage],
        "attention": choose_backend(config.model, config.speed, "tpu", stage.seq_len).name,
        "flops_per_step": stage.batch_size * workload(config, teacher).flops_per_row(stage.seq_len),
        "fits": cost.fits,
        "hbm_bytes_per_device": cost.hbm_bytes,
        "collective_bytes": cost.collective_bytes,
    }


def _find_fix(
    config: Config, teacher: Teacher | None, rental: Rental, layout: Layout, method: Method
) -> list[str] | None:
    """The mildest change that fits with room for the method's error; failing that, one that fits at all."""
    tried, narrow = [(layout, config.speed)], None
    for changes in _candidates(config, layout, method.memory_limit):
        try:
            candidate = load_config(config, changes)
            new_layout = _layout(candidate, teacher, rental, method)
        except InputError:
            continue
        if (new_layout, candidate.speed) in tried:
            continue
        tried.append((new_layout, candidate.speed))
        peak = 0
        for stage in sorted(new_layout.microbatches, key=lambda stage: -stage.seq_len):
            cost = method.cost(candidate, teacher, new_layout, stage)
            if not cost.fits:
                break
            peak = max(peak, cost.hbm_bytes)
        else:
            if peak * (1 + method.error) <= method.memory_limit:
                return changes
            narrow = changes
    return narrow


def _candidates(config: Config, layout: Layout, memory_limit: int) -> Iterator[list[str]]:
    """Each adds to the one before. Only a smaller batch changes what the model learns."""
    changes, batch_size = [], config.train.batch_size
    rows = memory_limit // input_bytes(config, config.longest_row)
    if batch_size > rows * layout.row_shards:  # No setting helps if the token ids alone overflow.
        batch_size = layout.row_shards * 2 ** int(math.log2(_INPUT_SHARE * rows))
        changes = [f"train.batch_size={batch_size}"]
        yield changes
    if config.train.microbatches != "auto":
        changes = [*changes, "train.microbatches=auto"]
        yield changes
    if config.speed.attention == "plain":
        changes = [*changes, f"speed.attention={usable_backends(config.model, 'tpu')[0].name}"]
        yield changes
    in_slice = layout.data * layout.fsdp
    widths = (n for model in workload(config).trained for n in (model.hidden_size, model.embedding_width))
    if (widest := math.gcd(in_slice, *widths)) > layout.fsdp:
        changes = [*changes, f"mesh.fsdp={widest}"]
        yield changes
    if not config.speed.remat:
        changes = [*changes, "speed.remat=true"]
        yield changes
    one_row_each = min(batch_size, *(stage.batch_size for stage in layout.microbatches)) // layout.row_shards
    yield [*(c for c in changes if not c.startswith("train.micro")), f"train.microbatches={one_row_each}"]
