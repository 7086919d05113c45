"""Attention by the Pallas kernel: pads the rows to whole tiles, and runs the kernel on each device."""

import jax
import jax.numpy as jnp
import numpy as np

from bert_jax.arrays.hashing import STRIDE
from bert_jax.distributed.sharding import spec
from bert_jax.model.attention.options import Options
from bert_jax.model.kernels.flash_attention import flash_attention
from bert_jax.model.kernels.flash_attention.tiles import LANES, Tiling
from bert_jax.model.positions import Heads


def attend(query: Heads, key: Heads, value: Heads, options: Options) -> Heads:
    mask, compute, _, dropout_rate, rng, _ = options
    rows, length, heads, head_size = query.shape
    block = _block(length, mask.radius, compute.attention_block)
    padding = -length % block
    # Each query's index in a [heads, queries, keys] array, folded into its row's key as `dropout` folds it.
    indices = (jnp.arange(heads * length, dtype=jnp.uint32) * np.uint32(length)).reshape(heads, 1, length)
    row_keys = jnp.zeros(rows, jnp.uint32) if rng.keys is None else rng.keys
    query_keys = jnp.pad(row_keys[:, None, None, None] + indices * STRIDE, [(0, 0)] * 3 + [(0, padding)])
    segments = jnp.pad(mask.segments, ((0, 0), (0, padding)), constant_values=-1)
    rate = 0.0 if rng.keys is None else dropout_rate
    interpret = compute.platform != "tpu"

    def on_device(*arrays: jax.Array) -> jax.Array:
        sizes = length + padding, block, arrays[-1].shape[1], head_size  # The heads may be sharded.
        tiling = Tiling(*sizes, mask.radius, rate, interpret, mask.causal)
        return flash_attention(tiling, *arrays)

    if compute.mesh is not None and compute.mesh.size > 1:
        vectors = spec("rows", None, "heads")
        in_specs = vectors, vectors, vectors, spec("rows"), spec("rows", "heads")
        on_device = jax.shard_map(
            on_device, mesh=compute.mesh, in_specs=in_specs, out_specs=vectors, check_vma=False
        )
    flat = (x.reshape(rows, length, -1) for x in (query, key, value))
    context = on_device(*(jnp.pad(x, ((0, 0), (0, padding), (0, 0))) for x in flat), segments, query_keys)
    return context[:, :length].reshape(query.shape)


def _block(length: int, radius: int | None, largest: int) -> int:
    """The whole row if it fits; otherwise the size that pads it least, kept small under a sliding window."""
    lanes = -(-length // LANES)
    if lanes * LANES <= largest:
        return lanes * LANES
    most = max((largest if radius is None else min(largest, 2 * LANES)) // LANES, 1)
    return LANES * max(n for n in range(1, most + 1) if lanes % n == 0)
