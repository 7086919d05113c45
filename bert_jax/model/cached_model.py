"""Runs a language model one token at a time, on keys and values that are kept from the steps before.

Every beam of a row writes to the row's one cache, and a mask says which entries are its ancestors'. So beams
share the prompt and the source, and a step copies nothing when they are reordered.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bert_jax.arrays.batch import Tokens
from bert_jax.model.attention.cache import Entries, LayerCache, Step
from bert_jax.model.attention.multi_head import Memory
from bert_jax.model.dropout import NO_DROPOUT
from bert_jax.model.language_model import LanguageModel


class Cache(NamedTuple):
    layers: list[Entries | None]
    visible: Bool[Array, "batch beams entries"]

    def reordered(self, parents: Int[Array, "batch beams"]) -> "Cache":
        return self._replace(visible=jnp.take_along_axis(self.visible, parents[..., None], axis=1))


class CachedModel:
    def __init__(self, model: LanguageModel, tokens: Tokens, beams: int, steps: int) -> None:
        """`tokens` has one text in each row, padded on the left.

        It is an encoder's source, or else a prompt without its last token, which the first step takes.
        """
        self._model, self._beams, self._memory = model, beams, None
        config, is_prompt = model.encoder.config.decoder, tokens.segment_ids > 0
        caches = [LayerCache() for _ in range(config.num_layers)]
        if model.decoder is None:
            model.decode(tokens, None, NO_DROPOUT, caches)
        else:  # The decoder has no prompt. Its cross attention projects the source once, for all steps.
            self._memory, is_prompt = Memory(model.encoder(tokens), tokens.segment_ids), is_prompt[:, :0]
            empty = jnp.zeros((len(is_prompt), config.num_heads, 0, config.head_size), model.compute.dtype)
            for layer, cache in zip(model.decoder.layers, caches, strict=True):
                assert layer.cross_attention is not None
                cache.past = Entries(empty, empty)
                cache.source = Entries.of(*layer.cross_attention.key_and_value(self._memory.hidden))
        past, self._sources = [cache.past for cache in caches], [cache.source for cache in caches]
        self._first_position, self._prompt = is_prompt.sum(1, keepdims=True), is_prompt.shape[1]
        # The step at which each entry is written. The prompt's are negative.
        self._times = np.concatenate([np.arange(-self._prompt, 0), np.arange(steps).repeat(beams)])
        room = (0, steps * beams)
        self.first_cache = Cache(
            jax.tree.map(lambda x: jnp.pad(x, ((0, 0), (0, 0), room, (0, 0))), past),
            jnp.pad(is_prompt, ((0, 0), room))[:, None].repeat(beams, axis=1),
        )

    def __call__(
        self, ids: Int[Array, "batch beams"], step: jax.Array, cache: Cache
    ) -> tuple[Float[Array, "batch beams vocab"], Cache]:
        """The logits of what follows `ids`."""
        zeros, first = jnp.zeros_like(ids), self._prompt + step * self._beams
        tokens = Tokens(ids, zeros, zeros + 1, zeros + self._first_position + step)
        visible = cache.visible | (jnp.arange(len(self._times)) == first + jnp.arange(self._beams)[:, None])
        now = Step(first, (self._times - step)[None], visible)
        caches = [LayerCache(*entries, now) for entries in zip(cache.layers, self._sources, strict=True)]
        features = self._model.decode(tokens, self._memory, NO_DROPOUT, caches)
        return self._model.logits(features), Cache([layer.past for layer in caches], visible)
