"""How well a model predicts whole masked words, in a unit that compares across tokenizers.

Every model has the same words hidden. A word's loss is the sum over its pieces from left to right, each with
the earlier ones shown, or a model that shatters words would have to guess every piece blind. One piece that
is drawn at random stands for that sum, so a single pass is enough. The total is divided by the characters.
"""

import random
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import logsumexp

from bert_jax.config import SpeedConfig
from bert_jax.data.labelled.examples import Chunk, text_capacity
from bert_jax.inference.loaded import LoadedModel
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
    chunks, first, loss, characters = [], len(tokenizer.input_start), 0.0, 0
    for text, (ids, spans) in zip(passages, tokenizer.encode_spans(passages), strict=True):
        chunk = Chunk.of(tokenizer, ids[:capacity])
        chunk.label = []  # For each scored piece: its place, its id, and how many pieces it stands for.
        for start, stop in _words(text):
            is_hidden, draw = generator.random() < _MASKED_SHARE, generator.random()
            pieces = [n for n, (a, b) in enumerate(spans[:capacity]) if is_hidden and a < stop and b > start]
            if not pieces:
                continue
            hidden = pieces[int(draw * len(pieces)) :]
            chunk.ids[first + np.array(hidden)] = tokenizer.mask_id
            characters += len(text[spans[pieces[0]][0] : spans[pieces[-1]][1]].strip())
            if ids[at := hidden[0]] == tokenizer.unk_id:
                loss += len(pieces) * _UNKNOWN_NATS * (spans[at][1] - spans[at][0])
            else:
                chunk.label.append((first + at, ids[at], len(pieces)))
        chunks += [chunk] * bool(chunk.label)
    if chunks:
        outputs = zip(chunks, model.backend.mask_features(speed)(chunks), strict=True)
        features = np.stack([x[place] for chunk, x in outputs for place, _, _ in chunk.label])
        _, labels, weights = np.array([entry for chunk in chunks for entry in chunk.label]).T
        loss += float(weights @ _losses(model, features, labels))
    return loss / characters if characters else None


def _words(text: str) -> list[Span]:
    """In a script without spaces, each character counts as one."""
    bounds = [at for at in range(len(text) + 1) if not splits_word(text, at)]
    return [(start, stop) for start, stop in pairwise(bounds) if text[start].isalpha()]


def _losses(model: LoadedModel, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A few rows at a time, since a multilingual model has a quarter of a million logits for each."""
    table, bias = model.output_layer
    parts = np.array_split(features, -(-len(features) // 128))
    normalizers = np.concatenate([logsumexp(part @ table.T + bias, axis=1) for part in parts])
    return normalizers - (features * table[labels]).sum(axis=1) - bias[labels]
