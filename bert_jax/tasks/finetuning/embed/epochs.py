"""The batches of contrastive training: queries and passages in packed rows, and which may be compared."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bert_jax.arrays.batch import Tokens, segment_slots
from bert_jax.arrays.hashing import fold
from bert_jax.data.labelled.examples import Chunk
from bert_jax.data.labelled.packing import Row, fill_rows, placements, tokens_of
from bert_jax.data.shuffle import key_of
from bert_jax.tasks.parts.epochs import BaseEpochs

_DELETED_SHARE = 0.2  # Of a crop's tokens, so that a query is no exact quotation.


class Text(NamedTuple):
    chunk: Chunk
    key: str  # The folded text, which duplicates share.
    crop: int = 0  # How many of a query's last tokens are drawn anew from its positive at each step.


class Pair(NamedTuple):
    queries: Sequence[Text]
    passages: Sequence[Text]  # The first is the positive of each query.
    score: float = 0.0
    body: int = 1  # Where the positive's text starts, after [CLS] and any prompt.


class PairBatch(NamedTuple):
    """All but `tokens` describe the whole batch. Each row carries a part, so that they shard as rows do."""

    tokens: Tokens
    query_slots: Int[Any, "batch part"]  # Where each query is, counting the slots of all rows.
    passage_slots: Int[Any, "batch part"]
    targets: Int[Any, "batch part"]  # Each query's positive, among the passages.
    candidates: Bool[Any, "batch part passages"]  # That positive, and the query's negatives.
    scores: Float[Any, "batch part"]
    weights: Float[Any, "batch part"]  # 0 past the last query.


class PairShape(NamedTuple):
    """The most that a batch holds."""

    queries: int
    passages: int
    slots: int  # In one row.

    def zeros(self, rows: int) -> tuple[np.ndarray, ...]:
        """The arrays of an empty batch, but for its tokens."""
        queries, passages = ((rows, math.ceil(count / rows)) for count in (self.queries, self.passages))
        indices = (np.zeros(shape, np.int32) for shape in (queries, passages, queries))
        return *indices, np.zeros((*queries, self.passages), bool), *np.zeros((2, *queries), np.float32)


class PairEpochs(BaseEpochs):
    def __init__(
        self, pairs: Sequence[Pair], known: Mapping[str, Set[str]], batch_size: int, seed: int, steps: int
    ) -> None:
        """`known` has, for the key of each query, the keys of the texts that are never its negatives."""
        self._pairs, self._known = pairs, known
        self._text_lengths = [[len(text.chunk.ids) for text in (*x.queries, *x.passages)] for x in pairs]
        lengths = np.array(list(map(sum, self._text_lengths)))
        super().__init__(lengths, max(map(max, self._text_lengths)), batch_size, seed)
        # Vectors are kept for every slot of the whole batch, so rows get few more than they need.
        usual = self.row_length * sum(map(len, self._text_lengths)) / lengths.sum()
        slots = min(math.ceil(2 * usual), segment_slots(self.row_length))
        sizes = np.array([(len(x.queries), len(x.passages)) for x in pairs])
        most = np.max([sizes[members].sum(0) for members in self._distinct_batches(steps)], axis=0)
        self.shape = PairShape(int(most[0]), int(most[1]), slots)

    def batch(self, members: np.ndarray, step: int, count: int, *, typed: bool) -> PairBatch:
        pairs, key = [self._pairs[index] for index in members], key_of(self._seed, step)
        chunks: list[Chunk] = []
        queries, passages = [], list[tuple[int, str]]()  # Each with the index of its chunk.
        for pair in pairs:
            for text in pair.queries:
                queries.append((len(chunks), text.key, len(passages), pair.score))
                chunks.append(_cropped(text, pair, fold(key, np.array([len(chunks)], np.uint32))))
            for text in pair.passages:
                passages.append((len(chunks), text.key))
                chunks.append(text.chunk)
        rows = self._rows(members)
        slots = {index: row * self.shape.slots + slot for index, row, slot, _ in placements(rows, chunks)}
        batch = PairBatch(tokens_of(rows, chunks, count, typed=typed), *self.shape.zeros(count))
        batch.passage_slots.flat[: len(passages)] = [slots[index] for index, _ in passages]
        columns = defaultdict(list)
        for column, (_, text_key) in enumerate(passages):
            columns[text_key].append(column)
        candidates = batch.candidates.reshape(-1, self.shape.passages)
        candidates[:, : len(passages)] = True
        for n, (index, text_key, target, score) in enumerate(queries):
            batch.query_slots.flat[n], batch.targets.flat[n] = slots[index], target
            batch.scores.flat[n], batch.weights.flat[n] = score, 1
            for positive in columns.keys() & self._known[text_key]:
                candidates[n, columns[positive]] = False
            candidates[n, target] = True
        return batch

    def _rows(self, members: np.ndarray) -> list[Row]:
        lengths = [length for index in members for length in self._text_lengths[index]]
        return fill_rows(lengths, lambda _: self.row_length, self.shape.slots)


def _cropped(query: Text, pair: Pair, key: np.ndarray) -> Chunk:
    """A new crop of the same length, so that a batch still fits the rows that were counted for it."""
    if not query.crop:
        return query.chunk
    source, ids = pair.passages[0].chunk.ids[pair.body : -1], query.chunk.ids.copy()
    span = min(round(query.crop / (1 - _DELETED_SHARE)), len(source))
    draws = fold(key, np.arange(span + 1, dtype=np.uint32))
    kept = np.sort(np.argsort(draws[:span], kind="stable")[: query.crop])
    ids[-1 - query.crop : -1] = source[int(draws[span]) % (len(source) - span + 1) + kept]
    return Chunk(ids, len(ids))
