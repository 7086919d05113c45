"""Which corpus each row of each step comes from, with no state carried from step to step."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_PERIOD = 2**16
_STRIDE = 40_503  # The odd number nearest to _PERIOD over the golden ratio: its multiples spread evenly.


class Mixture:
    """Every row of the batch follows the same evenly mixed cycle of corpora, from a different offset."""

    def __init__(self, weights: Sequence[float], batch_size: int) -> None:
        shares = np.asarray(weights, float) / sum(weights)
        edges = np.cumsum(np.maximum(shares, 1 / _PERIOD))  # No corpus is rounded away.
        points = (np.arange(_PERIOD) * _STRIDE % _PERIOD + 0.5) / _PERIOD * edges[-1]
        self._cycle = np.searchsorted(edges, points)
        chosen = self._cycle == np.arange(len(weights))[:, None]
        self._before = np.pad(np.cumsum(chosen, axis=1), ((0, 0), (1, 0)))
        # Row r starts at the point r / batch_size, so each batch is itself an even sample.
        self._offsets = np.arange(batch_size) * _PERIOD // batch_size * pow(_STRIDE, -1, _PERIOD) % _PERIOD

    def corpora(self, step: int) -> NDArray[np.int64]:
        """The corpus of each row."""
        return self._cycle[(self._offsets + step) % _PERIOD]

    def taken(self, corpus: int, step: int) -> NDArray[np.int64]:
        """For each row of the batch, how many earlier steps drew it from `corpus`."""
        cycles, position = np.divmod(self._offsets + step, _PERIOD)
        before = self._before[corpus]
        return cycles * before[-1] + before[position] - before[self._offsets]
