"""Dropout from a hash of (row key, index), so that it is the same on any mesh and in any microbatch."""

import math
from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from bert_jax.arrays.hashing import fold, mix, threshold


class Site(IntEnum):
    """The uses of dropout in a layer. The numbers are hashed, so changing one changes every run."""

    ATTENTION_WEIGHTS, ATTENTION_OUTPUT = 0, 1
    FEED_FORWARD_OUTPUT, ACTIVATION = 2, 3
    CROSS_WEIGHTS, CROSS_OUTPUT = 4, 5
    CONVOLUTION = 6


class DropoutKeys(NamedTuple):
    """A key for each row. With `keys=None` there is no dropout."""

    keys: UInt32[Array, " batch"] | None = None
    step_keys: UInt32[Array, " batch"] | None = None  # One key, in every row so that any microbatch has it.

    @classmethod
    def for_step(cls, seed: jax.Array, step: jax.Array, rows: int) -> "DropoutKeys":
        key = fold(mix(seed.astype(jnp.uint32) + np.uint32(1)), step.astype(jnp.uint32))
        return cls(fold(key, jnp.arange(rows, dtype=jnp.uint32)), jnp.full(rows, mix(~key)))

    def at(self, site: int | jax.Array) -> "DropoutKeys":
        """Independent keys for one layer, or for one use of dropout in a layer."""
        return self if self.keys is None else DropoutKeys(fold(self.keys, jnp.asarray(site, jnp.uint32)))


NO_DROPOUT = DropoutKeys()


def dropout(x: jax.Array, rate: float, rng: DropoutKeys, indices: jax.Array | None = None) -> jax.Array:
    """`indices` number the elements of each row, or of all rows alike; by default, in their order."""
    if rng.keys is None or rate == 0:
        return x
    if indices is None:
        indices = jnp.arange(math.prod(x.shape[1:]), dtype=jnp.uint32).reshape(x.shape[1:])
    draws = fold(rng.keys.reshape(-1, *[1] * (x.ndim - 1)), indices)
    scaled = x.astype(jnp.float32) * (1 / (1 - rate))  # In bfloat16, the factor itself would be rounded.
    return jnp.where(draws >= threshold(rate), scaled, 0).astype(x.dtype)


def token_dropout(x: jax.Array, rate: float, rng: DropoutKeys, at: jax.Array | None) -> jax.Array:
    """Dropout for tokens that were gathered `at` some indices, with the mask that their whole row gets."""
    width = x.shape[-1]
    indices = None if at is None else (at[..., None] * width + jnp.arange(width)).astype(jnp.uint32)
    return dropout(x, rate, rng, indices)
