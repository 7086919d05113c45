"""Which keys each block of queries meets in plain attention: all of the row, or only those nearby."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

_LEAST_BLOCK = 16
_OUTSIDE = -1  # What lies beyond a row's ends. It is no token's segment.


@dataclass(frozen=True)
class Bands:
    """With a `block`, a block of queries meets its own keys and those of the block on each side."""

    length: int
    reach: int | None
    block: int | None = None

    @classmethod
    def choose(cls, length: int, reach: int | None) -> Self:
        block = length if reach is None else max(reach, _LEAST_BLOCK)
        return cls(length, reach, block if length > 4 * block else None)

    def queries(self, x: jax.Array) -> jax.Array:
        """[batch, seq, ...] as [batch x blocks, block, ...], which XLA treats alike for any length."""
        return jax.lax.collapse(self._in_blocks(x, self.block, 0), 0, 2) if self.block else x

    def keys(self, x: jax.Array) -> jax.Array:
        """[batch, seq, ...] as [batch x blocks, 3 x block, ...]."""
        if not self.block:
            return x
        blocks = self._in_blocks(x, self.block, self.block)
        return jax.lax.collapse(
            jnp.concatenate([blocks[:, :-2], blocks[:, 1:-1], blocks[:, 2:]], axis=2), 0, 2
        )

    def joined(self, x: jax.Array) -> jax.Array:
        """The inverse of `queries`."""
        if not self.block:
            return x
        return x.reshape(-1, self.length + -self.length % self.block, *x.shape[2:])[:, : self.length]

    def distances(self) -> jax.Array:
        """[queries, keys], the same in every block."""
        queries = jnp.arange(self.block or self.length)
        keys = jnp.arange(-self.block, 2 * self.block) if self.block else queries
        return abs(queries[:, None] - keys)

    def places(self, heads: int) -> jax.Array | None:
        """Where each score would lie among a whole row's, so that dropout does not depend on the blocks."""
        if not self.block:
            return None
        length, tokens = np.uint32(self.length), jnp.arange(self.length)[None]
        queries, keys = (side(tokens).astype(jnp.uint32) for side in (self.queries, self.keys))
        first = jnp.arange(heads, dtype=jnp.uint32)[:, None, None] * length
        return (first + queries[:, None, :, None]) * length + keys[:, None, None, :]

    def _in_blocks(self, x: jax.Array, block: int, margin: int) -> jax.Array:
        padding = [(0, 0), (margin, margin + -self.length % block)] + [(0, 0)] * (x.ndim - 2)
        return jnp.pad(x, padding, constant_values=_OUTSIDE).reshape(len(x), -1, block, *x.shape[2:])
