"""Fine-tuning's batches. As in pretraining, each is a pure function of the data, the seed and the step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from bert_jax.arrays.batch import Tokens, segment_slots
from bert_jax.data.labelled.examples import UNLABELLED, Chunks
from bert_jax.data.labelled.packing import Row, fill_rows, placements, tokens_of
from bert_jax.data.shuffle import key_of, shuffled

_BATCHES_BALANCED_TOGETHER = 32
_SHORTEST_ROW = 64
_STEPS_LOOKED_AT, _LEAST_SHUFFLES, _MOST_SHUFFLES = 50_000, 30, 1000


class LabelledBatch(NamedTuple):
    tokens: Tokens
    labels: Shaped[Any, "batch slots ..."]
    weights: Float[Any, "batch slots"]  # 0 where a slot has no label.


class LabelFormat(NamedTuple):
    """A row has a slot for the label of each of its segments, or else of each token."""

    shape: tuple[int, ...] = ()
    dtype: str = "int32"
    per_token: bool = False

    def zeros(self, rows: int, seq_len: int) -> tuple[np.ndarray, np.ndarray]:
        """The labels and the weights of an empty batch."""
        slots = rows, seq_len if self.per_token else segment_slots(seq_len)
        return np.zeros((*slots, *self.shape), self.dtype), np.zeros(slots, np.float32)


def row_length_for(longest_chunk: int) -> int:
    return max(-(-longest_chunk // 16) * 16, _SHORTEST_ROW)


class BaseEpochs(ABC):
    """Every update has `batch_size` items or just under, packed into as few rows as will hold them."""

    def __init__(self, lengths: np.ndarray, longest_chunk: int, batch_size: int, seed: int) -> None:
        self._lengths, self._seed = lengths, seed
        self.steps_in_epoch = math.ceil(len(lengths) / batch_size)
        # A longer run repeats its shuffles, so that `most_rows` takes a bounded time.
        self._shuffles = min(max(_STEPS_LOOKED_AT // self.steps_in_epoch, _LEAST_SHUFFLES), _MOST_SHUFFLES)
        self.row_length = row_length_for(longest_chunk)

    def most_rows(self, steps: int) -> int:
        """The most rows that any batch needs, so that one compiled program serves the whole run."""
        return max(len(self._rows(members)) for members in self._distinct_batches(steps))

    def everything(self) -> Any:
        """All the items as one batch."""
        members = np.arange(len(self._lengths))
        return self.batch(members, 0, len(self._rows(members)), typed=False)

    def members(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """The indices of the items in each of these steps."""
        for epoch in range(start // self.steps_in_epoch, math.ceil(stop / self.steps_in_epoch)):
            first = epoch * self.steps_in_epoch
            yield from self._epoch(epoch % self._shuffles)[max(start - first, 0) : stop - first]

    @abstractmethod
    def batch(self, members: np.ndarray, step: int, count: int, *, typed: bool) -> Any:
        """These items in `count` rows."""

    def _rows(self, members: np.ndarray) -> list[Row]:
        return fill_rows(self._lengths[members].tolist(), lambda _: self.row_length)

    def _distinct_batches(self, steps: int) -> Iterator[np.ndarray]:
        return self.members(0, min(steps, self._shuffles * self.steps_in_epoch))

    def _epoch(self, epoch: int) -> list[np.ndarray]:
        """Each group of batches shares out its items by length in snake order, to need equally many rows."""
        size, steps = len(self._lengths), self.steps_in_epoch
        order, batches = shuffled(np.arange(size), size, key_of(self._seed, epoch)), []
        for group in np.array_split(np.arange(steps), math.ceil(steps / _BATCHES_BALANCED_TOGETHER)):
            members = order[group[0] * size // steps : (group[-1] + 1) * size // steps]
            members = members[np.argsort(-self._lengths[members], kind="stable")]
            rounds, turns = np.divmod(np.arange(len(members)), len(group))
            assigned = np.where(rounds % 2, len(group) - 1 - turns, turns)
            batches += [members[assigned == batch] for batch in range(len(group))]
        return batches


class Epochs(BaseEpochs):
    """Each item is one labelled chunk."""

    def __init__(self, chunks: Chunks, batch_size: int, seed: int, form: LabelFormat) -> None:
        lengths = np.array([len(chunk.ids) for chunk in chunks])
        super().__init__(lengths, int(lengths.max()), batch_size, seed)
        self._chunks, self._form = chunks, form

    def batch(self, members: np.ndarray, step: int, count: int, *, typed: bool) -> LabelledBatch:
        chunks, rows = [self._chunks[index] for index in members], self._rows(members)
        labels, weights = self._form.zeros(count, self.row_length)
        for index, row, slot, columns in placements(rows, chunks):
            label = chunks[index].label
            if self._form.per_token:
                labels[row, columns], weights[row, columns] = np.maximum(label, 0), label != UNLABELLED
            else:
                labels[row, slot], weights[row, slot] = label, chunks[index].weight
        return LabelledBatch(tokens_of(rows, chunks, count, typed=typed), labels, weights)
