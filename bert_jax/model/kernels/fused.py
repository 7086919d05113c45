"""Joins the two passes under one gradient, and runs them on each device's own rows and heads."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bert_jax.hashing import STRIDE
from bert_jax.model.dropout import Noise
from bert_jax.model.execution import Execution
from bert_jax.model.kernels.backward import backward
from bert_jax.model.kernels.forward import forward
from bert_jax.model.kernels.tiles import LANES, Tiling
from bert_jax.sharding import spec

Heads = Float[Array, "batch seq heads head_size"]


def fused_attend(
    query: Heads,
    key: Heads,
    value: Heads,
    segment_ids: Int[Array, "batch seq"],
    reach: int | None,
    dropout_rate: float,
    noise: Noise,
    execution: Execution,
) -> Heads:
    rows, length, heads, head_size = query.shape
    block = _block(length, reach, execution.attention_block)
    padding = -length % block
    # Each query's place in a [heads, queries, keys] array, folded into its row's key as `dropout` folds it.
    places = (jnp.arange(heads * length, dtype=jnp.uint32) * np.uint32(length)).reshape(heads, 1, length)
    row_keys = jnp.zeros(rows, jnp.uint32) if noise.keys is None else noise.keys
    query_keys = jnp.pad(row_keys[:, None, None, None] + places * STRIDE, [(0, 0)] * 3 + [(0, padding)])
    segments = jnp.pad(segment_ids, ((0, 0), (0, padding)), constant_values=-1)
    rate = 0.0 if noise.keys is None else dropout_rate
    interpret = execution.platform != "tpu"

    def on_device(*arrays: jax.Array) -> jax.Array:
        own_heads = arrays[-1].shape[1]
        return _attend(Tiling(length + padding, block, own_heads, head_size, reach, rate, interpret), *arrays)

    if execution.mesh is not None and execution.mesh.size > 1:
        vectors = spec("rows", None, "heads")
        in_specs = vectors, vectors, vectors, spec("rows"), spec("rows", "heads")
        on_device = jax.shard_map(
            on_device, mesh=execution.mesh, in_specs=in_specs, out_specs=vectors, check_vma=False
        )
    flat = (x.reshape(rows, length, -1) for x in (query * head_size**-0.5, key, value))
    context = on_device(*(jnp.pad(x, ((0, 0), (0, padding), (0, 0))) for x in flat), segments, query_keys)
    return context[:, :length].reshape(query.shape)


def _block(length: int, reach: int | None, largest: int) -> int:
    """The whole row if it fits; otherwise the size that pads it least, kept small under a local window."""
    lanes = -(-length // LANES)
    if lanes * LANES <= largest:
        return lanes * LANES
    most = max((largest if reach is None else min(largest, 2 * LANES)) // LANES, 1)
    return LANES * max(n for n in range(1, most + 1) if lanes % n == 0)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(tiling: Tiling, *arrays: jax.Array) -> jax.Array:
    return forward(tiling, *arrays)[0]


def _attend_forward(tiling: Tiling, *arrays: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    context, log_total = forward(tiling, *arrays)
    return context, (*arrays, context, log_total)


def _attend_backward(
    tiling: Tiling, saved: tuple[jax.Array, ...], d_context: jax.Array
) -> tuple[Array | None, ...]:
    return *backward(tiling, saved, d_context), None, None


_attend.defvjp(_attend_forward, _attend_backward)
