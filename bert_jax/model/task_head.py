"""The head that fine-tuning puts on an encoder."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from bert_jax.batch import Tokens, segment_slots
from bert_jax.config import Head, ModelConfig
from bert_jax.config.task import Pooling
from bert_jax.model.dropout import NO_NOISE, Noise, dropout
from bert_jax.model.encoder import Encoder, Hidden
from bert_jax.model.execution import Execution
from bert_jax.model.layers import Dense, LayerNorm, gelu

_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "gelu": gelu,
    "gelu_norm": gelu,
}


class TaskHead(nnx.Module):
    def __init__(self, config: ModelConfig, head: Head, execution: Execution) -> None:
        embed, has_dense = {"embed": config.hidden_size}, head.activation != "none"
        self.dense = Dense(embed, {"out": config.hidden_size}, config, execution) if has_dense else None
        self.norm = LayerNorm(config, execution) if head.activation == "gelu_norm" else None
        exact = dataclasses.replace(execution, dtype=jnp.float32)
        self.output = Dense(embed, {"classes": head.outputs}, config.model_copy(update={"bias": True}), exact)
        self.dropout = 0.0 if head.task == "qa" else config.dropout
        self.settings = head

    def __call__(self, hidden: Hidden, tokens: Tokens, noise: Noise) -> jax.Array:
        head = self.settings
        x = hidden if head.per_token else pool(hidden, tokens, head.pooling)
        if self.dense is not None:
            x = _ACTIVATIONS[head.activation](self.dense(x))
        if self.norm is not None:
            x = self.norm(x)
        return self.output(dropout(x, self.dropout, noise)) * head.spread + head.mean


class FineTunedModel(nnx.Module):
    def __init__(self, config: ModelConfig, head: Head, execution: Execution) -> None:
        self.encoder = Encoder(config, execution)
        self.head = TaskHead(config, head, execution)

    def __call__(self, tokens: Tokens, noise: Noise = NO_NOISE) -> Float[Array, "batch slots outputs"]:
        """Outputs for each token, or for each packed segment."""
        return self.head(self.encoder(tokens, noise), tokens, noise.at(2))


def members(tokens: Tokens) -> Bool[Array, "batch slots seq"]:
    """Which tokens belong to each of a row's segments."""
    slots = jnp.arange(segment_slots(tokens.ids.shape[1]))
    return tokens.segment_ids[:, None, :] == slots[:, None] + 1


def pool(hidden: Hidden, tokens: Tokens, pooling: Pooling) -> Float[Array, "batch slots embed"]:
    """One vector for each segment: its [CLS], or the mean of its tokens."""
    chosen = members(tokens)
    if pooling == "cls":
        chosen &= tokens.positions[:, None, :] == 0
    shares = chosen / jnp.maximum(chosen.sum(-1, keepdims=True), 1)
    return jnp.einsum("bns,bse->bne", shares, hidden.astype(jnp.float32), precision="highest")
