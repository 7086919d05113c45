"""Whole records with named columns, from any kind of file: what fine-tuning and prediction read."""

import csv
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from bert_jax.data.readers import arrow, json_files, names
from bert_jax.data.readers.decoding import Text, decode, numbered_lines
from bert_jax.data.readers.delimited import SEPARATORS, TITLE_LINES, Header, are_names, rows_below
from bert_jax.data.readers.documents import refuse_other_formats
from bert_jax.data.readers.reading import Reading
from bert_jax.data.readers.sources import Source
from bert_jax.data.readers.streams import Content, explain_read_errors, open_contents

Records = Iterator[tuple[str, Any]]  # Each with its place, such as `line 3`.
ReadText = Callable[[Reading, Text], Records]

_LINES_INSPECTED = 200


def read_table(source: Source, reading: Reading, read_text: ReadText) -> Iterator[tuple[Reading, str, Any]]:
    """The records of `source`, each with the file inside it that it came from.

    `read_text` takes the files that are neither JSON nor columnar, since their form depends on the task.
    """
    reading = replace(reading, name=source.name)
    if source.rows is not None:
        from bert_jax.data.readers import tfds

        classes = tfds.class_names(source)
        for place, record in tfds.slice_records(reading, source):
            yield reading, place, _with_class_names(record, classes)
        return
    with explain_read_errors(reading):
        for member, content in open_contents(reading):
            for place, record in _records(member, content, read_text):
                yield member, place, record


def line_records(reading: Reading, text: Text) -> Records:
    """Blank lines too, so that results line up with the file."""
    return ((f"line {n}", {"text": line.removesuffix("\n")}) for n, line in numbered_lines(reading, text))


def delimited_records(reading: Reading, text: Text) -> Records:
    header = find_header(reading, text)
    if repeated := [name for name, count in Counter(header.columns).items() if name and count > 1]:
        raise reading.refusal(f"has two `{repeated[0]}` columns. Rename one.", f"line {header.line}")
    for line, cells in rows_below(reading, text, header):
        yield f"line {line}", dict(zip(header.columns, cells, strict=False))


def is_table(reading: Reading, text: Text) -> bool:
    """By its name, or by having as many tabs in every line."""
    tabs = {line.count("\t") for line in text.head[:-1][:_LINES_INSPECTED] if line.strip()}
    return names.suffix(reading.name) in ("csv", "tsv", "tab") or (len(tabs) == 1 and tabs != {0})


def find_header(reading: Reading, text: Text) -> Header:
    """The first full row, below any titles. If that is data already, the columns are numbered from 1."""
    usual = "," if names.suffix(reading.name) == "csv" else "\t"
    lines = text.head[:_LINES_INSPECTED]
    tables = {separator: _split(lines, separator) for separator in dict.fromkeys([usual, *SEPARATORS])}
    separator = max(tables, key=lambda separator: _regularity(tables[separator]))
    rows = tables[separator]
    width = _usual_width(rows)
    filled = min(width, 2)  # A spreadsheet pads a title with empty cells.
    full = (n for n, row in rows.items() if len(row) >= width and sum(map(bool, row)) >= filled)
    if (line := next(full, 0)) and line <= TITLE_LINES:
        first = rows[line]
        below = [row for n, row in rows.items() if n > line and row != first]
        recurs = width > 1 and any(a and a == b for row in below for a, b in zip(first, row, strict=False))
        if are_names(first) and not recurs:
            return Header(line, separator, first)
    return Header(0, separator, [str(n + 1) for n in range(width)])


def _split(lines: list[str], separator: str) -> dict[int, list[str]]:
    """The rows that hold anything, by the line on which each starts."""
    quoting: Any = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
    reader = csv.reader(
        (line[:50_000] for line in lines), delimiter=separator, quoting=quoting, skipinitialspace=True
    )
    rows, line = {}, 1
    try:
        for row in reader:
            if any(map(str.strip, row)) and not lines[line - 1].lower().startswith("sep="):
                rows[line] = [cell.strip().strip('"') for cell in row]
            line = reader.line_num + 1
    except csv.Error:
        pass  # With this separator, a quote never closes. The rows before it still count.
    return rows


def _usual_width(rows: dict[int, list[str]]) -> int:
    widths = Counter(map(len, rows.values()))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _regularity(rows: dict[int, list[str]]) -> float:
    """The share of rows that are as wide as most. A single column is a weak sign, as any text has one."""
    width = _usual_width(rows)
    return sum(len(row) == width for row in rows.values()) / max(len(rows), 1) * (1 if width > 1 else 0.3)


def _records(reading: Reading, content: Content, read_text: ReadText) -> Records:
    refuse_other_formats(reading, content)
    if arrow.is_columnar(reading, content):
        return _columnar_records(reading, content)
    text, suffix = decode(reading, content), names.suffix(reading.name)
    if not json_files.is_json(text, suffix):
        return read_text(reading, text)
    if json_files.has_a_record_a_line(text, suffix):
        return json_files.line_records(reading, text)
    return json_files.records(reading, text, _unwrap)


def _columnar_records(reading: Reading, content: Content) -> Records:
    classes = {}

    def every_column(schema: Any) -> list[str]:
        classes.update(arrow.class_names(schema))
        return arrow.readable_columns(schema)

    for place, record in arrow.records(reading, content, every_column):
        yield place, _with_class_names(record, classes)


def _with_class_names(record: dict[str, Any], classes: dict[str, list[str]]) -> dict[str, Any]:
    def named(value: Any, known: list[str]) -> Any:
        if isinstance(value, list):
            return [named(item, known) for item in value]
        return known[value] if value in range(len(known)) else None  # -1 marks a row with no label.

    return record | {key: named(record[key], known) for key, known in classes.items() if key in record}


def _unwrap(value: Any) -> list[Any] | None:
    """The records in a file's only object, if it is a wrapper, or a table by columns as pandas writes one."""
    if not isinstance(value, dict) or not value or "question" in value:
        return None
    if all(isinstance(column, dict) for column in value.values()):
        rows = next(iter(value.values()))
        return [{name: column.get(row) for name, column in value.items()} for row in rows]
    lists = [
        inner for inner in value.values() if isinstance(inner, list) and inner and isinstance(inner[0], dict)
    ]
    return lists[0] if len(lists) == 1 else None
