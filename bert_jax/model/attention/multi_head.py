"""Multi-head attention within each packed segment."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int

from bert_jax.arrays.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.config.task import MOST_QUESTION_TOKENS
from bert_jax.model.attention import attend
from bert_jax.model.attention.cache import LayerCache
from bert_jax.model.attention.disentangled import OffsetVectors
from bert_jax.model.attention.grouped import GroupedProjections
from bert_jax.model.attention.options import Blocks, Global, Mask, Options
from bert_jax.model.attention.plain import Weights, attention_weights
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.dropout import NO_DROPOUT, DropoutKeys, Site, dropout, token_dropout
from bert_jax.model.layers import Dense, Hidden, Indices, gather
from bert_jax.model.positions import Disentangled, Heads, Positions

GlobalTokens = Literal["first", "question"] | None  # Which tokens a task's head needs to be global.


class Memory(NamedTuple):
    """What an encoder gives its decoder."""

    hidden: Hidden
    segments: Int[Array, "batch seq"]


class LayerInputs(NamedTuple):
    """What a layer reads beside the hidden states."""

    tokens: Tokens
    positions: Positions
    rng: DropoutKeys = NO_DROPOUT
    memory: Memory | None = None
    at: Indices | None = None  # If given, the layer computes its output only at these tokens.
    cache: LayerCache | None = None


class SelfAttention(nnx.Module):
    def __init__(self, config: ModelConfig, compute: ComputeConfig, local: bool) -> None:
        embed, heads = {"embed": config.hidden_size}, {"heads": config.attention_width}
        self.qkv: Dense | GroupedProjections = (
            GroupedProjections(config, compute)
            if config.key_value_heads
            else Dense(embed, {"stack": 3} | heads, config, compute)
        )
        self.output = Dense(heads, embed, config, compute)
        self.config, self.compute, self.local = config, compute, local

    def __call__(self, x: Hidden, inputs: LayerInputs) -> Hidden:
        config, rng, at = self.config, inputs.rng, inputs.at
        options = self.options(x, inputs)
        mask = options.mask
        # Any other mask, and a bias, depend on each query's index in its row, and so need all the queries.
        is_plain = at is not None and not (mask.features or options.bias or options.offset_vectors)
        if is_plain and "gathered" in self.compute.attention_backend(config, x.shape[1]).supports:
            mask, at = Mask(gather(mask.segments, at), mask.segments, gathered=at), None
        query, key, value = self.project(self.qkv, x, inputs, mask.gathered)
        attention = attend if inputs.cache is None else inputs.cache.attend
        context = attention(query, key, value, options._replace(mask=mask))
        y = self.output(gather(jax.lax.collapse(context, 2), at))
        return token_dropout(y, config.dropout, rng.at(Site.ATTENTION_OUTPUT), inputs.at)

    def weights(self, x: Hidden, inputs: LayerInputs) -> Weights:
        query, key, _ = self.project(self.qkv, x, inputs)
        options = self.options(x, inputs)
        assert options.mask.sparse is None
        return attention_weights(query, key, options)

    @property
    def scale(self) -> float:
        return self.config.head_size**-0.5

    def options(self, x: Hidden, inputs: LayerInputs) -> Options:
        rate, rng = self.config.attention_dropout, inputs.rng.at(Site.ATTENTION_WEIGHTS)
        return Options(self.mask(x, inputs), self.compute, inputs.positions.score_bias, rate, rng)

    def mask(self, x: Hidden, inputs: LayerInputs) -> Mask:
        radius = self.config.window_radius if self.local else None
        return Mask(inputs.tokens.segment_ids, radius=radius, causal=self.config.causal)

    def project(
        self, qkv: Dense | GroupedProjections, x: Hidden, inputs: LayerInputs, queries: Indices | None = None
    ) -> tuple[Heads, Heads, Heads]:
        """The scaled query, the key and the value. With `queries`, only those tokens get a query."""
        size, rotate, positions = self.config.head_size, inputs.positions.rotate, inputs.tokens.positions
        query, key, value = (_in_heads(y, size, self.compute) for y in qkv.each(gather(x, queries), x, x))
        query = rotate(query, gather(positions, queries), local=self.local)
        return query * self.scale, rotate(key, positions, local=self.local), value


class CrossAttention(nnx.Module):
    """From each segment of the target to the segment of the source that has the same id."""

    def __init__(self, config: ModelConfig, compute: ComputeConfig) -> None:
        embed, heads = {"embed": config.hidden_size}, {"heads": config.attention_width}
        self.query = Dense(embed, heads, config, compute)
        self.key_value = Dense(embed, {"stack": 2} | heads, config, compute)
        self.output = Dense(heads, embed, config, compute)
        self.config, self.compute = config, compute

    def __call__(self, x: Hidden, inputs: LayerInputs) -> Hidden:
        config, rng, memory = self.config, inputs.rng, inputs.memory
        assert memory is not None
        query = _in_heads(self.query(x), config.head_size, self.compute) * config.head_size**-0.5
        if inputs.cache and inputs.cache.source:
            context = inputs.cache.source.attend(query, memory.segments[:, None] > 0, self.compute)
        else:
            mask = Mask(inputs.tokens.segment_ids, memory.segments)
            options = Options(mask, self.compute, None, config.attention_dropout, rng.at(Site.CROSS_WEIGHTS))
            context = attend(query, *self.key_and_value(memory.hidden), options)
        return dropout(self.output(jax.lax.collapse(context, 2)), config.dropout, rng.at(Site.CROSS_OUTPUT))

    def key_and_value(self, source: Hidden) -> tuple[Heads, Heads]:
        key, value = (
            _in_heads(y, self.config.head_size, self.compute) for y in self.key_value.each(source, source)
        )
        return key, value


class GlobalTokenAttention(SelfAttention):
    """Longformer's attention under a task's head: the global tokens have a second set of projections."""

    def __init__(
        self, config: ModelConfig, compute: ComputeConfig, local: bool, tokens: GlobalTokens
    ) -> None:
        super().__init__(config, compute, local)
        embed, heads = {"embed": config.hidden_size}, {"heads": config.attention_width}
        self.global_qkv = Dense(embed, {"stack": 3} | heads, config, compute)
        self.global_tokens = tokens

    def mask(self, x: Hidden, inputs: LayerInputs) -> Mask:
        types, positions = inputs.tokens.type_ids, inputs.tokens.positions
        chosen, most = positions == 0, 1
        if self.global_tokens == "question":  # [CLS] and the question, without the two separators after it.
            most = 1 + MOST_QUESTION_TOKENS
            chosen = (types + jnp.roll(types, -2, axis=1) == 0) & (positions < most)
        pattern = Global(chosen, most, self.project(self.global_qkv, x, inputs))
        return super().mask(x, inputs)._replace(sparse=pattern)


class BlockSparseAttention(SelfAttention):
    """BigBird's attention. A short row attends in full."""

    def mask(self, x: Hidden, inputs: LayerInputs) -> Mask:
        config = self.config
        assert config.block_size is not None
        pattern = Blocks(config.block_size, config.random_blocks, config.longest_dense)
        return super().mask(x, inputs)._replace(sparse=pattern if x.shape[1] > config.longest_dense else None)


