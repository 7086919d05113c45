"""A dense layer's product, in the forms that XLA's CPU backend runs at full speed.

Left alone, XLA folds transposes into the product for the kernel's gradient, which then misses its fast
library and takes twice as long. So the transposes are kept apart, and on the narrower operand. The
exception is float32 on Intel, where XLA's other library is as fast and the transposes are only a cost.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier

from bert_jax.devices import is_intel

# Only with this result type does XLA use the processor's bfloat16 instructions.
_multiply = partial(jnp.einsum, preferred_element_type=jnp.float32)


def cpu_matmul(x: jax.Array, kernel: jax.Array, dtype: Any) -> jax.Array:
    """The operands are rounded to `dtype`, and the result is float32."""
    rows = x.reshape(-1, len(kernel)).astype(jnp.float32)
    return _product(dtype, rows, kernel).reshape(*x.shape[:-1], -1)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _product(dtype: Any, x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _forward(dtype, x, kernel)[0]


def _forward(dtype: Any, x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    operands = x.astype(dtype), kernel.astype(dtype)
    return _multiply("ni,io->no", *operands), operands


def _backward(dtype: Any, operands: tuple[jax.Array, ...], pull: jax.Array) -> tuple[jax.Array, jax.Array]:
    (x, kernel), pull = operands, pull.astype(dtype)
    d_x = _multiply("no,io->ni", pull, kernel)
    if dtype == jnp.float32 and is_intel():
        return d_x, _multiply("ni,no->io", x, pull)
    if x.shape[1] <= pull.shape[1]:
        return d_x, _multiply("in,no->io", _transposed(x), pull)
    return d_x, optimization_barrier(_multiply("on,ni->oi", _transposed(pull), x)).T


def _transposed(x: jax.Array) -> jax.Array:
    """Flat behind the barrier, or XLA takes it for a change of layout and widens bfloat16."""
    return optimization_barrier(x.T.reshape(-1)).reshape(x.shape[::-1])


_product.defvjp(_forward, _backward)
