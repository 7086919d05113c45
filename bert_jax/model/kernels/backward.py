"""The backward pass: each block of keys meets its blocks of queries, and their weights are made again."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from bert_jax.model.kernels.tiles import HIDDEN_SCORE, Tiling, matmul


def backward(tiling: Tiling, saved: tuple[jax.Array, ...], d_context: jax.Array) -> tuple[jax.Array, ...]:
    """The gradients of the query, the key and the value."""
    query, key, value, segments, noise, context, log_total = saved
    keys, _, _, segments_down = tiling.specs(outer=True)
    queries, per_query, segments_across, _ = tiling.specs(outer=False)
    whole_row = pl.BlockSpec((None, tiling.length, tiling.width), lambda row, step, *_: (row, 0, step))
    key_sum = pltpu.VMEM((tiling.block, tiling.width), jnp.float32)
    return tiling.call(
        partial(_kernel, tiling),
        "attention_backward",
        len(query),
        parallel_axes=2,
        in_specs=[
            queries,
            keys,
            keys,
            segments_across,
            segments_down,
            per_query,
            per_query,
            queries,
            queries,
        ],
        out_specs=[whole_row, keys, keys],
        out_shape=[jax.ShapeDtypeStruct(query.shape, query.dtype)] * 3,
        scratch_shapes=[
            pltpu.VMEM((tiling.blocks, tiling.width, tiling.block), jnp.float32),
            key_sum,
            key_sum,
        ],
    )(query, key, value, segments[:, None, :], segments[:, :, None], noise, log_total, context, d_context)


def _kernel(tiling: Tiling, *refs: Any) -> None:
    query, key, value, query_segments, key_segments, noise, log_total, context, d_context = refs[:9]
    d_query, d_key, d_value, query_sum, key_sum, value_sum = refs[9:]
    keys, turn = pl.program_id(2), pl.program_id(3)
    queries, dtype = tiling.partner(keys, turn), query.dtype

    @pl.when((keys == 0) & (turn == 0))
    def _start_row() -> None:
        query_sum[...] = jnp.zeros(query_sum.shape, jnp.float32)

    @pl.when(turn == 0)
    def _start_keys() -> None:
        key_sum[...] = value_sum[...] = jnp.zeros(key_sum.shape, jnp.float32)

    visible = tiling.visible(key_segments[...], query_segments[...], keys, queries)
    for lanes, heads in tiling.bands():
        keys_across = key[:, lanes].astype(jnp.float32).T
        products = (context[:, lanes].astype(jnp.float32) * d_context[:, lanes].astype(jnp.float32)).T
        for head in heads:
            own = tiling.span(head, within_band=True)
            own_query, own_d_context = (
                tiling.only(head, query[:, lanes]),
                tiling.only(head, d_context[:, lanes]),
            )
            scores = matmul(key[:, lanes], own_query, transpose_right=True)
            weights = used = jnp.exp(jnp.where(visible, scores, HIDDEN_SCORE) - log_total[head])
            if tiling.dropout_rate:
                used = jnp.where(tiling.kept(noise[head], keys), weights * (1 / (1 - tiling.dropout_rate)), 0)
            d_used = matmul(value[:, lanes], own_d_context, transpose_right=True)
            d_scores = (used * d_used - weights * products[own].sum(0, keepdims=True)).astype(dtype)
            value_sum[:, lanes] += matmul(used.astype(dtype), own_d_context)
            key_sum[:, lanes] += matmul(d_scores, own_query)
            query_sum[queries, tiling.span(head)] += matmul(keys_across[own].astype(dtype), d_scores)

    first = pl.multiple_of(queries * tiling.block, tiling.block)
    d_query[pl.ds(first, tiling.block)] = query_sum[queries].T.astype(dtype)

    @pl.when(turn == tiling.partners - 1)
    def _finish_keys() -> None:
        d_key[...], d_value[...] = key_sum[...].astype(dtype), value_sum[...].astype(dtype)
