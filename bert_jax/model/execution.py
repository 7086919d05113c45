"""How the model is computed, as opposed to what it computes."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from bert_jax.config import ModelConfig, SpeedConfig
from bert_jax.errors import InputError
from bert_jax.sharding import constrain


@dataclass(frozen=True)
class Execution:
    dtype: Any = jnp.float32  # Of matmuls. Weights, norms, softmaxes and losses stay in float32.
    attention: str = "plain"
    attention_block: int = 512
    remat: bool = False
    scan_layers: bool = False
    mesh: Mesh | None = None

    @classmethod
    def choose(cls, speed: SpeedConfig, mesh: Mesh) -> Self:
        platform = mesh.devices.flat[0].platform
        if speed.attention == "fused" and platform == "gpu":
            raise InputError(
                "speed.attention=fused is a TPU kernel, and this is a GPU. Set it to auto or plain."
            )
        half = speed.precision == "bfloat16" or (speed.precision == "auto" and platform != "cpu")
        dtype = jnp.bfloat16 if half else jnp.float32
        return cls(dtype, speed.attention, speed.attention_block, speed.remat, speed.scan_layers, mesh)

    @property
    def platform(self) -> str:
        return jax.default_backend() if self.mesh is None else self.mesh.devices.flat[0].platform

    def fuses_attention(self, config: ModelConfig, seq_len: int) -> bool:
        """A short row's scores are no larger than its other activations, so XLA's own code serves it."""
        suits = self.platform == "tpu" and seq_len > 128 and config.positions != "alibi"
        return self.attention == "fused" or (self.attention == "auto" and suits)

    @property
    def precision(self) -> jax.lax.Precision | None:
        """Unless told otherwise, accelerators round the inputs of a float32 matmul."""
        return jax.lax.Precision.HIGHEST if self.dtype == jnp.float32 else None

    def einsum(self, equation: str, left: jax.Array, right: jax.Array, *, wide: bool = False) -> jax.Array:
        """A `wide` result is float32. The matmuls of its gradient are still in `dtype`."""
        multiply = partial(jnp.einsum, equation, precision=self.precision)
        operands = left.astype(self.dtype), right.astype(self.dtype)
        if not wide:
            return multiply(*operands)
        widened = jax.custom_jvp(lambda a, b: multiply(a, b, preferred_element_type=jnp.float32))
        widened.defjvps(
            lambda da, _, a, b: multiply(da, b).astype(jnp.float32),
            lambda db, _, a, b: multiply(a, db).astype(jnp.float32),
        )
        return widened(*operands)

    def constrain(self, array: jax.Array, *axes: str | None) -> jax.Array:
        return constrain(array, self.mesh, *axes)
