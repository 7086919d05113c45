"""Makes a model shallower."""

import re
from dataclasses import replace

from bert_jax.pretrained import Pretrained

_LAYER = re.compile(r"encoder\.layers\.(\d+)\.")


def with_layers(model: Pretrained, count: int) -> Pretrained:
    """Keeps the lowest layers. Sajjad et al. (2020) lost less by dropping the top ones than any others."""
    params = {
        name: weight
        for name, weight in model.params.items()
        if not (layer := _LAYER.match(name)) or int(layer[1]) < count
    }
    history = model.history and model.history | {"scores": {}}
    return replace(model, config=model.config.with_layers(count), params=params, history=history)


def with_outer_layers(model: Pretrained, count: int, *, depth: int) -> Pretrained:
    """Of the first `depth` layers, drops those in the middle, which changes the outputs least."""
    first, dropped = max(count // 2, 1), depth - count

    def source(layer: re.Match[str]) -> str:
        return f"encoder.layers.{int(layer[1]) + dropped * (int(layer[1]) >= first)}."

    shallow = with_layers(model, count)
    return replace(shallow, params={name: model.params[_LAYER.sub(source, name)] for name in shallow.params})
