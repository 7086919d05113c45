"""JSON Lines, and JSON files, which are read one record at a time as well."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

from bert_jax.data.readers import reading as limits
from bert_jax.data.readers.decoding import Text, numbered_lines
from bert_jax.data.readers.fields import match_field, read_records
from bert_jax.data.readers.reading import MAX_NESTING, Reading

_DECODER = json.JSONDecoder(strict=False)  # A raw tab inside a string has only one meaning.
_SPACE = re.compile(r"[\s\ufeff]*")
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_TOO_DEEP = f"is past the limit of {MAX_NESTING} levels of nesting. Keep only the text field."
_CHUNK_CHARACTERS = 1 << 20


def is_json(text: Text, suffix: str) -> bool:
    return suffix in ("jsonl", "ndjson", "json") or bool(_STARTS_AS_JSON.match("\n".join(text.head[:20])))


def has_a_record_a_line(text: Text, suffix: str) -> bool:
    """People name JSON Lines `.json`, and indented JSON `.jsonl`."""
    lines = [line.strip() for line in text.head[:100] if line.strip()]
    if not lines or lines[0].startswith("[") or lines[0] == "{":
        return False
    if suffix in ("jsonl", "ndjson"):
        return True
    return len(lines) > 1 and lines[0].endswith("}") and lines[1].startswith("{")


def read_json(reading: Reading, text: Text, suffix: str) -> Iterator[str]:
    if has_a_record_a_line(text, suffix):
        return read_records(reading, "JSON Lines", line_records(reading, text))
    return read_records(reading, "JSON", records(reading, text, partial(_inner_list, reading)))


def line_records(reading: Reading, text: Text) -> Iterator[tuple[str, Any]]:
    for number, line in numbered_lines(reading, text):
        if not (line := line.strip()):
            continue
        try:
            record = _DECODER.decode(line)
            _check_nesting(record)
        except RecursionError:
            reading.bad_record(_TOO_DEEP, f"line {number}")
        except ValueError as error:
            reading.bad_record(f"is not valid JSON ({_reason(error)}). Fix the line.", f"line {number}")
        else:
            yield f"line {number}", record


def records(
    reading: Reading, text: Text, unwrap: Callable[[Any], list[Any] | None]
) -> Iterator[tuple[str, Any]]:
    """A list of records, records one after another, or those that `unwrap` finds in a file's only value."""
    scanner, is_first = _Scanner(reading, text), True
    while start := scanner.peek():
        if start == "[":
            yield from scanner.list_items()
        else:
            place, value = scanner.value()
            inner = unwrap(value) if is_first and not scanner.peek() else None
            if inner is None:
                yield place, value
            else:
                yield from ((f"record {number}", record) for number, record in enumerate(inner, 1))
        is_first = False


def _inner_list(reading: Reading, value: Any) -> list[Any] | None:
    """The records, if a file's only object is a wrapper or a table by columns and not a record itself."""
    if not isinstance(value, dict):
        return None
    if (field := match_field(reading, value)) is not None:
        column = list(value[field].values()) if isinstance(value[field], dict) else value[field]
        return [{field: cell} for cell in column] if isinstance(column, list) else None
    tables = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(tables) > 1:
        raise reading.refusal("holds several lists of records. Save the one that you want as its own file.")
    if not tables and value and all(isinstance(v, dict) and match_field(reading, v) for v in value.values()):
        return list(value.values())
    return next(iter(tables), None)


class _Scanner:
    """Takes JSON values from a stream, holding little more than one of them."""

    def __init__(self, reading: Reading, text: Text) -> None:
        self._reading, self._stream = reading, text.stream
        self._buffer, self._at, self._line = "", 0, 1

    def peek(self) -> str:
        """The next character that is not a space; empty at the end."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._buffer) or not self._fill():
                return self._buffer[self._at : self._at + 1]

    def value(self) -> tuple[str, Any]:
        self.peek()
        place = f"line {self._line}"
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
                _check_nesting(value)
            except RecursionError:
                raise self._reading.refusal(_TOO_DEEP, place) from None
            except ValueError as error:
                if len(self._buffer) - self._at > limits.MAX_RECORD_CHARACTERS:
                    raise self._reading.refusal(
                        f"starts a JSON value that is broken, or past the limit of "
                        f"{limits.MAX_RECORD_CHARACTERS:,} characters. Save the records as JSON Lines.",
                        place,
                    ) from error
                if not self._fill():  # Or else the value may only be cut by the buffer's end.
                    self._advance(getattr(error, "pos", self._at))
                    self._refuse(getattr(error, "msg", str(error)))
            else:
                self._advance(end)
                return place, value

    def list_items(self) -> Iterator[tuple[str, Any]]:
        self._at += 1
        number = 0
        while self.peek() != "]":
            place, value = self.value()
            number += 1
            yield f"{place}, record {number}", value
            if self.peek() == ",":
                self._at += 1
            elif self.peek() != "]":
                self._refuse("Expecting ',' or ']'")
        self._at += 1

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _fill(self) -> bool:
        more = self._stream.read(max(_CHUNK_CHARACTERS, len(self._buffer) - self._at))
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _refuse(self, reason: str) -> NoReturn:
        raise self._reading.refusal(f"is not valid JSON ({reason}). Fix it there.", f"line {self._line}")


def _reason(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return str(error)


def _check_nesting(value: Any) -> None:
    """Python's own limit depends on its version and on the caller's depth."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    raise RecursionError
