"""Multi-head self-attention within each packed segment."""

from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from bert_jax.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.model.bands import Bands
from bert_jax.model.dropout import Noise, dropout
from bert_jax.model.execution import Execution
from bert_jax.model.kernels.fused import fused_attend
from bert_jax.model.layers import Dense
from bert_jax.model.positions import Heads, alibi_slopes, rotate

Weights = Float[Array, "blocks heads queries keys"]


class SelfAttention(nnx.Module):
    def __init__(self, config: ModelConfig, execution: Execution, *, local: bool) -> None:
        embed, heads = {"embed": config.hidden_size}, {"heads": config.hidden_size}
        self.qkv = Dense(embed, {"stack": 3} | heads, config, execution)
        self.output = Dense(heads, embed, config, execution)
        self.config = config
        self.reach = config.local_window // 2 if local and config.local_window else None
        self.rope_theta = config.theta(local=local) if config.positions == "rope" else None
        self.alibi = config.positions == "alibi"
        self.execution = execution

    def __call__(
        self, x: Float[Array, "batch seq embed"], tokens: Tokens, noise: Noise
    ) -> Float[Array, "batch seq embed"]:
        fused = self.execution.fuses_attention(self.config, x.shape[1])
        attention = fused_attend if fused else partial(attend, alibi=self.alibi)
        rate = self.config.attention_dropout
        context = attention(
            *self._project(x, tokens), tokens.segment_ids, self.reach, rate, noise, self.execution
        )
        return self.output(context.reshape(x.shape))

    def weights(self, x: Float[Array, "batch seq embed"], tokens: Tokens) -> Weights:
        query, key, _ = self._project(x, tokens)
        whole_row = Bands(x.shape[1], self.reach)
        return attention_weights(query, key, tokens.segment_ids, whole_row, self.execution, self.alibi)

    def _project(self, x: Float[Array, "batch seq embed"], tokens: Tokens) -> tuple[Heads, Heads, Heads]:
        query, key, value = (
            self.execution.constrain(part, "rows", None, "heads").reshape(
                *x.shape[:2], -1, self.config.head_size
            )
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
    alibi: bool = False,
) -> Heads:
    """Each block of queries meets its own band of keys: under a local window, a cost linear in the length."""
    bands = Bands.choose(query.shape[1], reach)
    weights = attention_weights(query, key, segment_ids, bands, execution, alibi)
    by_row = weights.reshape(len(query), -1, *weights.shape[1:])
    weights = dropout(by_row, dropout_rate, noise, bands.places(query.shape[2])).reshape(weights.shape)
    return bands.joined(execution.einsum("bhqk,bkhd->bqhd", weights, bands.keys(value)))


def attention_weights(
    query: Heads,
    key: Heads,
    segment_ids: Int[Array, "batch seq"],
    bands: Bands,
    execution: Execution,
    alibi: bool,
) -> Weights:
    """softmax(QK^T / sqrt(d)), over the keys of the same segment that are within reach."""
    # Padding attends to padding, so no softmax is over nothing.
    visible = bands.queries(segment_ids)[:, None, :, None] == bands.keys(segment_ids)[:, None, None, :]
    if bands.reach is not None:
        visible &= bands.distances() <= bands.reach
    query = bands.queries(query * query.shape[-1] ** -0.5)
    scores = execution.einsum("bqhd,bkhd->bhqk", query, bands.keys(key), wide=True)
    if alibi:
        scores -= alibi_slopes(key.shape[2])[:, None, None] * bands.distances()
    return jax.nn.softmax(jnp.where(visible, scores, -1e30))
