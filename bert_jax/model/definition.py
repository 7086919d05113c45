"""A model apart from its weights, which travel as one flat dict from name to array."""

import math
import zlib
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from flax import nnx

TOKENS, TYPES, POSITIONS = (f"encoder.embeddings.{table}" for table in ("tokens", "types", "positions"))
UNTIED_OUTPUT = "lm.table"  # The output matrix of a model that does not use its token table for that.
# Every weight whose first axis is the vocabulary. A model has only some of them.
ONE_ROW_FOR_EACH_PIECE = TOKENS, UNTIED_OUTPUT, "lm.bias", "mlm.bias"

Params = dict[str, Any]
Model = TypeVar("Model", bound=nnx.Module)


class Weight(NamedTuple):
    shape: tuple[int, ...]
    axes: tuple[str, ...]
    inputs: int  # The leading axes that a kernel sums over; 0 for anything else.
    mean: float
    std: float

    @property
    def is_matrix(self) -> bool:
        """A kernel or an embedding table, as opposed to a bias or a norm's scale."""
        return self.std > 0

    @property
    def is_table(self) -> bool:
        return self.is_matrix and not self.inputs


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
