"""The two terms that DeBERTa (He et al. 2021) adds to each attention score.

A token's query meets the key of the offset between the two tokens, and its key meets that offset's query.
Tokens at the same offset lie on one diagonal of the scores. So each term is a product with all the offsets,
whose rows are then shifted, and no score is gathered singly, which is slow on a TPU and in the backward pass.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bert_jax.model.compute import ComputeConfig
from bert_jax.model.positions import Heads


class OffsetVectors(NamedTuple):
    """One layer's scaled query and its key for each offset in a row, from 1 - length to length - 1."""

    query: Float[Array, "offsets heads head_size"]
    key: Float[Array, "offsets heads head_size"]

    def scores(
        self, query: Heads, key: Heads, first_query: int | Array, compute: ComputeConfig
    ) -> Float[Array, "batch heads queries keys"]:
        """`first_query` is the index of the first query, counted from the first key."""
        (rows, queries, *head_shape), keys = query.shape, key.shape[1]
        offsets = jnp.arange(queries + keys) - (queries - 1) - first_query
        of_queries = compute.einsum("bqhd,ohd->bhqo", query, _at(self.key, offsets), wide=True)

        # The keys go in tiles as long as the queries, so that a block of queries needs only linear memory.
        tiles = -(-keys // queries)
        key = jnp.pad(key, ((0, 0), (0, tiles * queries - keys), (0, 0), (0, 0)))
        key = key.reshape(rows, tiles, queries, *head_shape)
        offsets = queries * jnp.arange(1, tiles + 1)[:, None] - 1 - first_query - jnp.arange(2 * queries)
        of_keys = compute.einsum("btkhd,tohd->bhtko", key, _at(self.query, offsets), wide=True)
        return _shifted(of_queries) + jax.lax.collapse(_shifted(of_keys), 2, 4)[:, :, :keys].swapaxes(2, 3)


def _at(vectors: jax.Array, offsets: jax.Array) -> jax.Array:
    """An offset beyond the row belongs to no score that is kept."""
    return vectors.take(offsets + len(vectors) // 2, axis=0, mode="clip")


def _shifted(x: jax.Array) -> jax.Array:
    """From [..., n, n + m] to [..., n, m], where row i starts at its column n - 1 - i."""
    *leading, n, width = x.shape
    return x.reshape(*leading, -1)[..., n - 1 : -1].reshape(*leading, n, width - 1)[..., : width - n]
