"""Flash attention for TPUs in Pallas: scores never leave the chip's vector memory, in either pass."""

from functools import partial

import jax

from bert_jax.model.kernels.flash_attention import backward, forward
from bert_jax.model.kernels.flash_attention.tiles import Tiling


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def flash_attention(tiling: Tiling, *arrays: jax.Array) -> jax.Array:
    """The `arrays` are the query, the key, the value, the segment ids and each query's dropout key."""
    return forward.attend(tiling, *arrays)[0]


def _forward(tiling: Tiling, *arrays: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    context, log_total = forward.attend(tiling, *arrays)
    return context, (*arrays, context, log_total)


def _backward(
    tiling: Tiling, saved: tuple[jax.Array, ...], d_context: jax.Array
) -> tuple[jax.Array | None, ...]:
    return *backward.gradients(tiling, saved, d_context), None, None


flash_attention.defvjp(_forward, _backward)
