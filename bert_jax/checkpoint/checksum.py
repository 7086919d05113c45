"""A checksum that does not depend on how an array is sharded. Orbax restores a flipped bit in silence."""

from typing import Any

import jax
import numpy as np


def checksum(array: Any) -> Any:
    """For 4-byte elements, in NumPy or JAX. Any change to one element changes it."""
    xp = array.__array_namespace__()
    bits = xp.atleast_1d(array).view(np.uint32)
    places = xp.arange(bits.size, dtype=np.uint32).reshape(bits.shape)
    return ((bits ^ (bits >> 15)) * (2 * places + 1)).sum(dtype=np.uint32)


@jax.jit
def inspect_on_device(array: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The checksum, and whether every element is finite."""
    return checksum(array), jax.numpy.isfinite(array).all()
