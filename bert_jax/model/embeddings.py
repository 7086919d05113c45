"""The sum of token, segment and position embeddings."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from bert_jax.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.model.dropout import Noise, dropout
from bert_jax.model.execution import Execution
from bert_jax.model.layers import LayerNorm, parameter
from bert_jax.model.positions import sinusoids


class Embeddings(nnx.Module):
    def __init__(self, config: ModelConfig, execution: Execution) -> None:
        def table(rows: int) -> nnx.Param:
            return parameter({"entries": rows, "embed": config.embedding_width}, std=config.init_std)

        assert config.vocab_size is not None, "set from the tokenizer before a model is built"
        self.tokens = table(config.vocab_size)
        self.types = table(config.type_vocab_size) if config.type_vocab_size else None
        self.positions = table(config.max_positions) if config.positions == "learned" else None
        self.norm = LayerNorm(config, execution, config.embedding_width)
        self.config = config
        self.execution = execution

    def __call__(self, tokens: Tokens, noise: Noise) -> Float[Array, "batch seq embed"]:
        x = self._look_up(self.tokens, tokens.ids)
        if self.types is not None:
            x += self._look_up(self.types, tokens.type_ids)
        if self.positions is not None:
            x += self._look_up(self.positions, tokens.positions)
        if self.config.positions == "sinusoidal":
            x += jnp.asarray(sinusoids(self.config))[tokens.positions]
        return dropout(self.norm(x), self.config.dropout, noise)

    def _look_up(self, table: nnx.Param, indices: Array) -> Float[Array, "batch seq embed"]:
        whole = self.execution.constrain(table.get_value(), None, None)
        return self.execution.constrain(whole[indices], "rows", None, None)
