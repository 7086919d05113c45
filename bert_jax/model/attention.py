"""Multi-head self-attention within each packed segment."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from bert_jax.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.model.dropout import Noise, dropout
from bert_jax.model.execution import Execution
from bert_jax.model.kernels.fused import fused_attend
from bert_jax.model.layers import Dense

Heads = Float[Array, "batch seq heads head_size"]
Weights = Float[Array, "batch heads queries keys"]


class SelfAttention(nnx.Module):
    def __init__(self, config: ModelConfig, execution: Execution, *, local: bool) -> None:
        embed, heads = {"embed": config.hidden_size}, {"heads": config.hidden_size}
        self.qkv = Dense(embed, {"stack": 3} | heads, config, execution)
        self.output = Dense(heads, embed, config, execution)
        self.head_size = config.head_size
        self.reach = config.local_window // 2 if local and config.local_window else None
        self.rope_theta = config.theta(local=local) if config.positions == "rope" else None
        self.dropout = config.attention_dropout
        self.execution = execution

    def __call__(
        self, x: Float[Array, "batch seq embed"], tokens: Tokens, noise: Noise
    ) -> Float[Array, "batch seq embed"]:
        query, key, value = self._project(x, tokens)
        attention = fused_attend if self.execution.fuses_attention(x.shape[1]) else attend
        context = attention(
            query, key, value, tokens.segment_ids, self.reach, self.dropout, noise, self.execution
        )
        return self.output(context.reshape(x.shape))

    def weights(self, x: Float[Array, "batch seq embed"], tokens: Tokens) -> Weights:
        query, key, _ = self._project(x, tokens)
        return attention_weights(query, key, tokens.segment_ids, self.reach, self.execution)

    def _project(self, x: Float[Array, "batch seq embed"], tokens: Tokens) -> tuple[Heads, Heads, Heads]:
        query, key, value = (
            self.execution.constrain(part, "rows", None, "heads").reshape(*x.shape[:2], -1, self.head_size)
            for part in self.qkv.each(x)
        )
        if self.rope_theta is not None:
            query, key = (rotate(part, tokens.positions, self.rope_theta) for part in (query, key))
        return query, key, value


def attend(
    query: Heads,
    key: Heads,
    value: Heads,
    segment_ids: Int[Array, "batch seq"],
    reach: int | None,
    dropout_rate: float,
    noise: Noise,
    execution: Execution,
) -> Heads:
    weights = attention_weights(query, key, segment_ids, reach, execution)
    return execution.einsum("bhqk,bkhd->bqhd", dropout(weights, dropout_rate, noise), value)


def attention_weights(
    query: Heads, key: Heads, segment_ids: Int[Array, "batch seq"], reach: int | None, execution: Execution
) -> Weights:
    """softmax(QK^T / sqrt(d)), over the keys of the same segment that are at most `reach` places away."""
    # Padding attends to padding, so no softmax is over nothing.
    visible = segment_ids[:, None, :, None] == segment_ids[:, None, None, :]
    if reach is not None:
        places = jnp.arange(segment_ids.shape[1])
        visible &= abs(places[:, None] - places[None, :]) <= reach
    scores = execution.einsum("bqhd,bkhd->bhqk", query * query.shape[-1] ** -0.5, key, wide=True)
    return jax.nn.softmax(jnp.where(visible, scores, -1e30))


def rotate(x: Heads, positions: Int[Array, "batch seq"], theta: float) -> Heads:
    """Rotary positions: turns each pair (x[i], x[i + d/2]) by an angle that grows with the position."""
    half = x.shape[-1] // 2
    angles = positions[:, :, None, None] * (1 / theta ** (jnp.arange(half, dtype=jnp.float32) / half))
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = x[..., :half], x[..., half:]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1).astype(x.dtype)
