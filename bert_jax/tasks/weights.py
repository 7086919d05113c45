"""Carries the weights of a trained model over to the model of a new run."""

import logging
from typing import Any

import numpy as np

from bert_jax.model.definition import ModelDef
from bert_jax.model.weights import POSITIONS, TYPES, Params
from bert_jax.pretrained import Pretrained
from bert_jax.training.loss import Loss

log = logging.getLogger(__name__)


def inherited_weights(start: Pretrained, loss: Loss) -> Params:
    """The weights that carry over by name. Warns of those that are new, and of those left behind."""
    params, wanted = start.run_params, loss.trainable(loss.model_def.weights)
    if new := [name for name in wanted if name not in params]:
        log.warning("%s lacks these weights, so they start at random: %s.", start.name, _listed(new))
    if unused := [name for name in params if name not in wanted]:
        log.warning("This objective leaves out these weights of %s: %s.", start.name, _listed(unused))
    return extend_positions({name: params[name] for name in wanted if name in params}, loss.model_def)


def extend_positions(params: Params, model_def: ModelDef[Any]) -> Params:
    """Repeats learned positions to fill a longer table, as Longformer does, and segment types too."""
    for name in (TYPES, POSITIONS, "decoder.embeddings.positions"):
        if name in params and (table := params[name]).shape != (shape := model_def.weights[name].shape):
            if shape[0] > len(table) and name == POSITIONS:
                log.info(
                    "Positions past the first %d start as copies of those, and need training.", len(table)
                )
            params = params | {name: np.resize(table, shape)}
    return params


def _listed(names: list[str]) -> str:
    """A whole second encoder is named once, and not weight by weight."""
    models = {name.partition(".")[0] for name in names if ".encoder." in name}
    shortened = (f"the {top}" if (top := name.partition(".")[0]) in models else name for name in names)
    return ", ".join(dict.fromkeys("the global projections" if ".global_qkv." in x else x for x in shortened))


def contrastive_rate(start: Pretrained, rate: float) -> float:
    """Training on plain text takes pretraining's rates, unless the model gives good vectors already."""
    return rate if start.embedder else min(7 * rate, 2e-3)
