"""`--init`: the architecture and the first weights come from a trained model."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from bert_jax.config import Config, ModelConfig, load_config
from bert_jax.errors import InputError
from bert_jax.model.blueprint import POSITIONS, Blueprint, Params
from bert_jax.pretrained import Pretrained
from bert_jax.tasks import FROZEN

log = logging.getLogger(__name__)

_NOT_ARCHITECTURE = ("dropout", "attention_dropout")
_MOST_NATS_FROM_FREQUENCIES = 1.0


def with_architecture(
    config: Config, model: ModelConfig, objective: Mapping[str, Any], overrides: Mapping[str, Any]
) -> Config:
    """Dropout and the `objective` are the model's too, unless the config sets them."""
    chosen = config.model.model_dump(exclude_unset=True)
    fields = model.model_dump() | {name: chosen[name] for name in _NOT_ARCHITECTURE if name in chosen}
    # A preset's own limit counts only if its rows need it.
    if "model.max_positions" in overrides or config.longest_row > model.max_positions:
        fields["max_positions"] = max(model.max_positions, chosen.get("max_positions", 0))
    for name, value in fields.items():
        if f"model.{name}" in overrides and getattr(config.model, name) != value:
            raise InputError(
                f"model.{name} cannot change with --init: {config.init} has {value}. Leave that setting out."
            )
    if config.longest_row > fields["max_positions"]:
        raise InputError(
            f"Rows of {config.longest_row} tokens are longer than the {model.max_positions} that "
            f"{config.init} takes. Lower data.seq_len or the seq_len in train.phases, "
            f"or stretch the model with --set model.max_positions={config.longest_row}."
        )
    unset = {key: value for key, value in objective.items() if key not in config.objective.model_fields_set}
    return load_config(config, {"model": fields, "objective": unset})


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
    params, wanted = start.run_params, [name for name in blueprint.weights if not name.startswith(FROZEN)]
    if new := [name for name in wanted if name not in params]:
        log.warning("%s lacks these weights, so they start at random: %s.", start.name, _listed(new))
    if unused := [name for name in params if name not in wanted]:
        log.warning("This objective leaves out these weights of %s: %s.", start.name, _listed(unused))
    given = with_positions_for({name: params[name] for name in wanted if name in params}, blueprint)
    if any(x.shape != blueprint.weights[name].shape for name, x in given.items()):
        raise InputError(
            f"The generator of {start.name} has another size. Leave objective.generator_share as it was."
        )
    return given


def with_positions_for(params: Params, blueprint: Blueprint[Any]) -> Params:
    """Learned positions repeat to fill a longer table, as in Longformer, so neighbours stay neighbours."""
    if POSITIONS not in params:
        return params
    table, shape = params[POSITIONS], blueprint.weights[POSITIONS].shape
    if shape[0] > len(table):
        log.info("Positions past the first %d start as copies of those, and need training.", len(table))
    return params | {POSITIONS: np.resize(table, shape)}


def _listed(names: list[str]) -> str:
    return ", ".join(
        dict.fromkeys("the generator" if name.startswith("generator.") else name for name in names)
    )
