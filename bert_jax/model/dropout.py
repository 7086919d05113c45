"""Dropout from a hash of (row key, place), so that it is the same on any mesh and in any microbatch."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from bert_jax.hashing import fold, mix, threshold


class Noise(NamedTuple):
    """A key for each row. With `keys=None` there is no dropout."""

    keys: UInt32[Array, " batch"] | None = None
    step_keys: UInt32[Array, " batch"] | None = None  # One key, in every row so that any microbatch has it.

    @classmethod
    def for_step(cls, seed: jax.Array, step: jax.Array, rows: int) -> "Noise":
        key = fold(mix(seed.astype(jnp.uint32) + np.uint32(1)), step.astype(jnp.uint32))
        return cls(fold(key, jnp.arange(rows, dtype=jnp.uint32)), jnp.full(rows, mix(~key)))

    def at(self, site: int | jax.Array) -> "Noise":
        """Independent noise for one layer, or for one place in a layer."""
        return self if self.keys is None else Noise(fold(self.keys, jnp.asarray(site, jnp.uint32)))


NO_NOISE = Noise()


def dropout(x: jax.Array, rate: float, noise: Noise, places: jax.Array | None = None) -> jax.Array:
    """`places` number the elements of a row; by default, in their order."""
    if noise.keys is None or rate == 0:
        return x
    if places is None:
        places = jnp.arange(math.prod(x.shape[1:]), dtype=jnp.uint32).reshape(x.shape[1:])
    draws = fold(noise.keys.reshape(-1, *[1] * places.ndim), places)
    scaled = x.astype(jnp.float32) * (1 / (1 - rate))  # In bfloat16, the factor itself would be rounded.
    return jnp.where(draws >= threshold(rate), scaled, 0).astype(x.dtype)
