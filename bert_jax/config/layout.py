"""Chooses the mesh and the microbatches for some devices, by arithmetic alone."""

import math
from dataclasses import dataclass, replace

from bert_jax.config.sections import Config, ModelConfig
from bert_jax.config.stages import Stage, stages
from bert_jax.errors import InputError

_STATE_BYTES = 16  # For each parameter: its value, its gradient and two moments, in float32.
_STATE_SHARE = 0.25  # Past this share of a device's memory, the state is sharded.
_USABLE_SHARE = 0.7  # The rest is room for the error of `_row_bytes`.
_MOST_TOKENS = 32_768  # A larger microbatch gains an accelerator nothing.
_CPU_TOKENS = 4096


@dataclass(frozen=True)
class Layout:
    slices: int
    data: int
    fsdp: int
    tensor: int
    microbatches: dict[Stage, int]

    @property
    def row_shards(self) -> int:
        """The number of parts that a batch is cut into."""
        return self.slices * self.data * self.fsdp

    def __str__(self) -> str:
        sizes = {"slices": self.slices, "data": self.data, "fsdp": self.fsdp, "tensor": self.tensor}
        return ", ".join(f"{axis} {size}" for axis, size in sizes.items() if size > 1 or axis == "data")


def choose_layout(
    config: Config, *, devices: int, slices: int = 1, memory_bytes: int | None = None
) -> Layout:
    """`devices` counts all slices. `memory_bytes` is one accelerator's memory, or None on CPU."""
    models, tensor, in_slice = _models(config), config.mesh.tensor, devices // slices
    width = math.gcd(*(n for model in models.values() for n in (model.hidden_size, model.embedding_width)))
    state = _STATE_BYTES * _parameters(config) // tensor
    fsdp = config.mesh.fsdp
    if fsdp == "auto":
        options = [n for n in _divisors(max(in_slice // tensor, 1)) if width % n == 0]
        roomy = [n for n in options if memory_bytes is None or state / n <= _STATE_SHARE * memory_bytes]
        fsdp = roomy[0] if roomy else options[-1]
    for whose, model in models.items():
        check_divides(model, fsdp, tensor, whose)
    if in_slice % (fsdp * tensor):
        raise InputError(
            f"mesh.fsdp x mesh.tensor is {fsdp} x {tensor}, which does not divide the {in_slice} "
            f"device(s){' of a slice' if slices > 1 else ''}. Lower one of them."
        )
    room = None if memory_bytes is None else _USABLE_SHARE * memory_bytes - state / fsdp
    shards, shapes = devices // tensor, stages(config)
    if config.task.name:
        shapes = [_with_empty_rows(config, stage, shards, room) for stage in shapes]
    microbatches = {stage: _microbatches(config, stage, shards, room) for stage in shapes}
    return Layout(slices, in_slice // (fsdp * tensor), fsdp, tensor, microbatches)


def check_divides(model: ModelConfig, fsdp: int, tensor: int, whose: str) -> None:
    if model.num_heads % tensor or model.intermediate_size % tensor:
        raise InputError(
            f"mesh.tensor ({tensor}) must divide {whose}num_heads ({model.num_heads}) and "
            f"{whose}intermediate_size ({model.intermediate_size}). Choose one that does."
        )
    for key, width in (("hidden_size", model.hidden_size), ("embedding_size", model.embedding_width)):
        if width % fsdp:
            raise InputError(f"mesh.fsdp ({fsdp}) must divide {whose}{key} ({width}). Lower it.")


def _models(config: Config) -> dict[str, ModelConfig]:
    """Those that train, by what messages call them."""
    share = config.objective.generator_share
    return {"model.": config.model} | ({"the generator's ": config.model.generator(share)} if share else {})


def _with_empty_rows(config: Config, stage: Stage, shards: int, room: float | None) -> Stage:
    """A fine-tuning batch has the rows that its examples need, and is filled up to divide evenly."""
    rows, count = math.ceil(stage.batch_size / shards), config.train.microbatches
    if count == "auto":
        count = math.ceil(rows / _most_rows(config, stage, room))
    return replace(stage, batch_size=math.ceil(rows / count) * count * shards)


def _microbatches(config: Config, stage: Stage, shards: int, room: float | None) -> int:
    rows, wanted = stage.batch_size, config.train.microbatches
    unit = shards * (1 if wanted == "auto" else wanted)
    if rows % unit:
        key = "train.batch_size" if rows == config.train.batch_size else "the batch_size in train.phases"
        near = [str(n) for n in (rows // unit * unit, (rows // unit + 1) * unit) if n]
        parts = f"{shards} device(s)" + ("" if unit == shards else f" x {wanted} microbatches")
        raise InputError(
            f"A batch of {rows} rows cannot be split over {parts}. Set {key} to {' or '.join(near)}."
        )
    if wanted != "auto":
        return wanted
    return next(
        n for n in _divisors(rows // shards) if rows // shards // n <= _most_rows(config, stage, room)
    )


def _most_rows(config: Config, stage: Stage, room: float | None) -> int:
    """In one microbatch, on one device."""
    if room is None:
        return max(_CPU_TOKENS // stage.seq_len, 1)
    return max(min(_MOST_TOKENS // stage.seq_len, int(room / _row_bytes(config, stage.seq_len))), 1)


def _row_bytes(config: Config, seq_len: int) -> float:
    """Roughly what one row keeps in memory for the backward pass."""
    model, speed = config.model, config.speed
    layer = (24 * model.hidden_size + 6 * _feed_forward_width(model)) / config.mesh.tensor**0.5
    if speed.attention == "plain" or model.positions == "alibi":
        layer += 8 * model.num_heads * seq_len / config.mesh.tensor
    if speed.remat:
        layers = 2 * layer + 4 * model.hidden_size * model.num_layers
    else:
        layers = layer * model.num_layers * (2 if speed.scan_layers else 1)
    objective = config.objective
    layers *= 1 + (objective.generator_share or 0)
    logits = (
        0
        if config.task.name
        else (24 if objective.teacher else 8) * objective.mask_rate * _vocab_size(config)
    )
    return seq_len * (layers + logits) * (2 if speed.precision == "float32" else 1)


def _parameters(config: Config) -> int:
    model = config.model
    layer = 4 * model.hidden_size + _feed_forward_width(model) + model.intermediate_size
    return model.embedding_width * _vocab_size(config) + model.hidden_size * model.distinct_layers * layer


def _feed_forward_width(model: ModelConfig) -> int:
    return model.intermediate_size * (2 if model.feed_forward == "geglu" else 1)


def _vocab_size(config: Config) -> int:
    return config.model.vocab_size or config.tokenizer.vocab_size


def _divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0]
