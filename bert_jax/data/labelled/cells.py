"""The text, label, number or list in one field of a record."""

import ast
import json
import math
import re
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from typing import Any

from bert_jax.data.readers.decoding import is_unicode
from bert_jax.data.readers.earlier_rules import under_earlier_rules

Record = Mapping[str, Any]

_LITERAL = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+"""
_AS_ASCII = str.maketrans("−－＋．，０１２３４５６７８９", "--+.,0123456789")
# For each decimal mark: a number whose thousands, if they are grouped, have one of the other marks.
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other} '’])(\d\d\d?\2)*\d{{3}})"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


class BadRecordError(Exception):
    """What is wrong with a record and what to do, as the rest of a sentence that starts with its location."""


def cell(record: Record, column: str) -> Any:
    if column not in record:
        raise BadRecordError(f"has no `{column}`. Give every record the same fields.")
    return record[column]


def columns_in(name: str, columns: Container[str]) -> list[str]:
    """The column of this name, or else those that the name joins with commas."""
    return [name] if name in columns else name.split(",")


def text_in(record: Record, name: str) -> str:
    """The text in a column, or the texts in several with a line for each. Some of several may be missing."""
    if not (present := [column for column in columns_in(name, record) if column in record]):
        return as_text(cell(record, name), name)
    return "\n".join(filter(None, (as_text(record[column], column) for column in present)))


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def refuse_missing(record: Record, column: str) -> None:
    """For a table in memory, where None and NaN are no empty texts."""
    if is_missing(record.get(column, "")):
        raise BadRecordError(f"has None or NaN for `{column}`. Give it a text, or drop it.")


def as_text(value: Any, column: str) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, dict | list | tuple):
        raise BadRecordError(f"holds a {type(value).__name__} in `{column}`, where text should be. Check it.")
    if not is_unicode(text := "" if is_missing(value) else str(value)):
        raise BadRecordError(f"holds something in `{column}` that is not valid Unicode. Remove it.")
    return text


def as_label(value: Any, column: str) -> str:
    """Text stays as it was typed, since `250.0` and `250.00` may be two codes. The number 1.0 is `1`."""
    label = as_text(value, column).strip()
    is_typed = isinstance(value, str | bytes) and not under_earlier_rules()
    return label if is_typed else without_zero_fraction(label)


def without_zero_fraction(label: str) -> str:
    """`1` for `1.0`, as pandas writes the whole numbers of a column with gaps. Other text is unchanged."""
    whole, point, fraction = label.partition(".")
    return whole if point and not fraction.strip("0") and whole.lstrip("-").isdigit() else label


def as_list(value: Any) -> list[Any] | None:
    """A list, or one that was saved as text by JSON, Python or NumPy (which writes no commas)."""
    if isinstance(value, str) and re.fullmatch(r"\[(['\"\d].*)?\]", value, re.DOTALL):
        with suppress(ValueError, RecursionError):
            return list(json.loads(value))
        with suppress(ValueError, SyntaxError):
            if re.sub(rf"{_LITERAL}|[\s,]", "", value) == "[]":
                return [ast.literal_eval(item) for item in re.findall(_LITERAL, value)]
    return list(value) if isinstance(value, list | tuple) else None


def decimal_marks(cells: Iterable[Any], setting: str | None = None) -> set[str]:
    """Those of a whole column: text.decimal, or the marks of the cells that can be read in only one way."""
    if setting:
        return {"." if setting == "point" else ","}
    readings = (_readings(cell) for cell in cells if isinstance(cell, str))
    return {mark for found in readings if len(found) == 1 for mark in found}


def as_number(value: Any, column: str, marks: set[str]) -> float | None:
    """None if it is no finite number. `marks` are the column's, which settle what 1,200 and 1.200 mean."""
    found = _readings(text := as_text(value, column))
    if len(set(found.values())) > 1 and isinstance(value, str):
        if len(marks) == 1:
            return found[min(marks)]
        if marks or "," in text:
            raise BadRecordError(
                f"has {text.strip()} in `{column}`, with two meanings: {found['.']:g} and {found[',']:g}. "
                "Set text.decimal=point for the first, or text.decimal=comma for the second."
            )
    return next(iter(found.values()), None)


def _readings(text: str) -> dict[str, float]:
    """The value under each decimal mark that allows one."""
    text = " ".join(text.translate(_AS_ASCII).split())
    marks = (mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(text))
    values = {mark: float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", ".")) for mark in marks}
    return {mark: value for mark, value in values.items() if math.isfinite(value)}
