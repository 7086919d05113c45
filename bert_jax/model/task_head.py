"""The head that fine-tuning puts on an encoder."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from bert_jax.arrays.batch import Tokens, segment_slots
from bert_jax.config import Head, ModelConfig
from bert_jax.config.task import HeadKind, Pooling
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.dropout import NO_DROPOUT, DropoutKeys, dropout
from bert_jax.model.encoder import Encoder, FeedForward
from bert_jax.model.layers import Dense, Hidden, LayerNorm, gelu

_NOT_AN_ANSWER = -1e6


class TaskHead(nnx.Module):
    def __init__(
        self, config: ModelConfig, head: Head, kind: HeadKind, outputs: int, compute: ComputeConfig
    ) -> None:
        embed, has_dense = {"embed": config.hidden_size}, head.activation not in ("none", "feed_forward")
        biased = config.model_copy(update={"bias": True})
        for_dense = biased if head.activation == "biased_gelu" else config
        self.dense = Dense(embed, {"out": config.hidden_size}, for_dense, compute) if has_dense else None
        # BigBird answers questions with one more feed-forward sublayer.
        self.feed_forward = FeedForward(config, compute) if head.activation == "feed_forward" else None
        self.norm = LayerNorm(config, compute) if head.activation in ("gelu_norm", "feed_forward") else None
        self.tanh = config.block_size is not None and config.feed_forward.endswith("tanh")
        exact = dataclasses.replace(compute, dtype=jnp.float32)
        self.output = Dense(embed, {"classes": outputs}, biased, exact)
        self.dropout = 0.0 if kind == "span" else config.dropout  # As in BERT's code.
        self.settings, self.kind = head, kind

    @property
    def pooling(self) -> Pooling | None:
        return self.settings.pooling if self.kind == "sequence" else None

    def __call__(self, x: Float[Array, "batch slots embed"], rng: DropoutKeys) -> jax.Array:
        return (
            self.output(dropout(self.features(x), self.dropout, rng)) * self.settings.spread
            + self.settings.mean
        )

    def features(self, x: Float[Array, "batch slots embed"]) -> jax.Array:
        if self.dense is not None:
            plain = {"tanh": jnp.tanh, "relu": jax.nn.relu}
            x = plain.get(self.settings.activation, partial(gelu, tanh=self.tanh))(self.dense(x))
        if self.feed_forward is not None:
            x += self.feed_forward(x)
        return x if self.norm is None else self.norm(x)


class FineTunedModel(nnx.Module):
    def __init__(self, encoder: Encoder, head: TaskHead) -> None:
        self.encoder, self.head = encoder, head

    def __call__(self, tokens: Tokens, rng: DropoutKeys = NO_DROPOUT) -> Float[Array, "batch slots outputs"]:
        """Outputs for each token, or for each packed segment."""
        outputs = self.head(self._encoded(tokens, rng), rng.at(2))
        if self.head.pooling == "late":
            return mean_pool(outputs, tokens)
        if self.head.feed_forward is None:
            return outputs
        is_question = (tokens.type_ids == 0) & (tokens.positions > 0)
        return outputs + _NOT_AN_ANSWER * is_question[..., None]

    def vectors(self, tokens: Tokens) -> Float[Array, "batch slots embed"]:
        """What the output layer takes for each packed segment."""
        x = self.head.features(self._encoded(tokens, NO_DROPOUT)).astype(jnp.float32)
        return mean_pool(x, tokens) if self.head.pooling == "late" else x

    def _encoded(self, tokens: Tokens, rng: DropoutKeys) -> jax.Array:
        if self.head.pooling == "cls":
            return self.encoder(tokens, rng, at=segment_masks(tokens).argmax(-1)).astype(jnp.float32)
        x = self.encoder(tokens, rng)
        return mean_pool(x, tokens) if self.head.pooling == "mean" else x


def segment_masks(tokens: Tokens) -> Bool[Array, "batch slots seq"]:
    """Which tokens belong to each of a row's segments."""
    slots = jnp.arange(segment_slots(tokens.ids.shape[1]))
    return tokens.segment_ids[:, None, :] == slots[:, None] + 1


def mean_pool(hidden: Hidden, tokens: Tokens) -> Float[Array, "batch slots embed"]:
    chosen = segment_masks(tokens)
    shares = chosen / jnp.maximum(chosen.sum(-1, keepdims=True), 1)
    return jnp.einsum("bns,bse->bne", shares, hidden.astype(jnp.float32), precision="highest")
