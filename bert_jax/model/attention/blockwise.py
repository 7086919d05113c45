"""Attention in memory linear in the length, in plain XLA, after Rabe and Staats (2021).

One block of queries at a time meets the keys, and the backward pass computes its scores again.
"""

from functools import partial

import jax
import jax.numpy as jnp

from bert_jax.model.attention import plain
from bert_jax.model.attention.options import Options
from bert_jax.model.dropout import dropout
from bert_jax.model.positions import Heads


def attend(query: Heads, key: Heads, value: Heads, options: Options) -> Heads:
    mask, compute, _, dropout_rate, rng, _ = options
    rows, length, heads, head_size = query.shape
    blocks = -(-length // compute.attention_block)
    if blocks == 1 or plain.sliding_block(mask):  # These have few scores for each query already.
        return jax.checkpoint(partial(plain.attend, options=options))(query, key, value)

    block, keys = -(-length // blocks), jnp.arange(key.shape[1])
    key, value = key.astype(jnp.float32), value.astype(jnp.float32)  # Their gradients add up over the blocks.

    @jax.checkpoint
    def attend_block(inputs: tuple[jax.Array, ...]) -> Heads:
        query, segments, first = inputs
        block_mask = mask._replace(segments=segments, key_segments=mask.segments_of_keys)
        weights = plain.attention_weights(query, key, options._replace(mask=block_mask), first)
        indices = plain.score_indices(first + jnp.arange(block), keys, (heads, length, len(keys)))
        return compute.einsum("bhqk,bkhd->bqhd", dropout(weights, dropout_rate, rng, indices), value)

    queries, segments = (plain.in_blocks(x, block).swapaxes(0, 1) for x in (query, mask.segments))
    context = jax.lax.map(attend_block, (queries, segments, jnp.arange(0, length, block)))
    return context.swapaxes(0, 1).reshape(rows, -1, heads, head_size)[:, :length]
