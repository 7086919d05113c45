"""`--init`: the architecture and the first weights come from a trained model."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from bert_jax.config import Config, ModelConfig, load_config
from bert_jax.errors import InputError
from bert_jax.model.blueprint import Blueprint, Params
from bert_jax.pretrained import Pretrained

log = logging.getLogger(__name__)

_NOT_ARCHITECTURE = ("dropout", "attention_dropout")
_MOST_NATS_FROM_FREQUENCIES = 1.0


def with_architecture(config: Config, model: ModelConfig, pairs: str, overrides: Mapping[str, Any]) -> Config:
    """Dropout and the pair objective are the model's too, unless the config sets them."""
    fields = model.model_dump() | config.model.model_dump(include=set(_NOT_ARCHITECTURE), exclude_unset=True)
    for name, value in fields.items():
        if f"model.{name}" in overrides and getattr(config.model, name) != value:
            raise InputError(
                f"model.{name} cannot change with --init: {config.init} has {value}. Leave that setting out."
            )
    if config.longest_row > model.max_positions:
        raise InputError(
            f"Rows of {config.longest_row} tokens are longer than the {model.max_positions} that "
            f"{config.init} takes. Lower data.seq_len, or the seq_len in train.phases."
        )
    settings = {"model": fields}
    if "pairs" not in config.objective.model_fields_set:
        settings["objective"] = {"pairs": pairs}
    return load_config(config, settings)


def check_bias_guides_samples(config: Config, start: Pretrained, counts: np.ndarray) -> None:
    """A sampled softmax draws by the output bias, which in most released models says little of frequency."""
    if not config.objective.softmax_samples or "mlm.bias" not in start.params:
        return
    bias, seen = start.params["mlm.bias"].astype(float), np.flatnonzero(counts)
    shares = counts[seen] / counts.sum()
    if shares @ (np.log(shares) - bias[seen] + np.logaddexp.reduce(bias)) > _MOST_NATS_FROM_FREQUENCIES:
        raise InputError(
            f"objective.softmax_samples draws by the output bias, and that of {start.name} is far from "
            "this text's token frequencies. Add --set objective.softmax_samples=null."
        )


def inherited_weights(start: Pretrained, blueprint: Blueprint[Any]) -> Params:
    """The weights that carry over. Says which are new, and which are left behind."""
    if new := [name for name in blueprint.weights if name not in start.params]:
        log.warning("%s lacks these weights, so they start at random: %s.", start.name, ", ".join(new))
    if unused := [name for name in start.params if name not in blueprint.weights]:
        log.warning("This objective leaves out these weights of %s: %s.", start.name, ", ".join(unused))
    return {name: weight for name, weight in start.params.items() if name in blueprint.weights}
