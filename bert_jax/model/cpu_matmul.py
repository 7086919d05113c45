"""A dense layer's product, with a gradient that XLA's CPU backend runs at full speed.

Left alone, XLA folds transposes into the product for the kernel's gradient, which then misses its fast
library and takes twice as long. The barriers keep the transposes apart, and on the narrower operand.
"""

import jax
from jax.lax import optimization_barrier


def cpu_matmul(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return _product(x.reshape(-1, len(kernel)), kernel).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return x @ kernel


def _backward(saved: tuple[jax.Array, jax.Array], pull: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    if x.shape[1] <= pull.shape[1]:
        return pull @ kernel.T, optimization_barrier(x.T) @ pull
    return pull @ kernel.T, optimization_barrier(optimization_barrier(pull.T) @ x).T


_product.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _backward)
