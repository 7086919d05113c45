"""The head of an embedding model (Reimers and Gurevych 2019): pooling, dense layers and normalisation."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from bert_jax.arrays.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.config.embedder import EmbedderConfig, PoolingMode
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.dropout import NO_DROPOUT, DropoutKeys
from bert_jax.model.encoder import Encoder
from bert_jax.model.layers import Dense, Hidden, gelu
from bert_jax.model.task_head import segment_masks

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "identity": lambda x: x,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "gelu": gelu,
    "sigmoid": jax.nn.sigmoid,
}

Vectors = Float[Array, "batch slots width"]
PromptLengths = int | Int[Array, "batch slots"]  # In tokens, with [CLS]; 0 for a text with no prompt.


class EmbeddingHead(nnx.Module):
    def __init__(self, config: ModelConfig, embedder: EmbedderConfig, compute: ComputeConfig) -> None:
        exact = dataclasses.replace(compute, dtype=jnp.float32)
        layers = [
            Dense({"in": inputs}, {"out": x.outputs}, config.model_copy(update={"bias": x.bias}), exact)
            for inputs, x in zip(embedder.widths(config.hidden_size), embedder.dense, strict=False)
        ]
        self.dense, self.settings = nnx.List(layers), embedder

    def __call__(self, hidden: Hidden, tokens: Tokens, prompt_lengths: PromptLengths) -> Vectors:
        settings, hidden = self.settings, hidden.astype(jnp.float32)
        first = 0 if settings.pool_prompt else prompt_lengths
        x = jnp.concatenate([_pool(hidden, tokens, mode, first) for mode in settings.pooling], axis=-1)
        for dense, layer in zip(self.dense, settings.dense, strict=True):
            x = ACTIVATIONS[layer.activation](dense(x))
        if settings.normalize:
            x = normalize(x)
        return x[..., : settings.dimensions]


class EmbeddingModel(nnx.Module):
    def __init__(self, config: ModelConfig, embedder: EmbedderConfig, compute: ComputeConfig) -> None:
        self.encoder = Encoder(config, compute)
        self.embedder = EmbeddingHead(config, embedder, compute)

    def __call__(
        self, tokens: Tokens, rng: DropoutKeys = NO_DROPOUT, prompt_lengths: PromptLengths = 0
    ) -> Vectors:
        """A vector for each packed segment."""
        return self.embedder(self.encoder(tokens, rng), tokens, prompt_lengths)


def normalize(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.maximum(jnp.square(x).sum(-1, keepdims=True), 1e-24))


def _pool(hidden: Hidden, tokens: Tokens, mode: PoolingMode, first: PromptLengths) -> Vectors:
    """Over each segment's tokens from position `first` on. An empty slot gets zeros."""
    positions, start = tokens.positions[:, None, :], jnp.asarray(first)[..., None]
    chosen = segment_masks(tokens) & (positions >= start)
    count = chosen.sum(-1, keepdims=True)
    if mode == "max":
        slots = jnp.where(chosen.any(1), tokens.segment_ids - 1, -1)  # segment_max drops a negative one.
        largest = jax.vmap(lambda x, slot: jax.ops.segment_max(x, slot, chosen.shape[1]))(hidden, slots)
        return jnp.where(count > 0, largest, 0)
    weights = {
        "cls": chosen & (positions == start),
        "lasttoken": chosen & (positions == start + count - 1),
        "weightedmean": chosen * (positions + 1),
    }.get(mode, chosen)
    total = jnp.maximum(weights.sum(-1, keepdims=True), 1)
    shares = weights / (jnp.sqrt(total) if mode == "mean_sqrt_len_tokens" else total)
    return jnp.einsum("bns,bse->bne", shares, hidden, precision="highest")