class DisentangledAttention(SelfAttention):
    """DeBERTa's attention. The projections of the tokens also give each offset a query and a key."""

    @property
    def scale(self) -> float:
        return (3 * self.config.head_size) ** -0.5  # A score is the sum of three products.

    def options(self, x: Hidden, inputs: LayerInputs) -> Options:
        assert isinstance(inputs.positions, Disentangled)
        vectors, of_offset = inputs.positions.vectors(x.shape[1])
        projected = self.qkv.each(*[vectors[None]] * 3)[:2]
        # Their gradients add up over the blocks of queries, and so are float32.
        query, key = (y.reshape(len(vectors), self.config.num_heads, -1).astype("float32") for y in projected)
        offset_vectors = OffsetVectors(query[of_offset] * self.scale, key[of_offset])
        return super().options(x, inputs)._replace(offset_vectors=offset_vectors)


def self_attention(
    config: ModelConfig, compute: ComputeConfig, local: bool, global_tokens: GlobalTokens
) -> SelfAttention:
    if config.global_tokens and global_tokens:
        return GlobalTokenAttention(config, compute, local, global_tokens)
    if config.is_disentangled:
        return DisentangledAttention(config, compute, local)
    return (BlockSparseAttention if config.block_size else SelfAttention)(config, compute, local)


def _in_heads(x: jax.Array, size: int, compute: ComputeConfig) -> Heads:
    return compute.constrain(x, "rows", None, "heads").reshape(*x.shape[:2], -1, size)
