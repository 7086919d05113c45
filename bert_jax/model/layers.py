"""Dense layers and layer norm, with a logical name on each axis of each weight."""

import jax
import jax.numpy as jnp
from flax import nnx

from bert_jax.config import ModelConfig
from bert_jax.model.cpu_matmul import cpu_matmul
from bert_jax.model.execution import Execution
from bert_jax.sharding import parts


def parameter(shape: dict[str, int], *, std: float = 0.0, mean: float = 0.0, inputs: int = 0) -> nnx.Param:
    """Declares a weight; `Blueprint.initialize` draws it. A kernel sums over its first `inputs` axes."""
    value = jax.ShapeDtypeStruct(tuple(shape.values()), jnp.float32)
    return nnx.Param(value, axes=tuple(shape), std=std, mean=mean, inputs=inputs)


class Dense(nnx.Module):
    """Maps the last axis, `inputs`, to the axes `outputs`."""

    def __init__(
        self, inputs: dict[str, int], outputs: dict[str, int], config: ModelConfig, execution: Execution
    ) -> None:
        self.kernel = parameter(inputs | outputs, std=config.init_std, inputs=len(inputs))
        self.bias = parameter(outputs) if config.bias else None
        self.execution = execution

    def __call__(self, x: jax.Array) -> jax.Array:
        return _add(
            self._multiply(x, self.kernel.get_value()), None if self.bias is None else self.bias.get_value()
        )

    def each(self, x: jax.Array) -> list[jax.Array]:
        """A result for each entry of the first output axis. Splitting one large result would copy it."""
        stack, mesh = self.kernel.get_value(), self.execution.mesh
        if mesh is not None and parts(mesh, "heads") > 1:  # Each product would have its own all-reduce.
            results = jnp.unstack(self.execution.einsum("...i,iso->...so", x, stack), axis=-2)
        else:
            results = tuple(self._multiply(x, kernel) for kernel in jnp.unstack(stack, axis=1))
        biases = [None] * len(results) if self.bias is None else jnp.unstack(self.bias.get_value())
        return [_add(y, bias) for y, bias in zip(results, biases, strict=True)]

    def _multiply(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        if self.execution.platform == "cpu":
            return cpu_matmul(x, kernel, self.execution.dtype)
        return self.execution.einsum("...i,io->...o", x, kernel)


def _add(y: jax.Array, bias: jax.Array | None) -> jax.Array:
    return y if bias is None else (y + bias).astype(y.dtype)


class LayerNorm(nnx.Module):
    def __init__(self, config: ModelConfig, execution: Execution, width: int | None = None) -> None:
        shape = {"norm": width or config.hidden_size}
        self.scale = parameter(shape, mean=1.0)
        self.bias = parameter(shape) if config.bias else None
        self.eps = config.norm_eps
        self.dtype = execution.dtype

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.astype(jnp.float32)
        mean = x.mean(-1, keepdims=True)
        centred = x - mean
        if self.dtype == jnp.float32:
            variance = jnp.square(centred).mean(-1, keepdims=True)
        else:  # One pass less over `x`, and what it loses to cancellation is far below bfloat16's rounding.
            variance = jnp.maximum(jnp.square(x).mean(-1, keepdims=True) - jnp.square(mean), 0)
        y = centred * jax.lax.rsqrt(variance + self.eps) * self.scale.get_value()
        return (y if self.bias is None else y + self.bias.get_value()).astype(self.dtype)


def gelu(x: jax.Array, *, tanh: bool = False) -> jax.Array:
    """BERT's released weights expect the exact form, and ALBERT's the `tanh` approximation."""
    wide = x.astype(jnp.float32)
    if tanh:
        return jax.nn.gelu(wide, approximate=True).astype(x.dtype)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)
