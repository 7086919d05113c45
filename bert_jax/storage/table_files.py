"""Writes rows as CSV, TSV, JSON Lines or Parquet, without holding them all in memory."""

import base64
import codecs
import csv
import datetime
import decimal
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import IO, Any, NamedTuple

Row = Mapping[str, Any]
Batches = Callable[[], Iterable[Sequence[Row]]]  # Gives all the rows again at each call.

# A spreadsheet computes a cell that starts like this. A sign before a number, or alone, is harmless.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")
_HARMLESS = re.compile(r"\s*[-+]([.,]?\d[\d.,]*(e[-+]?\d+)?%?)? *", re.IGNORECASE | re.ASCII)
_SCALARS = bool, int, bytes, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta


class TableFormat(NamedTuple):
    write: Callable[[IO[bytes], Sequence[str], Batches], None]  # Takes the file and the columns.
    has_columns: bool = True  # Otherwise rows may differ in their keys, and may nest.
    package: str | None = None  # What `write` imports, which an install may lack.


def storable(value: Any) -> Any:
    """Converts to types that every format can store. NaN becomes None, and an unknown object its text."""
    if isinstance(value, str):
        return str(value) if value.isascii() else value.encode(errors="backslashreplace").decode()
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
        return storable(value.tolist())
    if value is None or isinstance(value, (float, *_SCALARS)):
        return value if value == value else None
    if isinstance(value, Mapping):
        return {storable(str(key)): storable(item) for key, item in value.items()}
    return list(map(storable, value)) if isinstance(value, list | tuple) else str(value)


def _write_delimited(separator: str, file: IO[bytes], columns: Sequence[str], batches: Batches) -> None:
    # Without the byte-order mark, Excel reads UTF-8 in the system's encoding.
    writer = csv.writer(codecs.getwriter("utf-8-sig")(file), delimiter=separator)
    writer.writerow(map(_cell, columns))
    for batch in batches():
        writer.writerows([_cell(row.get(name)) for name in columns] for row in batch)


def _cell(value: Any) -> Any:
    """An apostrophe keeps text from being taken for a formula."""
    if value is None or isinstance(value, int | float):
        return value
    text = _as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text


def _write_json_lines(file: IO[bytes], columns: Sequence[str], batches: Batches) -> None:
    for batch in batches():
        file.writelines(f"{_as_json(row)}\n".encode() for row in batch)


def _write_parquet(file: IO[bytes], columns: Sequence[str], batches: Batches) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    types, mixed = dict.fromkeys(columns, pa.null()), set[str]()
    for batch in batches():
        for name in types.keys() - mixed:
            try:
                both = types[name], pa.array([row.get(name) for row in batch]).type
                schemas = [pa.schema([(name, kind)]) for kind in both]
                types[name] = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
            except (pa.ArrowException, OverflowError):
                mixed.add(name)
    # A column with no one type is stored as text. Parquet has no type for a record without fields either.
    mixed |= {name for name, kind in types.items() if "struct<>" in str(kind)}
    schema = pa.schema(types | dict.fromkeys(mixed, pa.string()))
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for batch in batches():
            values = {name: [row.get(name) for row in batch] for name in columns}
            values |= {name: [None if x is None else _as_text(x) for x in values[name]] for name in mixed}
            writer.write_table(pa.table(values, schema))


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    return _as_json(value) if isinstance(value, list | dict) else str(value)


_as_json = json.JSONEncoder(ensure_ascii=False, default=_as_text).encode

TABLE_FORMATS = {
    ".csv": TableFormat(partial(_write_delimited, ",")),
    ".tsv": TableFormat(partial(_write_delimited, "\t")),
    ".jsonl": TableFormat(_write_json_lines, has_columns=False),
    ".parquet": TableFormat(_write_parquet, package="pyarrow"),
}
