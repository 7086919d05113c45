"""The Transformer encoder of Devlin et al. (2018); its successors' changes are fields of the same config."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from bert_jax.arrays.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.model.attention.multi_head import GlobalTokens, SelfAttention
from bert_jax.model.attention.plain import Weights
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.dropout import NO_DROPOUT, DropoutKeys, token_dropout
from bert_jax.model.embeddings import Embeddings
from bert_jax.model.layer_scan import run_layers
from bert_jax.model.layers import Dense, Indices, LayerNorm, gather, gelu, lean_gelu
from bert_jax.model.positions import SCHEMES, Positions

Hidden = Float[Array, "batch seq embed"]


class FeedForward(nnx.Module):
    def __init__(self, config: ModelConfig, compute: ComputeConfig) -> None:
        embed, mlp = {"embed": config.hidden_size}, {"mlp": config.intermediate_size}
        self.input = Dense(embed, mlp, config, compute)
        self.gate = Dense(embed, mlp, config, compute) if config.is_gated else None
        self.output = Dense(mlp, embed, config, compute)
        self.config, self.compute = config, compute

    def __call__(self, x: Hidden, rng: DropoutKeys = NO_DROPOUT, at: Indices | None = None) -> Hidden:
        inner = self._activate(self.input(x))
        if self.gate is not None:
            inner *= self.gate(x)
        if self.config.activation_dropout:
            inner = token_dropout(inner, self.config.activation_dropout, rng.at(3), at)
        return self.output(self.compute.constrain(inner, "rows", None, "mlp"))

    def _activate(self, x: jax.Array) -> jax.Array:
        if self.config.feed_forward == "relu":
            return jax.nn.relu(x)
        if self.config.feed_forward == "swish":
            return jax.nn.swish(x)
        tanh = self.config.feed_forward.endswith("tanh")
        return lean_gelu(x) if self.compute.platform == "cpu" and not tanh else gelu(x, tanh=tanh)


class Layer(nnx.Module):
    def __init__(
        self, config: ModelConfig, compute: ComputeConfig, index: int, global_tokens: GlobalTokens = None
    ) -> None:
        self.pre_norm = config.norm == "pre"
        self.attention = SelfAttention(
            config, compute, local=config.is_local(index), global_tokens=global_tokens
        )
        # If the embeddings end with a norm, a pre-norm stack needs none before its first attention.
        follows_norm = self.pre_norm and index == 0 and config.embedding_norm and not config.shared_layers
        self.attention_norm = None if follows_norm else LayerNorm(config, compute)
        self.feed_forward = FeedForward(config, compute)
        self.feed_forward_norm = LayerNorm(config, compute)
        self.dropout = config.dropout
        self.compute = compute

    def __call__(
        self, x: Hidden, tokens: Tokens, positions: Positions, rng: DropoutKeys, at: Indices | None = None
    ) -> Hidden:
        """The output for every token, or only `at` these."""
        with jax.named_scope("attention"):
            change = self.attention(self.input_of(x, self.attention_norm), tokens, positions, rng.at(0), at)
            x = self.add(gather(x, at), change, self.attention_norm, rng.at(1), at)
        return self.feed(x, rng, at)

    def feed(self, x: Hidden, rng: DropoutKeys = NO_DROPOUT, at: Indices | None = None) -> Hidden:
        with jax.named_scope("feed_forward"):
            change = self.feed_forward(self.input_of(x, self.feed_forward_norm), rng, at)
            return self.add(x, change, self.feed_forward_norm, rng.at(2), at)

    def input_of(self, x: Hidden, norm: LayerNorm | None) -> Hidden:
        """What the sublayer with this norm reads."""
        return norm(x) if norm and self.pre_norm else x

    def add(
        self,
        x: Hidden,
        change: Hidden,
        norm: LayerNorm | None,
        rng: DropoutKeys = NO_DROPOUT,
        at: Indices | None = None,
    ) -> Hidden:
        """The residual connection around the sublayer with this norm."""
        change = token_dropout(change, self.dropout, rng, at)
        x = x.astype(jnp.float32) + self.compute.constrain(change, "rows", None, None)
        return norm(x) if norm and not self.pre_norm else x


class Encoder(nnx.Module):
    """Under a causal mask it is GPT-2's stack (Radford et al. 2019), so weights pass between the two."""

    def __init__(
        self,
        config: ModelConfig,
        compute: ComputeConfig,
        *,
        own_embeddings: bool = True,
        global_tokens: GlobalTokens = None,
    ) -> None:
        narrow, wide = {"embed": config.embedding_width}, {"out": config.hidden_size}
        self.embeddings = Embeddings(config, compute) if own_embeddings else None
        self.projection = Dense(narrow, wide, config, compute) if config.embedding_size else None
        self.positions = SCHEMES[config.positions](config)
        self.layers = nnx.List(
            [Layer(config, compute, n, global_tokens) for n in range(config.distinct_layers)]
        )
        self.final_norm = LayerNorm(config, compute) if config.norm == "pre" else None
        self.config = config
        self.compute = compute

    def __call__(
        self,
        tokens: Tokens,
        rng: DropoutKeys = NO_DROPOUT,
        embeddings: Embeddings | None = None,
        at: Indices | None = None,
    ) -> Hidden:
        """The state of every token, or only `at` these, which spares most of the last layer's work.

        `embeddings` are for an encoder that has none of its own, such as ELECTRA's generator.
        """
        x = self.embed(tokens, rng.at(0), embeddings)
        shared = tokens, self.positions
        x = run_layers(self.in_order(), x, shared, rng.at(1), self.config, self.compute, at)
        return x if self.final_norm is None else self.final_norm(x)

    def trace(self, tokens: Tokens) -> tuple[list[Hidden], list[Weights]]:
        """The embeddings and each layer's output, and each layer's attention weights."""
        hidden, weights = [self.embed(tokens)], []
        for layer in self.in_order():
            normed = layer.input_of(hidden[-1], layer.attention_norm)
            weights.append(layer.attention.weights(normed, tokens, self.positions))
            hidden.append(layer(hidden[-1], tokens, self.positions, NO_DROPOUT))
        if self.final_norm is not None:
            hidden[-1] = self.final_norm(hidden[-1])
        return hidden, weights

    def embed(
        self, tokens: Tokens, rng: DropoutKeys = NO_DROPOUT, embeddings: Embeddings | None = None
    ) -> Hidden:
        embeddings = embeddings or self.embeddings
        assert embeddings is not None
        with jax.named_scope("embeddings"):
            x = embeddings(tokens, rng)
            return x if self.projection is None else self.projection(x).astype(x.dtype)

    def in_order(self) -> list[Layer]:
        """ALBERT applies its one layer again and again."""
        return list(self.layers) * (self.config.num_layers // len(self.layers))


class EncoderAlone(nnx.Module):
    """With no head, but with its weights under the same names as in any other model."""

    def __init__(
        self, config: ModelConfig, compute: ComputeConfig, global_tokens: GlobalTokens = None
    ) -> None:
        self.encoder = Encoder(config, compute, global_tokens=global_tokens)
