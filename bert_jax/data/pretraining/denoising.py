"""Hides spans of packed rows from an encoder, for a decoder to predict, as T5 or BART does.

text              a b c d e
span corruption   a <0> d <1>     ->  <0> b c <1> e
infilling         a [M] d [M]     ->  a b c d e
"""

import numpy as np
from numpy.typing import NDArray

from bert_jax.arrays.batch import Seq2SeqBatch, Tokens
from bert_jax.arrays.hashing import fold, threshold
from bert_jax.config import ObjectiveConfig
from bert_jax.data.framing import Framing
from bert_jax.data.pretraining.rows import Rows
from bert_jax.tokenization import Tokenizer

MEAN_SPAN = 3  # In tokens, as in both papers.
_BEGINS, _ORDER, _ROUNDING = (np.array([n], np.uint32) for n in range(3))


class Denoiser:
    def __init__(
        self, objective: ObjectiveConfig, tokenizer: Tokenizer, framing: Framing, *, scoring: bool = False
    ) -> None:
        """In `scoring`, only the hidden tokens count, since the rest of a target is trivial."""
        self._objective, self._framing, self._scoring = objective, framing, scoring
        self._infills = objective.kind == "infilling"
        self._sentinels = np.array((not self._infills and tokenizer.sentinel_ids) or [tokenizer.mask_id])

    def __call__(self, rows: Rows, keys: NDArray[np.uint32]) -> Seq2SeqBatch:
        """`rows` have segments `[CLS] A [SEP]`. Each row's spans depend only on that row's key."""
        ids, _, segments, positions = rows.tokens()
        is_first = (segments > 0) & (positions == 0)
        is_last = (segments > 0) & (segments != _shifted(segments, -1))
        is_kept = (segments > 0) & (~is_first | bool(self._framing.start))
        hidden = self._choose((segments > 0) & ~is_first & ~is_last, keys[:, None])
        length = self._objective.target_length(ids.shape[1])
        if not self._infills:  # A row of very short texts may need more sentinels than its target holds.
            needed = np.cumsum(self._in_target(hidden, segments, is_first, is_last).sum(-1), axis=1)
            hidden &= needed < length
        opens = hidden & ~_shifted(hidden, 1)
        number = np.cumsum(opens, axis=1)
        number -= np.maximum.accumulate(number * is_first, axis=1) + 1  # Within its segment.
        sentinels = self._sentinels[number % len(self._sentinels)]
        source_ids = np.where(opens, sentinels, ids)
        source = _compacted(is_kept & (opens | ~hidden), ids.shape[1], source_ids, segments)
        if self._infills:
            labels, target, is_hidden = _compacted(is_kept, length, ids, segments, hidden)
        else:
            # Each token gets two slots: one for a sentinel before it, and one for itself.
            slots = (
                np.stack([sentinels, ids], -1),
                segments[..., None].repeat(2, -1),
                hidden[..., None] * [0, 1],
            )
            in_target = self._in_target(hidden, segments, is_first, is_last)
            labels, target, is_hidden = _compacted(in_target.reshape(len(ids), -1), length, *slots)
        inputs = _tokens(_shifted(labels, 1), target)
        inputs.ids[inputs.positions == 0] = self._framing.decoder_start
        weights = (is_hidden if self._scoring else target > 0).astype(np.float32)
        return Seq2SeqBatch(_tokens(*source), inputs, labels, weights)

    def _choose(self, is_text: NDArray[np.bool_], keys: NDArray[np.uint32]) -> NDArray[np.bool_]:
        """Cuts each row into runs of geometric length, and hides runs in random order up to the rate."""
        rate, columns = self._objective.mask_rate, np.arange(is_text.shape[1], dtype=np.uint32)
        # Hidden runs that meet are one span, so a run is a little shorter than a span.
        begins = fold(fold(keys, _BEGINS), columns) < threshold(1 / max(MEAN_SPAN * (1 - rate), 1))
        runs = np.cumsum(begins | ~is_text, axis=1, dtype=np.uint32)
        ranks = fold(fold(keys, _ORDER), runs) & np.uint32(0x7FFF0000) | columns
        ranks[~is_text] = 2**32 - 1
        available = is_text.sum(1, keepdims=True)
        wanted = np.maximum((available * rate + fold(keys, _ROUNDING) / 2**32).astype(int), 1)
        return is_text & (ranks <= np.take_along_axis(np.sort(ranks, axis=1), wanted - 1, axis=1))

    def _in_target(self, hidden: NDArray, segments: NDArray, is_first: NDArray, is_last: NDArray) -> NDArray:
        """[rows, seq, 2]: whether T5's target has a sentinel before each token, and has the token."""
        counts = np.zeros((len(segments), segments.max(initial=0) + 1), int)
        np.add.at(counts, (hidden.nonzero()[0], segments[hidden]), 1)
        has_spans = np.take_along_axis(counts, segments, 1) > 0
        frames = has_spans & (is_last | (is_first & bool(self._framing.start)))
        return np.stack([hidden & ~_shifted(hidden, 1), hidden | frames], axis=-1)


def _shifted(x: NDArray, by: int) -> NDArray:
    """To the right by one column, or with -1 to the left."""
    return np.pad(x, ((0, 0), (1, 1)))[:, 1 - by : 1 - by + x.shape[1]]


def _compacted(kept: NDArray[np.bool_], length: int, *arrays: NDArray) -> list[NDArray[np.int32]]:
    """The kept entries of each array, moved to the front of rows of this length."""
    places, results = np.arange(length) < kept.sum(1, keepdims=True), []
    for array in arrays:
        results.append(np.zeros(places.shape, np.int32))
        results[-1][places] = array.reshape(kept.shape)[kept]
    return results


def _tokens(ids: NDArray[np.int32], segments: NDArray[np.int32]) -> Tokens:
    columns = np.arange(ids.shape[1], dtype=np.int32)
    starts = np.maximum.accumulate(columns * (segments != _shifted(segments, 1)), axis=1)
    return Tokens(ids.copy(), np.zeros_like(ids), segments, (columns - starts) * (segments > 0))
