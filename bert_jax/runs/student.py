"""`--teacher`: a student takes its teacher's architecture, half its depth, and its weights where they fit."""

import logging
import re
from typing import Any

import numpy as np

from bert_jax.config import Config, ModelConfig, load_config
from bert_jax.model.blueprint import POSITIONS, TYPES, Blueprint, Params
from bert_jax.pretrained import Pretrained
from bert_jax.runs.warm_start import with_positions_for
from bert_jax.tasks import FROZEN

log = logging.getLogger(__name__)

_BLOCK = {
    *("hidden_size", "embedding_size", "num_heads", "intermediate_size", "vocab_size"),
    *("shared_layers", "positions", "norm", "feed_forward", "bias"),
}


def with_student(config: Config, teacher: ModelConfig) -> Config:
    """Whatever the config sets of the model stays. One that names a block takes nothing of the teacher's."""
    chosen = config.model.model_dump(exclude_unset=True)
    if chosen.keys() & {"family", "positions", "norm", "feed_forward", "shared_layers"}:
        return load_config(config, {"model": {"vocab_size": teacher.vocab_size} | chosen})
    fields = teacher.model_dump() | {"num_layers": max(teacher.num_layers // 2, 1)}
    is_distilbert = teacher.nearest_family == "bert" and teacher.norm_eps == ModelConfig().norm_eps
    if is_distilbert and config.objective.pairs == "none" and "type_vocab_size" not in chosen:
        fields |= {"family": "distilbert", "type_vocab_size": 0}
    return load_config(config, {"model": fields | chosen})


def frozen_weights(teacher: Pretrained, blueprint: Blueprint[Any]) -> Params:
    return {
        name: teacher.params[name.removeprefix(FROZEN)]
        for name in blueprint.weights
        if name.startswith(FROZEN)
    }


def student_weights(teacher: Pretrained, student: ModelConfig, blueprint: Blueprint[Any]) -> Params:
    """The embeddings, the heads and evenly spaced layers: 0, 2, 4, 7, 9 and 11 of twelve."""
    theirs, ours = (model.model_dump(include=_BLOCK) for model in (teacher.config, student))
    if other := sorted(key for key in ours if ours[key] != theirs[key]):
        log.warning("The student differs from its teacher in model.%s, so it starts at random.", other[0])
        return {}
    layers = np.linspace(0, teacher.config.distinct_layers - 1, student.distinct_layers).round().astype(int)
    log.info("The student starts from layers %s of %s.", ", ".join(map(str, layers)), teacher.name)
    sources = {
        name: re.sub(r"(?<=^encoder\.layers\.)\d+", lambda index: str(layers[int(index[0])]), name)
        for name in blueprint.weights
    }
    given = {name: teacher.params[source] for name, source in sources.items() if source in teacher.params}
    if TYPES in given:
        given[TYPES] = np.resize(given[TYPES], blueprint.weights[TYPES].shape)
    elif TYPES in teacher.params and POSITIONS in given:  # The first type was added to every token.
        given[POSITIONS] = given[POSITIONS] + teacher.params[TYPES][0]
    return with_positions_for(given, blueprint)
