"""Bytes to lines. A byte-order mark decides the encoding, then text.encoding, and otherwise it is UTF-8."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from bert_jax.data.readers import context as limits
from bert_jax.data.readers import names
from bert_jax.data.readers.context import NOT_UNICODE, ReadContext
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.streams import Content, read_files
from bert_jax.errors import InputError

_MARKED_ENCODINGS = "utf-8-sig", "utf-16", "utf-32"
TABLE_SUFFIXES = "csv", "tsv", "tab"
_BINARY = re.compile(r"(?:[^\0]{0,100}\0){3}")
_LONE_RETURN = "has a carriage return inside it. In a file with line feeds, only they end a line."


@dataclass(frozen=True)
class Text:
    head: list[str]  # The first lines, without their ends. The last may be cut.
    is_whole: bool  # Whether `head` is all of the file.
    stream: io.TextIOWrapper  # From the start. A line ends in \n, perhaps after \r.

    @property
    def whole_lines(self) -> list[str]:
        return self.head if self.is_whole else self.head[:-1]

    @property
    def first_line(self) -> str:
        return next((line.strip() for line in self.head if line.strip()), "")


def decode(context: ReadContext, content: Content) -> Text:
    marked = json.detect_encoding(content.head)
    encoding = marked if marked in _MARKED_ENCODINGS else context.config.encoding or "utf-8"
    try:
        head = io.TextIOWrapper(io.BytesIO(content.head), encoding, "replace", newline="").read()
    except LookupError as error:
        raise InputError(f"text.encoding={encoding} is not an encoding. Try cp1252 or utf-16-le.") from error
    if _BINARY.match(head):
        raise context.refusal(
            "is a binary file. Convert it to text or JSON Lines; or, if it is UTF-16 with no "
            "byte-order mark, set text.encoding=utf-16-le."
        )
    head = head.lstrip("\ufeff")
    if under_earlier_rules() or _ends_lines_with_returns(context, head):
        lines, newline = re.split(r"\r\n?|\n", head), None
    else:
        lines, newline = [line.rstrip("\r") for line in head.split("\n")], "\n"
    # Bad bytes become lone surrogates, so that the record that holds them can be named or skipped.
    stream = io.TextIOWrapper(content.stream, encoding, "surrogateescape", newline=newline)
    return Text(lines, content.is_whole, stream)


def _ends_lines_with_returns(context: ReadContext, head: str) -> bool:
    """In a file with line feeds only they end a line, as for `wc -l`, so that results line up with it.

    Excel for the Mac ends rows with carriage returns, and has line feeds inside quoted cells.
    """
    if names.suffix(context.name) in TABLE_SUFFIXES:
        head = re.sub(r'"[^"]*("|\Z)', "", head).rstrip("\n")
    return "\r" in head and "\n" not in head


def numbered_lines(context: ReadContext, text: Text) -> Iterator[tuple[int, str]]:
    """Each line with its end, numbered from 1."""
    number, limit = 0, limits.MAX_RECORD_CHARACTERS
    while line := text.stream.readline(limit + 1):
        number += 1
        if len(line) > limit and not line.endswith("\n"):
            context.too_long(f"line {number}")
            while (line := text.stream.readline(1 << 20)) and not line.endswith("\n"):
                pass
        elif is_unicode(line):
            if "\r" in line:
                line = line.rstrip("\r\n") + "\n"
            if "\r" in line:
                context.warn(_LONE_RETURN, f"line {number}")
            yield number, line.lstrip("\ufeff")  # Concatenated files keep their byte-order marks.
        else:
            context.bad_record(NOT_UNICODE, f"line {number}")


def file_lines(context: ReadContext) -> Iterator[str]:
    """Every line of the file `context.name`, blank ones too, without its end."""
    lines = read_files(context, lambda file, content: numbered_lines(file, decode(file, content)))
    return (line.removesuffix("\n") for _, line in lines)


def is_unicode(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
