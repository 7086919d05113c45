"""A random permutation that can be read at any index without being stored."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bert_jax.arrays.hashing import fold

_ROUNDS = 8


def key_of(*numbers: int) -> NDArray[np.uint32]:
    """A hash key, as an array of one, from any non-negative integers."""
    return np.random.SeedSequence([len(numbers), *numbers]).generate_state(1).astype(np.uint32)


def shuffled(indices: ArrayLike, size: int, key: NDArray[np.uint32]) -> NDArray[np.int64]:
    """The items at `indices` in a random permutation of `range(size)`.

    A Feistel network permutes a power of four; a result past `size` is sent through it again.
    """
    bits = max(((size - 1).bit_length() + 1) // 2, 2)  # In each half of a number.
    low_bits = np.uint32(2**bits - 1)
    round_keys = fold(key, np.arange(_ROUNDS, dtype=np.uint32))
    items = np.array(indices, np.int64, ndmin=1)
    pending = np.arange(len(items))
    while pending.size:
        left, right = (half.astype(np.uint32) for half in np.divmod(items[pending], 2**bits))
        for round_key in round_keys:
            left, right = right, left ^ (fold(round_key, right) & low_bits)
        items[pending] = left.astype(np.int64) << bits | right
        pending = pending[items[pending] >= size]
    return items
