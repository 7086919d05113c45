"""How well a model predicts whole masked words, in a unit that compares across tokenizers.

Every model has the same words hidden, with all their pieces at once. The loss of those pieces is summed, and
divided by the characters that they spell. A model that shatters words has to guess each piece apart from the
others, so the figure also favours a vocabulary that suits the text.
"""

import random
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import log_softmax

from bert_jax.config import SpeedConfig
from bert_jax.data.labelled.examples import Chunk, text_capacity
from bert_jax.inference.loaded import LoadedModel
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.words import Span, splits_word

_MASKED_SHARE = 0.15
_UNKNOWN_NATS = 3.5  # For each character behind an unknown token: about a blind guess among an alphabet.
_LONGEST = 512


def loss_per_character(model: LoadedModel, passages: Sequence[str], speed: SpeedConfig) -> float | None:
    """None if the model has no MLM head, or the passages have no word. Passages should be short."""
    if "mlm" not in model.heads:
        return None
    tokenizer, generator = model.tokenizer, random.Random(0)
    capacity = text_capacity(tokenizer, min(model.config.length_limit, _LONGEST), 1)
    chunks, loss, characters = [], 0.0, 0
    for text, (ids, spans) in zip(passages, tokenizer.encode_spans(passages), strict=True):
        hidden = np.zeros(len(text) + 1, bool)
        for start, stop in _words(text):
            hidden[start:stop] = generator.random() < _MASKED_SHARE
        chunk, known, unknown = _masked(tokenizer, text, ids[:capacity], spans[:capacity], hidden)
        chunks.append(chunk)
        loss, characters = loss + _UNKNOWN_NATS * unknown, characters + known + unknown
    table, bias = model.output_layer
    for chunk, features in zip(chunks, model.backend.mask_features(speed)(chunks), strict=True):
        log_probabilities = log_softmax(features[chunk.alignment] @ table.T + bias, axis=1)
        loss -= float(log_probabilities[np.arange(len(chunk.label)), chunk.label].sum())
    return loss / characters if characters else None


def _words(text: str) -> list[Span]:
    """In a script without spaces, each character counts as one."""
    bounds = [at for at in range(len(text) + 1) if not splits_word(text, at)]
    return [(start, stop) for start, stop in pairwise(bounds) if text[start].isalpha()]


def _masked(
    tokenizer: Tokenizer, text: str, ids: list[int], spans: list[Span], hidden: np.ndarray
) -> tuple[Chunk, int, int]:
    """Masks each token that touches a hidden character. Also counts the known and unknown characters."""
    places = [n for n, (start, stop) in enumerate(spans) if hidden[start:stop].any()]
    scored = [n for n in places if ids[n] != tokenizer.unk_id]
    chunk, first = Chunk.of(tokenizer, ids), len(tokenizer.input_start)
    chunk.ids[np.array(places, int) + first] = tokenizer.mask_id
    chunk.alignment, chunk.label = np.array(scored, int) + first, np.array([ids[n] for n in scored], int)

    def spelled(tokens: list[int]) -> int:
        return len({at for n in tokens for at in range(*spans[n]) if not text[at].isspace()})

    return chunk, spelled(scored), spelled(places) - spelled(scored)
