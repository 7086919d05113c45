"""Leaves out a spreadsheet's row of totals, whose label would be an outlier or a class of its own."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from bert_jax.data.labelled.cells import BadRecordError, Record, as_number, decimal_marks
from bert_jax.data.readers import ReadContext, grid


def without_totals(
    reading: ReadContext, records: Iterable[tuple[str, Record]], column: str
) -> Iterator[tuple[str, Record]]:
    """Drops a last row that starts with a word such as `Total`, if its label is the sum of the rest."""
    labels: list[Any] = []
    last = None
    for row in records:
        if last:
            yield last
        last = row
        labels.append(row[1].get(column))
    if last and grid.is_totals(last[1]) and _is_sum(labels[-1], labels[:-1], reading.config.decimal):
        reading.warn(f"looks like a row of totals, with the sum of `{column}`, and is left out.", last[0])
    elif last:
        yield from grid.warn_of_totals(reading, [last])


def _is_sum(total: Any, cells: Sequence[Any], decimal: str | None) -> bool:
    marks = decimal_marks([*cells, total], decimal)
    with suppress(BadRecordError):
        if (found := as_number(total, "", marks)) and len(cells) > 1:
            return math.isclose(found, sum(as_number(cell, "", marks) or 0 for cell in cells), rel_tol=1e-3)
    return False
