"""The backward pass: each block of keys meets its blocks of queries, and their weights are computed again."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from bert_jax.model.kernels.flash_attention.tiles import MASKED_SCORE, Tiling, matmul

_MOST_ROW_BYTES = 8 * 2**20  # Half of the vector memory on v4: 8,192 tokens in bfloat16.


def gradients(tiling: Tiling, saved: tuple[jax.Array, ...], d_context: jax.Array) -> tuple[jax.Array, ...]:
    """The gradients of the query, the key and the value.

    One kernel gives all three if it can keep the queries' gradient for a whole row on the chip, as a float32
    sum and a double-buffered output. For longer rows, that gradient has a separate kernel.
    """
    row_bytes = tiling.length * tiling.width * (4 + 2 * d_context.dtype.itemsize)
    kernels = ["qkv"] if row_bytes <= _MOST_ROW_BYTES else ["q", "kv"]
    return tuple(gradient for wanted in kernels for gradient in _call(wanted, tiling, saved, d_context))


def _call(wanted: str, tiling: Tiling, saved: tuple[jax.Array, ...], d_context: jax.Array) -> Any:
    query, key, value, segments, rng, context, log_total = saved
    keys, _, _, key_segments = tiling.specs(outer=wanted != "q")
    queries, per_query, query_segments, _ = tiling.specs(outer=wanted == "q")
    whole_row = pl.BlockSpec((None, tiling.length, tiling.width), lambda row, step, *_: (row, 0, step))
    d_query, held = (whole_row, tiling.blocks) if wanted == "qkv" else (queries, 1)
    query_sum = pltpu.VMEM((held, tiling.width, tiling.block), jnp.float32)
    key_sum = pltpu.VMEM((tiling.block, tiling.width), jnp.float32)
    return tiling.call(
        partial(_kernel, wanted, tiling),
        "attention_backward",
        len(query),
        parallel_axes=2 if wanted == "qkv" else 3,
        in_specs=[queries, keys, keys, query_segments, key_segments, per_query, per_query, queries, queries],
        out_specs=[d_query if name == "q" else keys for name in wanted],
        out_shape=[jax.ShapeDtypeStruct(query.shape, query.dtype)] * len(wanted),
        scratch_shapes=[query_sum if name == "q" else key_sum for name in wanted],
    )(query, key, value, segments[:, None, :], segments[:, :, None], rng, log_total, context, d_context)


def _kernel(wanted: str, tiling: Tiling, *refs: Any) -> None:
    query, key, value, query_segments, key_segments, rng, log_total, context, d_context, *results = refs
    outputs, sums = (dict(zip(wanted, part, strict=False)) for part in (results, results[len(wanted) :]))
    outer, turn = pl.program_id(2), pl.program_id(3)
    inner, dtype = tiling.inner_block(outer, turn), query.dtype
    queries, keys, slot = (outer, inner, 0) if wanted == "q" else (inner, outer, inner)

    for name, total in sums.items():
        spans_row = name == "q" and wanted == "qkv"
        pl.when((outer == 0) & (turn == 0) if spans_row else turn == 0)(partial(_clear, total))

    visible = tiling.visible(key_segments[...], query_segments[...], keys, queries)
    for lanes, heads in tiling.head_groups():
        keys_across = key[:, lanes].astype(jnp.float32).T
        products = (context[:, lanes].astype(jnp.float32) * d_context[:, lanes].astype(jnp.float32)).T
        for head in heads:
            span = tiling.span(head, within_group=True)
            head_query, head_d_context = (tiling.only(head, x[:, lanes]) for x in (query, d_context))
            scores = matmul(key[:, lanes], head_query, transpose_right=True)
            weights = used = jnp.exp(jnp.where(visible, scores, MASKED_SCORE) - log_total[head])
            if tiling.dropout_rate:
                used = jnp.where(tiling.kept(rng[head], keys), weights * (1 / (1 - tiling.dropout_rate)), 0)
            d_used = matmul(value[:, lanes], head_d_context, transpose_right=True)
            d_scores = (used * d_used - weights * products[span].sum(0, keepdims=True)).astype(dtype)
            if "k" in wanted:
                sums["v"][:, lanes] += matmul(used.astype(dtype), head_d_context)
                sums["k"][:, lanes] += matmul(d_scores, head_query)
            if "q" in wanted:
                sums["q"][slot, tiling.span(head)] += matmul(keys_across[span].astype(dtype), d_scores)

    if wanted == "qkv":
        first = pl.multiple_of(inner * tiling.block, tiling.block)
        outputs.pop("q")[pl.ds(first, tiling.block)] = sums["q"][inner].T.astype(dtype)

    @pl.when(turn == tiling.inner_blocks - 1)
    def _finish() -> None:
        for name, output in outputs.items():
            output[...] = (sums[name][0].T if name == "q" else sums[name][...]).astype(dtype)


def _clear(total: Any) -> None:
    total[...] = jnp.zeros(total.shape, jnp.float32)
