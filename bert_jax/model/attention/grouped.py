"""Grouped-query attention (Ainslie et al. 2023): several heads of queries share one of keys and values."""

import jax
import jax.numpy as jnp
from flax import nnx

from bert_jax.config import ModelConfig
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.layers import Dense, Hidden


class GroupedProjections(nnx.Module):
    """Takes the place of the stacked query, key and value, whose widths now differ."""

    def __init__(self, config: ModelConfig, compute: ComputeConfig) -> None:
        embed = {"embed": config.hidden_size}
        self.query = Dense(embed, {"heads": config.attention_width}, config, compute)
        self.key_value = Dense(embed, {"stack": 2, "heads": config.key_value_width}, config, compute)
        self.head_size, self.group = config.head_size, config.attention_width // config.key_value_width

    def each(self, for_query: Hidden, for_key: Hidden, for_value: Hidden) -> tuple[jax.Array, ...]:
        """Keys and values are repeated for each head of their group, so that any backend takes them."""
        return self.query(for_query), *map(self._repeated, self.key_value.each(for_key, for_value))

    def _repeated(self, x: jax.Array) -> jax.Array:
        heads = x.reshape(*x.shape[:2], -1, self.head_size)
        return jax.lax.collapse(jnp.repeat(heads, self.group, axis=2), 2)
