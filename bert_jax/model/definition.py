"""A model apart from its weights, which travel as one flat dict from name to array."""

import math
import zlib
from typing import Generic, TypeVar

import numpy as np
from flax import nnx

from bert_jax.model.weights import Params, Weight

Model = TypeVar("Model", bound=nnx.Module)


class ModelDef(Generic[Model]):
    def __init__(self, declared: Model) -> None:
        self._graph, state = nnx.split(declared)
        self._paths, self.weights = {}, {}
        for path, variable in nnx.to_flat_state(state):
            name, metadata = ".".join(map(str, path)), variable.get_metadata()
            self._paths[name] = path
            shape = variable.get_value().shape
            self.weights[name] = Weight(shape, *(metadata[field] for field in Weight._fields[1:]))

    @property
    def size(self) -> int:
        return sum(math.prod(weight.shape) for weight in self.weights.values())

    def bind(self, params: Params) -> Model:
        nested = nnx.traversals.unflatten_mapping({path: params[name] for name, path in self._paths.items()})
        return nnx.merge(self._graph, nested)

    def initialize(self, seed: int, given: Params | None = None) -> Params:
        """Draws the weights that are not `given`: on the host, so that any mesh starts from the same ones."""
        given = given or {}
        return {
            name: given[name] if name in given else _draw(w, seed, name) for name, w in self.weights.items()
        }


def _draw(weight: Weight, seed: int, name: str) -> np.ndarray:
    """A normal distribution, truncated at two standard deviations."""
    if not weight.std:
        return np.full(weight.shape, weight.mean, np.float32)
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    values = rng.standard_normal(math.prod(weight.shape), np.float32)
    outside = np.flatnonzero(abs(values) > 2)
    while outside.size:
        values[outside] = rng.standard_normal(outside.size, np.float32)
        outside = outside[abs(values[outside]) > 2]
    return values.reshape(weight.shape) * np.float32(weight.std)
