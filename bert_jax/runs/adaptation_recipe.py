"""The settings of `adapt` that follow from the model and the machine. Imports no JAX."""

import math
from typing import Any, NamedTuple

from bert_jax.config import Config, ModelConfig
from bert_jax.errors import InputError

DEFAULT_HOURS = 1.0
MOST_PASSES = 30  # More hours are left unused, since the model would only memorise the text.
CHOSEN = (
    *("train.learning_rate", "train.batch_size", "train.phases", "train.layers_wait"),
    *("data.seq_len", "objective.pairs"),
)

_ROW, _LONG_ROW, _LONG_ROWS_FROM = 128, 512, 0.9
_ROWS_ON_CPU, _ROWS_ON_AN_ACCELERATOR = 16, 32
_NEW_HEAD_SHARE = 0.1
_USUAL_VOCABULARY = 16_384  # Stands in until the text has been read.


class Machine(NamedTuple):
    devices: int
    platform: str


ONE_CPU = Machine(1, "cpu")


def adapted_architecture(config: Config, start: ModelConfig, vocab_size: int | None) -> ModelConfig:
    """`vocab_size` is that of the fitted tokenizer, once there is one."""
    layers = config.adapt.layers or start.num_layers
    if layers > start.num_layers:
        raise InputError(f"--layers is {layers}, but {config.init} has only {start.num_layers}. Lower it.")
    if config.adapt.changes_vocabulary:
        size = vocab_size or config.model.vocab_size or min(start.vocab_size or 0, _USUAL_VOCABULARY)
        start = start.model_copy(update={"vocab_size": size})
    return start.with_layers(layers)


def chosen_settings(
    given: dict[str, Any], model: ModelConfig, machine: Machine, *, has_head: bool, pairs: str
) -> dict[str, Any]:
    """Values for those of CHOSEN that are not `given`. `pairs` is the model's own sentence-pair objective."""
    devices = machine.devices
    usual_rows = _ROWS_ON_CPU if machine.platform == "cpu" else _ROWS_ON_AN_ACCELERATOR * devices
    rows = given.get("train.batch_size", _rounded_up(usual_rows, devices))
    short, long = (min(length, model.max_positions) for length in (_ROW, _LONG_ROW))
    # The model would otherwise forget its later positions, and be fine-tuned on 128 tokens of each input.
    phase = {
        "start": _LONG_ROWS_FROM,
        "seq_len": long,
        "batch_size": _rounded_up(rows * short / long, devices),
    }
    chosen = {
        "train.learning_rate": float(f"{min(2e-4 * (768 / model.hidden_size) ** 1.25, 1e-3):.0e}"),
        "train.batch_size": rows,
        "train.phases": [phase] if long > short and "data.seq_len" not in given else [],
        # The gradients of a random head are noise to the layers, and spoil a sentence embedder's vectors.
        "train.layers_wait": 0.0 if has_head else _NEW_HEAD_SHARE,
        "data.seq_len": short,
        # Nothing else trains the pooler and the first token, which a classifier begins from.
        "objective.pairs": pairs,
    }
    return {key: value for key, value in chosen.items() if key not in given}


def _rounded_up(rows: float, devices: int) -> int:
    return math.ceil(rows / devices) * devices
