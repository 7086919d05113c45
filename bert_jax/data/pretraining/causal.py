"""Rows for a causal language model, in which each token is labelled with the next."""

import itertools
import random
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bert_jax.arrays.batch import CausalBatch
from bert_jax.data.framing import Framing
from bert_jax.data.pretraining.rows import Rows
from bert_jax.data.pretraining.spans import TokenizedText


def pack_causal(
    text: TokenizedText, seq_len: int, framing: Framing, seed: int, rows: int | None = None
) -> Rows:
    """Exactly `rows` full rows, with some text again if it falls short; or, by default, all the text once.

    The end token is predicted only where a document ends. Without a start token, a document's first token
    is not predicted.
    """
    segments = _segments(text, seq_len, framing, seed, repeat=rows is not None)
    parts, size = [], 0
    for segment in segments:
        parts.append(segment)
        if (size := size + len(segment) - 1) == (rows or -1) * seq_len:
            break
    rows = rows or -(-size // seq_len)
    lengths = np.array([len(part) - 1 for part in parts], int)
    positions = np.arange(size) - np.repeat(np.cumsum(lengths) - lengths, lengths)

    def in_rows(values: NDArray, dtype: DTypeLike) -> NDArray:
        return np.pad(values, (0, rows * seq_len - size)).astype(dtype).reshape(rows, seq_len)

    ids, labels = (np.concatenate([[], *(x[cut] for x in parts)]) for cut in (slice(-1), slice(1, None)))
    is_text = in_rows(np.ones(size), bool)
    return Rows.of(
        ids=in_rows(ids, text.tokens.dtype),
        type_ids=np.zeros((rows, seq_len), np.uint8),
        segment_ids=np.cumsum(in_rows(positions == 0, bool), axis=1, dtype=np.uint16) * is_text,
        positions=in_rows(positions, np.uint16),
        labels=in_rows(labels, text.tokens.dtype),
    )


def _segments(
    text: TokenizedText, seq_len: int, framing: Framing, seed: int, *, repeat: bool
) -> Iterator[NDArray]:
    """Yields each segment's ids, followed by its last label. No segment crosses the end of a row."""
    draw, column = random.Random(seed).random, 0
    spans = sorted(text.spans, key=lambda _: draw())
    start, end = np.array(framing.start, int), np.array([framing.end])
    for first, stop, _ in itertools.cycle(spans) if repeat else spans:
        # A lone token has nothing else to predict, and a text of those alone would never fill a row.
        is_ended = stop in text.document_stops or stop - first == 1
        ids = np.concatenate([text.tokens[first:stop], end[:is_ended]])
        while len(start) + len(ids) > 1:
            taken = seq_len - column + 1 - len(start)
            yield (segment := np.concatenate([start, ids[:taken]]))
            column = (column + len(segment) - 1) % seq_len
            ids = ids[taken - 1 + len(start) :]


def causal_batch(rows: Rows) -> CausalBatch:
    tokens = rows.tokens()
    return CausalBatch(tokens, rows["labels"].astype(np.int32), (tokens.segment_ids > 0).astype(np.float32))
