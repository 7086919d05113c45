"""Bytes to lines. A byte-order mark decides the encoding, then text.encoding, and otherwise it is UTF-8."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass

from bert_jax.data.readers import reading as limits
from bert_jax.data.readers.reading import Reading
from bert_jax.data.readers.streams import Content
from bert_jax.errors import InputError

# Bytes that cannot be decoded become a lone surrogate, so that the record holding them can be named.
_MARK_BAD_BYTES = "bert_jax.mark"
codecs.register_error(_MARK_BAD_BYTES, lambda error: ("\udcff", getattr(error, "end", 0)))

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
NOT_UNICODE = (
    "holds bytes that are not valid text. If the file is not UTF-8, name its encoding, "
    "such as text.encoding=cp1252."
)


@dataclass(frozen=True)
class Text:
    head: list[str]  # The first lines, without their ends. The last may be cut.
    is_whole: bool  # Whether `head` is all of the file.
    stream: io.TextIOWrapper  # From the start, with every line end as \n.

    @property
    def first_line(self) -> str:
        return next((line.strip() for line in self.head if line.strip()), "")


def decode(reading: Reading, content: Content) -> Text:
    marked = next((name for mark, name in _BYTE_ORDER_MARKS if content.head.startswith(mark)), None)
    encoding = marked or reading.config.encoding or "utf-8"
    try:
        head = io.TextIOWrapper(io.BytesIO(content.head), encoding, _MARK_BAD_BYTES).read()
    except LookupError as error:
        raise InputError(f"text.encoding={encoding} is not an encoding. Try cp1252 or utf-16-le.") from error
    except UnicodeError as error:
        raise reading.refusal(
            f"is not {encoding} ({error}). Correct text.encoding, such as to utf-16-le."
        ) from error
    if head.count("\0") > len(head) / 200:
        raise reading.refusal(
            "is not text: it is full of zero bytes. If it is UTF-16 with no byte-order mark, "
            "set text.encoding=utf-16-le; otherwise convert it to text or JSON Lines."
        )
    stream = io.TextIOWrapper(content.stream, encoding, _MARK_BAD_BYTES)
    return Text(head.lstrip("\ufeff").replace("\udcff", "\ufffd").split("\n"), content.is_whole, stream)


def numbered_lines(reading: Reading, text: Text) -> Iterator[tuple[int, str]]:
    """Each line with its end, numbered from 1."""
    number, limit = 0, limits.MAX_RECORD_CHARACTERS
    while line := text.stream.readline(limit + 1):
        number += 1
        if len(line) > limit and not line.endswith("\n"):
            reading.too_long(f"line {number}")
            while (line := text.stream.readline(1 << 20)) and not line.endswith("\n"):
                pass
        elif is_unicode(line):
            yield number, line.lstrip("\ufeff")  # Files that were joined keep their marks.
        else:
            reading.bad_record(NOT_UNICODE, f"line {number}")


def is_unicode(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
