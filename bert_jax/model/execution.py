"""How the model is computed, as opposed to what it computes."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from bert_jax.config import SpeedConfig
from bert_jax.sharding import constrain


@dataclass(frozen=True)
class Execution:
    dtype: Any = jnp.float32  # Of matmuls. Weights, norms, softmaxes and losses stay in float32.
    fused_attention: bool = False
    remat: bool = False
    scan_layers: bool = False
    mesh: Mesh | None = None

    @classmethod
    def choose(cls, speed: SpeedConfig, mesh: Mesh) -> Self:
        platform = mesh.devices.flat[0].platform
        half = speed.precision == "bfloat16" or (speed.precision == "auto" and platform != "cpu")
        fused = speed.attention == "fused" or (speed.attention == "auto" and platform == "tpu")
        return cls(jnp.bfloat16 if half else jnp.float32, fused, speed.remat, speed.scan_layers, mesh)

    @property
    def precision(self) -> jax.lax.Precision | None:
        """Unless told otherwise, accelerators round the inputs of a float32 matmul."""
        return jax.lax.Precision.HIGHEST if self.dtype == jnp.float32 else None

    def einsum(self, equation: str, left: jax.Array, right: jax.Array, result: Any = None) -> jax.Array:
        operands = left.astype(self.dtype), right.astype(self.dtype)
        return jnp.einsum(equation, *operands, precision=self.precision, preferred_element_type=result)

    def constrain(self, array: jax.Array, *axes: str | None) -> jax.Array:
        return constrain(array, self.mesh, *axes)
