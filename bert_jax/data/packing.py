"""Cuts text into segments that fill rows exactly, and uses every token once.

A segment is `[CLS] A [SEP]`, or the labelled pair `[CLS] A [SEP] B [SEP]`. Where one stops, a later one goes
on, so nothing is truncated. docs/architecture.md says why a pair's shape does not give its label away.
"""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from bert_jax.batch import pair_slots
from bert_jax.config import ObjectiveConfig
from bert_jax.data.strands import Strand, Text

UNLABELLED, FOLLOWS, DOES_NOT_FOLLOW = -1, 0, 1
_MOST_PARKED = 16
_SMALLEST_SEGMENT = 3

# Where A starts in the text and its length, the same for B (0 if there is none), and the label.
Segment = tuple[int, int, int, int, int]
Remainder = tuple[int, int, int]  # A `Strand`, as a plain tuple for speed.


def specials_per_segment(objective: ObjectiveConfig) -> int:
    return 2 if objective.pairs == "none" else 3


def tokens_per_row(seq_len: int, objective: ObjectiveConfig) -> float:
    """The text in a row of an endless document, on average; a little too low, so that none is left over."""
    extra_segments = objective.short_share / (1 - objective.short_share) + 0.5 * (objective.pairs == "sop")
    return max(seq_len - specials_per_segment(objective) * (1 + extra_segments), 1)


class Packer:
    """Yields `(row, column, *segment)` until the text runs out, or for ever if it may `repeat` the text."""

    def __init__(self, text: Text, seq_len: int, objective: ObjectiveConfig, seed: int, repeat: bool) -> None:
        self._starts, self._seq_len, self._objective = text.sentence_starts, seq_len, objective
        self._random = random.Random(seed).random  # The one method whose stream Python promises to keep.
        self._strands = sorted(text.strands, key=lambda _: self._random(), reverse=True)
        self._repeat = repeat
        self._waiting: list[Remainder | Strand] = list(self._strands)  # The last one is being read.
        self._parked: list[Remainder] = []  # Each stopped at a sentence start, to be some other A's B.
        self._filler: list[Remainder | Strand] = []

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        seq_len, short_share, draw = self._seq_len, self._objective.short_share, self._random
        pair = {"none": None, "nsp": self._next_sentence, "sop": self._sentence_order}[self._objective.pairs]
        slots = pair_slots(seq_len)
        row = column = pairs = 0
        while self._waiting or self._refill():
            room = seq_len - column
            if short_share and draw() < short_share:
                room = _SMALLEST_SEGMENT + int(draw() * (room - _SMALLEST_SEGMENT + 1))
            segment = pair(room) if pair and pairs < slots else self._single(room, self._waiting)
            yield row, column, *segment
            column += segment[1] + 2
            if segment[3]:
                column, pairs = column + segment[3] + 1, pairs + 1
            if seq_len - column < _SMALLEST_SEGMENT:
                row, column, pairs = row + 1, 0, 0

    def _refill(self) -> bool:
        leftovers = self._parked or self._filler
        if leftovers:
            self._waiting.append(leftovers.pop())
        elif self._repeat:
            self._waiting.extend(self._strands)
        return bool(self._waiting)

    def _single(self, room: int, source: list[Remainder | Strand]) -> Segment:
        start, stop, document = source.pop()
        end = start + room - 2
        if end < stop:
            source.append((end, stop, document))
            return start, room - 2, 0, 0, UNLABELLED
        return start, stop - start, 0, 0, UNLABELLED

    def _next_sentence(self, room: int) -> Segment:
        """Half of the time, B is taken from a parked strand, and the true B is parked in its place."""
        start, stop, document = self._waiting[-1]
        starts, limit = self._starts, start + room - 3
        first = bisect_right(starts, start)
        last = bisect_left(starts, stop if stop < limit else limit, first)
        if first == last:
            return self._single(room, self._waiting)
        split = starts[first + int(self._random() * (last - first))]
        for other, parked in enumerate(self._parked):  # noqa: B007
            if parked[2] != document:
                break
        else:
            # With no other document at hand, a label could only be FOLLOWS, and would tip the balance.
            if len(self._parked) == _MOST_PARKED or len(self._waiting) == 1:
                return self._single(room, self._waiting)
            self._waiting.pop()
            self._parked.append((split, stop, document))
            return start, split - start, 0, 0, UNLABELLED
        second, label = split, FOLLOWS
        if self._random() < 0.5:
            self._parked[other] = split, stop, document
            (second, stop, document), label = parked, DOES_NOT_FOLLOW
        end = second + room - 3 - (split - start)
        if end < stop:
            self._waiting[-1] = end, stop, document
        else:
            end = stop
            self._waiting.pop()
        return start, split - start, second, end - second, label

    def _sentence_order(self, room: int) -> Segment:
        """Whole sentences only, since a cut one would show which half came first. Other text fills gaps."""
        start, stop, document = self._waiting[-1]
        starts = self._starts
        first = bisect_right(starts, start)
        last = bisect_right(starts, min(stop, start + room - 3), first) - 1
        at_sentence_start = first > 0 and starts[first - 1] == start
        if at_sentence_start and first < last:
            split, end = starts[first + int(self._random() * (last - first))], starts[last]
            self._waiting.pop()
            if end < stop:
                self._waiting.append((end, stop, document))
            if self._random() < 0.5:
                return split, end - split, start, split - start, DOES_NOT_FOLLOW
            return start, split - start, split, end - split, FOLLOWS
        fits_a_row = (
            at_sentence_start and first + 1 < len(starts) and starts[first + 1] - start < self._seq_len - 2
        )
        if fits_a_row and starts[first] < stop and (self._filler or len(self._waiting) > 1):
            self._filler = self._filler or [self._waiting.pop(-2)]
            return self._single(room, self._filler)
        return self._single(min(room, starts[first] - start + 2), self._waiting)
