"""Fine-tuning's batches. As in pretraining, each is a pure function of the data, the seed and the step."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bert_jax.batch import Labelled, empty_labels
from bert_jax.data.shuffle import key_of, shuffled
from bert_jax.downstream.examples import UNLABELLED, Window
from bert_jax.downstream.rows import Row, fill_rows, seats, tokens_of

_BATCHES_DEALT_TOGETHER = 32
_SHORTEST_ROW = 64


class Epochs:
    """Every update has `batch_size` windows or just under, packed into as few rows as will hold them."""

    def __init__(
        self, windows: Sequence[Window], task: str, batch_size: int, seed: int, *, typed: bool
    ) -> None:
        self._windows, self._task, self._seed, self._typed = windows, task, seed, typed
        self._lengths = np.array([len(window.ids) for window in windows])
        self.steps_in_epoch = math.ceil(len(windows) / batch_size)
        self.row_length = max(-(-int(self._lengths.max()) // 16) * 16, _SHORTEST_ROW)

    def most_rows(self, steps: int) -> int:
        """That any batch needs, so that one compiled program serves the whole run."""
        return max(len(self._rows(members)) for members in self.members(0, steps))

    def members(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """The windows in each of these steps."""
        for epoch in range(start // self.steps_in_epoch, math.ceil(stop / self.steps_in_epoch)):
            first = epoch * self.steps_in_epoch
            yield from self._epoch(epoch)[max(start - first, 0) : stop - first]

    def batch(self, members: np.ndarray, count: int) -> Labelled:
        """With `count` rows."""
        windows, rows = [self._windows[index] for index in members], self._rows(members)
        labels, weights = empty_labels(self._task, count, self.row_length)
        for index, row, slot, columns in seats(rows, windows):
            label = windows[index].label
            if self._task == "tag":
                labels[row, columns], weights[row, columns] = np.maximum(label, 0), label != UNLABELLED
            else:
                labels[row, slot], weights[row, slot] = label, 1
        return Labelled(tokens_of(rows, windows, count, typed=self._typed), labels, weights)

    def _rows(self, members: np.ndarray) -> list[Row]:
        return fill_rows(self._lengths[members].tolist(), lambda _: self.row_length)

    def _epoch(self, epoch: int) -> list[np.ndarray]:
        """Stretches of the shuffle are dealt out by length, to and fro, so that batches need equal rows."""
        size, steps = len(self._lengths), self.steps_in_epoch
        order, batches = shuffled(np.arange(size), size, key_of(self._seed, epoch)), []
        for group in np.array_split(np.arange(steps), math.ceil(steps / _BATCHES_DEALT_TOGETHER)):
            hand = order[group[0] * size // steps : (group[-1] + 1) * size // steps]
            hand = hand[np.argsort(-self._lengths[hand], kind="stable")]
            rounds, turns = np.divmod(np.arange(len(hand)), len(group))
            takers = np.where(rounds % 2, len(group) - 1 - turns, turns)
            batches += [hand[takers == taker] for taker in range(len(group))]
        return batches
