"""Dense layers and layer norm, with a logical name on each axis of each weight."""

import string

import jax
import jax.numpy as jnp
from flax import nnx

from bert_jax.config import ModelConfig
from bert_jax.model.cpu_matmul import cpu_matmul
from bert_jax.model.execution import Execution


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
        summed, made = string.ascii_lowercase[: len(inputs)], string.ascii_uppercase[: len(outputs)]
        self.equation = f"...{summed},{summed}{made}->...{made}"

    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, dtype = self.kernel.get_value(), self.execution.dtype
        if self.execution.platform == "cpu":
            y = cpu_matmul(x.astype(dtype), kernel.astype(dtype))
        else:
            y = self.execution.einsum(self.equation, x, kernel)
        return y if self.bias is None else (y + self.bias.get_value()).astype(y.dtype)


class LayerNorm(nnx.Module):
    def __init__(self, config: ModelConfig, execution: Execution) -> None:
        self.scale = parameter({"norm": config.hidden_size}, mean=1.0)
        self.bias = parameter({"norm": config.hidden_size}) if config.bias else None
        self.eps = config.norm_eps
        self.dtype = execution.dtype

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.astype(jnp.float32)
        centred = x - x.mean(-1, keepdims=True)
        variance = jnp.square(centred).mean(-1, keepdims=True)
        y = centred * jax.lax.rsqrt(variance + self.eps) * self.scale.get_value()
        return (y if self.bias is None else y + self.bias.get_value()).astype(self.dtype)


def gelu(x: jax.Array) -> jax.Array:
    """The exact form, which released BERT weights expect; Flax's default is the tanh approximation."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)
