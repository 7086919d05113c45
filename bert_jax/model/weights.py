"""The names and descriptions of weights, for code that handles them without JAX."""

from typing import Any, NamedTuple

TOKENS, TYPES, POSITIONS = (f"encoder.embeddings.{table}" for table in ("tokens", "types", "positions"))
UNTIED_OUTPUT = "lm.table"  # The output matrix of a model that does not use its token table for that.
# Every weight whose first axis is the vocabulary. A model has only some of them.
ONE_ROW_FOR_EACH_PIECE = TOKENS, UNTIED_OUTPUT, "lm.bias", "mlm.bias"

Params = dict[str, Any]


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
