"""How attention is cut into tiles, and the arithmetic on a tile that both passes share.

A tile is [keys, queries], so that each query's statistics lie along the lanes. Heads stay side by side as
the projection made them: two heads of 64 share a group of 128 lanes, and one is picked by zeroing the other,
which costs a 128-wide matrix unit nothing and saves transposing the inputs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from bert_jax.arrays.hashing import fold, threshold

LANES = 128
MASKED_SCORE = -1e30
_TILE_AREA = 512 * 512  # With its temporaries, what fits the 16 MiB of vector memory on v4.


@dataclass(frozen=True)
class Tiling:
    length: int  # A multiple of `block`.
    block: int
    heads: int
    head_size: int
    radius: int | None
    dropout_rate: float
    interpret: bool
    causal: bool = False

    @property
    def blocks(self) -> int:
        return self.length // self.block

    @property
    def inner_blocks(self) -> int:
        """How many blocks each block meets: all, or under a sliding window a fixed few."""
        if self.radius is None:
            return self.blocks
        return min(2 * pl.cdiv(self.radius, self.block) + 1, self.blocks)

    def inner_block(self, block: Any, turn: Any) -> Any:
        return jnp.clip(block - self.inner_blocks // 2, 0, self.blocks - self.inner_blocks) + turn

    @property
    def heads_in_group(self) -> int:
        aligned = (n for n in range(1, self.heads) if self.heads % n == 0 and n * self.head_size % LANES == 0)
        return next(aligned, self.heads)

    @property
    def heads_in_step(self) -> int:
        """Small tiles take several groups in one grid step, as each step has a fixed cost."""
        options = range(self.heads_in_group, self.heads + 1, self.heads_in_group)
        fitting = [n for n in options if self.heads % n == 0 and n * self.block**2 <= _TILE_AREA]
        return max(fitting) if fitting and self.blocks == 1 else self.heads_in_group

    @property
    def width(self) -> int:
        return self.heads_in_step * self.head_size

    def head_groups(self) -> Iterator[tuple[slice, range]]:
        """The lanes of each group of a grid step, and the heads in it."""
        for first in range(0, self.heads_in_step, self.heads_in_group):
            last = first + self.heads_in_group
            yield slice(first * self.head_size, last * self.head_size), range(first, last)

    def span(self, head: int, within_group: bool = False) -> slice:
        start = (head % self.heads_in_group if within_group else head) * self.head_size
        return slice(start, start + self.head_size)

    def only(self, head: int, group: jax.Array) -> jax.Array:
        """The group with the lanes of its other heads zeroed."""
        if self.heads_in_group == 1:
            return group
        span, lanes = self.span(head, within_group=True), jax.lax.broadcasted_iota(jnp.int32, group.shape, 1)
        in_span = (lanes >= span.start) & (lanes < span.stop)
        # Through float32, as v4 cannot select between narrower values.
        return jnp.where(in_span, group.astype(jnp.float32), 0).astype(group.dtype)

    def visible(
        self, key_segments: jax.Array, query_segments: jax.Array, keys: Any, queries: Any
    ) -> jax.Array:
        """For the tile of key block `keys` and query block `queries`."""
        visible = key_segments == query_segments
        if self.causal:
            visible &= self._indices(keys, 0) <= self._indices(queries, 1)
        if self.radius is None:
            return visible
        return visible & (abs(self._indices(keys, 0) - self._indices(queries, 1)) <= self.radius)

    def kept(self, query_keys: jax.Array, keys: Any) -> jax.Array:
        """The weights that dropout keeps: the very ones that `dropout.dropout` keeps."""
        return fold(query_keys, self._indices(keys, 0).astype(jnp.uint32)) >= threshold(self.dropout_rate)

    def _indices(self, block: Any, axis: int) -> jax.Array:
        shape = (1, self.block) if axis else (self.block, 1)
        return block * self.block + jax.lax.broadcasted_iota(jnp.int32, shape, axis)

    def specs(self, *, outer: bool) -> tuple[pl.BlockSpec, pl.BlockSpec, pl.BlockSpec, pl.BlockSpec]:
        """For the outer or the inner block: vectors, a scalar for each head, segments as row and column."""

        def at(block: Any, turn: Any) -> Any:
            return block if outer else self.inner_block(block, turn)

        return (
            pl.BlockSpec((None, self.block, self.width), lambda row, step, *i: (row, at(*i), step)),
            pl.BlockSpec(
                (None, self.heads_in_step, 1, self.block), lambda row, step, *i: (row, step, 0, at(*i))
            ),
            pl.BlockSpec((None, 1, self.block), lambda row, step, *i: (row, 0, at(*i))),
            pl.BlockSpec((None, self.block, 1), lambda row, step, *i: (row, at(*i), 0)),
        )

    def call(self, kernel: Any, name: str, rows: int, *, parallel_axes: int, **arguments: Any) -> Any:
        semantics = ("parallel",) * parallel_axes + ("arbitrary",) * (4 - parallel_axes)
        return pl.pallas_call(
            kernel,
            name=name,
            grid=(rows, self.heads // self.heads_in_step, self.blocks, self.inner_blocks),
            compiler_params=pltpu.CompilerParams(dimension_semantics=semantics),  # type: ignore[arg-type]
            interpret=self.interpret,
            **arguments,
        )


def matmul(left: jax.Array, right: jax.Array, *, transpose_right: bool = False) -> jax.Array:
    precision = jax.lax.Precision.HIGHEST if left.dtype == jnp.float32 else None
    axes = ((1,), (1 if transpose_right else 0,)), ((), ())
    return jax.lax.dot_general(left, right, axes, precision, preferred_element_type=jnp.float32)
