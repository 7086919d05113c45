"""The Transformer encoder of Devlin et al. (2018); its successors' changes are fields of the same config."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx

from bert_jax.arrays.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.model.attention.cache import LayerCache
from bert_jax.model.attention.multi_head import (
    CrossAttention,
    GlobalTokens,
    LayerInputs,
    Memory,
    self_attention,
)
from bert_jax.model.attention.plain import Weights
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.convolution import Convolution
from bert_jax.model.dropout import NO_DROPOUT, DropoutKeys, Site, token_dropout
from bert_jax.model.embeddings import Embeddings
from bert_jax.model.layer_scan import run_layers
from bert_jax.model.layers import Dense, Hidden, Indices, LayerNorm, gather, gelu, lean_gelu
from bert_jax.model.positions import SCHEMES

Embed = Callable[[Tokens, DropoutKeys], Hidden]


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
            inner = token_dropout(inner, self.config.activation_dropout, rng.at(Site.ACTIVATION), at)
        y = self.output(self.compute.constrain(inner, "rows", None, "mlp"))
        return token_dropout(y, self.config.dropout, rng.at(Site.FEED_FORWARD_OUTPUT), at)

    def _activate(self, x: jax.Array) -> jax.Array:
        if self.config.feed_forward == "relu":
            return jax.nn.relu(x)
        if self.config.feed_forward in ("swish", "swiglu"):
            return jax.nn.swish(x)
        tanh = self.config.feed_forward.endswith("tanh")
        return lean_gelu(x) if self.compute.platform == "cpu" and not tanh else gelu(x, tanh=tanh)


class Layer(nnx.Module):
    def __init__(
        self, config: ModelConfig, compute: ComputeConfig, index: int, global_tokens: GlobalTokens
    ) -> None:
        self.is_pre_norm = config.norm == "pre"
        self.attention = self_attention(
            config.of_layer(index), compute, config.is_local(index), global_tokens
        )
        # If the embeddings end with a norm, a pre-norm stack needs none before its first attention.
        follows_norm = self.is_pre_norm and index == 0 and config.embedding_norm and not config.shared_layers
        self.attention_norm = None if follows_norm else LayerNorm(config, compute)
        self.cross_attention = CrossAttention(config, compute) if config.has_cross_attention else None
        self.cross_attention_norm = LayerNorm(config, compute) if config.has_cross_attention else None
        self.feed_forward = FeedForward(config, compute)
        self.feed_forward_norm = LayerNorm(config, compute)
        self.convolution = Convolution(config, compute) if config.convolution_size and index == 0 else None
        self.compute = compute

    def __call__(self, x: Hidden, inputs: LayerInputs) -> Hidden:
        output = self.sublayers(x, inputs)
        return output if self.convolution is None else self.convolution(x, output, inputs)

    def sublayers(self, x: Hidden, inputs: LayerInputs) -> Hidden:
        with jax.named_scope("attention"):
            y = self.pre_norm(x, self.attention_norm)
            y = self.attention(y, inputs)
            x = self.residual(gather(x, inputs.at), y, self.attention_norm)
        if self.cross_attention is not None:
            with jax.named_scope("cross_attention"):
                y = self.pre_norm(x, self.cross_attention_norm)
                y = self.cross_attention(y, inputs)
                x = self.residual(x, y, self.cross_attention_norm)
        with jax.named_scope("feed_forward"):
            y = self.pre_norm(x, self.feed_forward_norm)
            y = self.feed_forward(y, inputs.rng, inputs.at)
            return self.residual(x, y, self.feed_forward_norm)

    def pre_norm(self, x: Hidden, norm: LayerNorm | None) -> Hidden:
        return norm(x) if norm and self.is_pre_norm else x

    def residual(self, x: Hidden, y: Hidden, norm: LayerNorm | None) -> Hidden:
        """Adds a sublayer's output `y` to its input. A post-norm model normalises the sum."""
        x = x.astype(jnp.float32) + self.compute.constrain(y, "rows", None, None)
        return norm(x) if norm and not self.is_pre_norm else x


class Encoder(nnx.Module):
    """A stack of layers. Every model has the same one, so weights pass between them.

    Under a causal mask it is GPT-2 (Radford et al. 2019), and with cross attention as well it is the decoder
    of Vaswani et al. (2017).
    """

    def __init__(
        self,
        config: ModelConfig,
        compute: ComputeConfig,
        *,
        has_embeddings: bool = True,
        global_tokens: GlobalTokens = None,
    ) -> None:
        narrow, wide = {"embed": config.embedding_width}, {"out": config.hidden_size}
        self.embeddings = Embeddings(config, compute) if has_embeddings else None
        self.projection = Dense(narrow, wide, config, compute) if config.embedding_size else None
        self.positions = SCHEMES[config.positions](config)
        self.layers = nnx.List(
            [Layer(config, compute, n, global_tokens) for n in range(config.distinct_layers)]
        )
        self.final_norm = LayerNorm(config, compute) if config.norm == "pre" else None
        self.config, self.compute = config, compute

    def __call__(
        self,
        tokens: Tokens,
        rng: DropoutKeys = NO_DROPOUT,
        embeddings: Embed | None = None,
        at: Indices | None = None,
        memory: Memory | None = None,
        caches: list[LayerCache] | None = None,
    ) -> Hidden:
        """The state of every token, or only of those `at` these indices, which spares most of the last layer.

        `embeddings` are for a stack that borrows a table, as ELECTRA's generator and a decoder do.
        """
        x = self.embed(tokens, rng.at(0), embeddings)
        inputs = LayerInputs(tokens, self.positions, rng.at(1), memory, at)
        if caches is None:
            x = run_layers(self.in_order(), x, inputs, self.config, self.compute)
        else:  # A layer updates its cache in place, which a scan would not carry.
            for layer, cache in zip(self.in_order(), caches, strict=True):
                x = layer(x, inputs._replace(cache=cache))
        return x if self.final_norm is None else self.final_norm(x)

    def trace(self, tokens: Tokens) -> tuple[list[Hidden], list[Weights]]:
        """The embeddings and each layer's output, and each layer's attention weights."""
        hidden, weights, inputs = [self.embed(tokens)], [], LayerInputs(tokens, self.positions)
        for layer in self.in_order():
            weights.append(layer.attention.weights(layer.pre_norm(hidden[-1], layer.attention_norm), inputs))
            hidden.append(layer(hidden[-1], inputs))
        if self.final_norm is not None:
            hidden[-1] = self.final_norm(hidden[-1])
        return hidden, weights

    def embed(self, tokens: Tokens, rng: DropoutKeys = NO_DROPOUT, embeddings: Embed | None = None) -> Hidden:
        embeddings = embeddings or self.embeddings
        assert embeddings is not None
        with jax.named_scope("embeddings"):
            x = embeddings(tokens, rng)
            return x if self.projection is None else self.projection(x).astype(x.dtype)

    def in_order(self) -> list[Layer]:
        """ALBERT applies its one layer again and again."""
        return list(self.layers) * (self.config.num_layers // len(self.layers))


class EncoderAlone(nnx.Module):
    """A model with no head, whose weights have the same names as in any other model."""

    def __init__(
        self, config: ModelConfig, compute: ComputeConfig, global_tokens: GlobalTokens = None
    ) -> None:
        self.encoder = Encoder(config, compute, global_tokens=global_tokens)
