"""Batches of texts of several chunks. A text's logits are the mean of its chunks' logits."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from bert_jax.arrays.batch import Tokens
from bert_jax.data.labelled.examples import Chunks
from bert_jax.data.labelled.packing import Row, fill_rows, placements, tokens_of
from bert_jax.data.shuffle import key_of, shuffled
from bert_jax.tasks.parts.epochs import BaseEpochs, LabelFormat


class PooledBatch(NamedTuple):
    """A text's label and weight are in the slot of its first chunk."""

    tokens: Tokens
    labels: Shaped[Any, "batch slots ..."]
    weights: Float[Any, "batch slots"]
    firsts: Int[Any, "batch slots"]  # That slot, counting the slots of all rows; -1 for an empty one.


class PooledEpochs(BaseEpochs):
    """Each item is one text.

    Every step has the shape of the largest. So a text that is longer than a whole usual batch gives only that
    many of its chunks, drawn anew each time, or it would slow down the whole run.
    """

    def __init__(self, texts: Sequence[Chunks], batch_size: int, seed: int, form: LabelFormat) -> None:
        lengths = [[len(chunk.ids) for chunk in chunks] for chunks in texts]
        longest = max(map(max, lengths))
        most = max(math.ceil(batch_size * sum(map(sum, lengths)) / len(texts) / longest), 2)
        self._texts, self._form = texts, form
        self._chunk_lengths = [sorted(of_text, reverse=True)[:most] for of_text in lengths]
        super().__init__(np.array(list(map(sum, self._chunk_lengths))), longest, batch_size, seed)

    def batch(self, members: np.ndarray, step: int, count: int, *, typed: bool) -> PooledBatch:
        chunks, starts, key = [], list[int](), key_of(self._seed, step)
        for index in members:
            text, taken = self._texts[index], len(self._chunk_lengths[index])
            # A draw for every short text would take longer than a small model's step.
            drawn = shuffled(np.arange(taken), len(text), key).tolist() if len(text) > 1 else [0]
            starts += [len(starts)] * taken
            # In this order, none is longer than the room that was counted for it.
            chunks += sorted((text[n] for n in drawn), key=lambda chunk: -len(chunk.ids))
        rows, (labels, weights) = self._rows(members), self._form.zeros(count, self.row_length)
        places = {index: (row, slot) for index, row, slot, _ in placements(rows, chunks)}
        firsts = np.full(weights.shape, -1, np.int32)
        for index, start in enumerate(starts):
            firsts[places[index]] = np.ravel_multi_index(places[start], weights.shape)
            labels[places[start]], weights[places[start]] = chunks[index].label, chunks[index].weight
        return PooledBatch(tokens_of(rows, chunks, count, typed=typed), labels, weights, firsts)

    def _rows(self, members: np.ndarray) -> list[Row]:
        lengths = [length for index in members for length in self._chunk_lengths[index]]
        return fill_rows(lengths, lambda _: self.row_length)
