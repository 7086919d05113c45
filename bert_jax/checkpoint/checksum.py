"""A checksum that adds up over an array's shards. Orbax itself restores a flipped bit in silence."""

from collections.abc import Sequence

import jax
import numpy as np

from bert_jax.arrays.hashing import fold

MODULUS = 2**32


def checksum(array: np.ndarray, origin: Sequence[int] | None = None) -> int:
    """Each 4-byte element's bits times an odd number for its place, so any change to one changes the sum.

    `origin` is where `array` starts, if it is a shard.
    """
    total = array.view(np.uint32)
    for axis in reversed(range(array.ndim)):
        start = origin[axis] if origin else 0
        indices = np.arange(start, start + array.shape[axis], dtype=np.uint32)
        total = np.einsum("...i,i->...", total, fold(np.uint32(axis), indices) | np.uint32(1))
    return int(total)


def host_checksum(array: jax.Array) -> int | None:
    """This host's share of the checksum, or None if it holds a value that is not finite."""
    shards = [shard for shard in array.addressable_shards if shard.replica_id == 0]
    parts = [(np.asarray(shard.data), [axis.start or 0 for axis in shard.index]) for shard in shards]
    if not all(np.isfinite(part).all() for part, _ in parts):
        return None
    return sum(checksum(part, origin) for part, origin in parts)
