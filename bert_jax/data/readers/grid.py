"""Rows of cells, from a CSV file or a spreadsheet, to records."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from bert_jax.data.readers.context import ReadContext, Records
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.header import Header, filled_width, fits, shown

_TOTAL = re.compile(
    r"(?i)\s*((grand |sub-?)?totals?|totale|sum|summe|gesamt|average|mean|итого|合计|合計)\s*:?\s*"
)
UNCALCULATED = "#FORMULA!"  # Stands for a formula whose value the workbook does not store.
ERROR_CELLS = frozenset(
    {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#SPILL!", "#CALC!", "#ERROR!"}
    | {"#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#GETTING_DATA", UNCALCULATED}
)


@dataclass(frozen=True)
class Grid:
    form: str  # Such as `a table parted by commas`.
    unit: str  # What its rows are counted in: `line` or `row`.
    header: Header
    rows: Iterable[tuple[int, list[str]]]  # Those below the header, each with its number.

    @property
    def header_location(self) -> str:
        return f"{self.unit} {self.header.row.line}" if self.header.row else ""


def records(context: ReadContext, grid: Grid, *, distinct: bool = True) -> Records:
    """Without `distinct`, two columns may have one name."""
    header, width = grid.header, len(grid.header.columns)
    if header.question:
        raise context.refusal(header.question, grid.header_location)
    if distinct:
        refuse_repeated(context, grid, header.columns)
    taken = "It has no header, so its columns are numbered from 1."
    if header.row:
        taken = f"The header is {grid.header_location}: {shown(header.row)}."
    if header.titles:
        taken += f" Passed over as a title: {'; '.join(map(shown, header.titles))}."
    context.shape, context.header_warning = taken, header.warning

    for number, cells in grid.rows:
        location = f"{grid.unit} {number}"
        if not filled_width(cells) and not (width == 1 and cells == [""]):  # That is "", an empty text.
            if context.hints.keep_empty_rows:
                yield location, {}
            else:
                context.tally.empty_rows += 1
        elif header.row and [cell.strip() for cell in cells] == header.row.cells:
            context.tally.empty_rows += 1  # The header again, where files were joined.
        elif fits(cells, width):
            yield location, dict(zip(header.columns, cells, strict=False))
        else:
            others = "the header has" if header.row else "most rows have"
            context.bad_record(
                f"has {len(cells)} cells, but {others} {width}, read as {grid.form}. "
                "Put quotes around text that holds the separator or a line break, or check text.delimiter.",
                location,
            )


def refuse_repeated(context: ReadContext, grid: Grid, columns: Iterable[str]) -> None:
    for name in columns:
        if grid.header.columns.count(name) > 1:
            raise context.refusal(f"has two `{name}` columns. Rename one.", grid.header_location)


def error_in(record: Mapping[str, Any], columns: Iterable[str]) -> str | None:
    """What is wrong and what to do, if one of these cells is a spreadsheet's error in place of a value."""
    for column in columns:
        value = record.get(column)
        if isinstance(value, str) and value in ERROR_CELLS and not under_earlier_rules():
            if value == UNCALCULATED:
                return (
                    f"has a formula with no saved value in `{column}`. Open the workbook and save it again."
                )
            return f"has the spreadsheet error {value} in `{column}`. Correct that cell."
    return None


def is_totals(record: Any) -> bool:
    cells = [cell for cell in record.values() if cell is not None] if isinstance(record, Mapping) else []
    first = next((cell for cell in cells if isinstance(cell, str) and cell), "")
    return len(cells) > 1 and bool(_TOTAL.fullmatch(first))


def warn_of_totals(context: ReadContext, records: Iterable[tuple[str, Any]]) -> Records:
    location, record = "", None
    for location, record in records:
        yield location, record
    if is_totals(record):
        context.warn("looks like a row of totals, and is read as data. Remove it if it is one.", location)
