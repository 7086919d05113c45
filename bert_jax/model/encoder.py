"""The Transformer encoder of Devlin et al. (2018); its successors' changes are fields of the same config."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from bert_jax.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.model.attention import SelfAttention, Weights
from bert_jax.model.dropout import NO_NOISE, Noise, dropout
from bert_jax.model.embeddings import Embeddings
from bert_jax.model.execution import Execution
from bert_jax.model.layers import Dense, LayerNorm, gelu
from bert_jax.model.stack import run_layers

Hidden = Float[Array, "batch seq embed"]


class FeedForward(nnx.Module):
    def __init__(self, config: ModelConfig, execution: Execution) -> None:
        embed, mlp = {"embed": config.hidden_size}, {"mlp": config.intermediate_size}
        self.input = Dense(embed, mlp, config, execution)
        self.gate = Dense(embed, mlp, config, execution) if config.feed_forward == "geglu" else None
        self.output = Dense(mlp, embed, config, execution)
        self.tanh = config.feed_forward == "gelu_tanh"
        self.execution = execution

    def __call__(self, x: Hidden) -> Hidden:
        inner = gelu(self.input(x), tanh=self.tanh)
        if self.gate is not None:
            inner *= self.gate(x)
        return self.output(self.execution.constrain(inner, "rows", None, "mlp"))


class Layer(nnx.Module):
    def __init__(self, config: ModelConfig, execution: Execution, index: int) -> None:
        self.pre_norm = config.norm == "pre"
        self.attention = SelfAttention(config, execution, local=config.is_local(index))
        # The embeddings end with a norm, so a pre-norm stack needs none before its first attention.
        follows_norm = self.pre_norm and index == 0 and not config.shared_layers
        self.attention_norm = None if follows_norm else LayerNorm(config, execution)
        self.feed_forward = FeedForward(config, execution)
        self.feed_forward_norm = LayerNorm(config, execution)
        self.dropout = config.dropout
        self.execution = execution

    def __call__(self, x: Hidden, tokens: Tokens, noise: Noise) -> Hidden:
        with jax.named_scope("attention"):
            x = self._residual(
                x, lambda x: self.attention(x, tokens, noise.at(0)), self.attention_norm, noise.at(1)
            )
        with jax.named_scope("feed_forward"):
            return self._residual(x, self.feed_forward, self.feed_forward_norm, noise.at(2))

    def _residual(
        self, x: Hidden, sublayer: Callable[[Hidden], Hidden], norm: LayerNorm | None, noise: Noise
    ) -> Hidden:
        normalize = norm or (lambda x: x)
        change = dropout(sublayer(normalize(x) if self.pre_norm else x), self.dropout, noise)
        x = x.astype(jnp.float32) + self.execution.constrain(change, "rows", None, None)
        return x if self.pre_norm else normalize(x)


class Encoder(nnx.Module):
    def __init__(self, config: ModelConfig, execution: Execution, *, own_embeddings: bool = True) -> None:
        narrow, wide = {"embed": config.embedding_width}, {"out": config.hidden_size}
        self.embeddings = Embeddings(config, execution) if own_embeddings else None
        self.projection = Dense(narrow, wide, config, execution) if config.embedding_size else None
        self.layers = nnx.List([Layer(config, execution, index) for index in range(config.distinct_layers)])
        self.final_norm = LayerNorm(config, execution) if config.norm == "pre" else None
        self.config = config
        self.execution = execution

    def __call__(
        self, tokens: Tokens, noise: Noise = NO_NOISE, embeddings: Embeddings | None = None
    ) -> Hidden:
        """One with no embeddings of its own, as ELECTRA's generator is, is handed them."""
        x = self._embed(tokens, noise.at(0), embeddings or self.embeddings)
        x = run_layers(self._in_order(), x, tokens, noise.at(1), self.config, self.execution)
        return x if self.final_norm is None else self.final_norm(x)

    def trace(self, tokens: Tokens) -> tuple[list[Hidden], list[Weights]]:
        """The embeddings and each layer's output, and each layer's attention weights."""
        hidden, weights = [self._embed(tokens, NO_NOISE, self.embeddings)], []
        for layer in self._in_order():
            x, norm = hidden[-1], layer.attention_norm
            weights.append(layer.attention.weights(norm(x) if norm and layer.pre_norm else x, tokens))
            hidden.append(layer(x, tokens, NO_NOISE))
        if self.final_norm is not None:
            hidden[-1] = self.final_norm(hidden[-1])
        return hidden, weights

    def _embed(self, tokens: Tokens, noise: Noise, embeddings: Embeddings | None) -> Hidden:
        assert embeddings is not None
        with jax.named_scope("embeddings"):
            x = embeddings(tokens, noise)
            return x if self.projection is None else self.projection(x).astype(x.dtype)

    def _in_order(self) -> list[Layer]:
        """ALBERT applies its one layer again and again."""
        return list(self.layers) * (self.config.num_layers // len(self.layers))


class EncoderAlone(nnx.Module):
    """With no head, but with its weights under the same names as in any other model."""

    def __init__(self, config: ModelConfig, execution: Execution) -> None:
        self.encoder = Encoder(config, execution)
