"""Packs whole windows into rows."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_jax.batch import Tokens, segment_slots
from bert_jax.downstream.examples import Window


class Row(NamedTuple):
    length: int
    members: list[int]  # Indices of windows.


class Seat(NamedTuple):
    """Where a window lies in a batch."""

    window: int
    row: int
    slot: int
    columns: slice


def fill_rows(lengths: Sequence[int], row_length: Callable[[int], int]) -> list[Row]:
    """Best fit, longest first. A window that fits nowhere opens a row of `row_length(its length)`."""
    rows: list[Row] = []
    gaps: list[tuple[int, int]] = []  # (free tokens, row), in order.
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        length = lengths[index]
        if (at := bisect_left(gaps, (length, 0))) < len(gaps):
            free, row = gaps.pop(at)
        else:
            free, row = row_length(length), len(rows)
            rows.append(Row(free, []))
        rows[row].members.append(index)
        if len(rows[row].members) < segment_slots(rows[row].length):
            insort(gaps, (free - length, row))
    return rows


def seats(rows: Sequence[Row], windows: Sequence[Window]) -> Iterator[Seat]:
    for number, row in enumerate(rows):
        start = 0
        for slot, index in enumerate(row.members):
            stop = start + len(windows[index].ids)
            yield Seat(index, number, slot, slice(start, stop))
            start = stop


def tokens_of(rows: Sequence[Row], windows: Sequence[Window], count: int, *, typed: bool) -> Tokens:
    """`count` rows, of which the last may be empty. Only a `typed` model has a second segment type."""
    tokens, places = Tokens(*np.zeros((4, count, rows[0].length), np.int32)), np.arange(rows[0].length)
    for index, row, slot, columns in seats(rows, windows):
        window = windows[index]
        tokens.ids[row, columns], tokens.segment_ids[row, columns] = window.ids, slot + 1
        tokens.positions[row, columns] = places[: len(window.ids)]
        tokens.type_ids[row, columns.start + window.second : columns.stop] = typed
    return tokens
