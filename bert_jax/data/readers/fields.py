"""Finds the text in records that have fields: JSON, CSV, Parquet, Arrow and TFDS."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bert_jax.data.readers import reading as limits
from bert_jax.data.readers.decoding import NOT_UNICODE, is_unicode
from bert_jax.data.readers.reading import Reading

RECORDS_SAMPLED = 50
_PROSE_CHARACTERS = 30  # On average. Less is a title or a label.
_CLEAR_SHARE = 0.8


def match_field(reading: Reading, fields: Iterable[str]) -> str | None:
    """text.field, or `text`, as these fields spell it."""
    wanted = reading.config.field or "text"
    matches = [field for field in fields if field.strip().casefold() == wanted.strip().casefold()]
    return wanted if wanted in matches else next(iter(matches), None)


def choose_field(reading: Reading, sample: Sequence[Mapping[str, Any]], place: str = "") -> str:
    """The field that was asked for, or `text`, or the only one that holds prose."""
    records = [dict(_flatten(record)) for record in sample]
    fields = list(dict.fromkeys(field for record in records for field in record))
    if (field := match_field(reading, fields)) is not None:
        return field
    listed = ", ".join(f"`{field[:40]}`" for field in fields[:20]) or "none"
    if reading.config.field:
        raise reading.refusal(
            f"has no `{reading.config.field}` field. Set text.field to one of: {listed}.", place
        )

    prose: Counter[str] = Counter()
    for record in records:
        for field, value in record.items():
            # Addresses and hashes are long too, but are ASCII with no spaces.
            if (text := _as_text(value)) and (" " in text or not text.isascii()):
                prose[field] += len(text)
    for field, size in prose.most_common(1):
        if size >= _PROSE_CHARACTERS * len(records) and size >= _CLEAR_SHARE * prose.total():
            return field
    raise reading.refusal(
        f"has no `text` field, and no other clearly holds the text. Set text.field to one of: {listed}.",
        place,
    )


def read_records(reading: Reading, form: str, records: Iterable[tuple[str, Any]]) -> Iterator[str]:
    """The text of each record. `records` gives each with its place, such as `line 3`."""
    records, first = iter(records), []
    for place, record in itertools.islice(records, RECORDS_SAMPLED):
        first.append((place, record))
        if isinstance(record, dict) and match_field(reading, record):
            break
    if not first:
        return
    sample = [(place, record) for place, record in first if isinstance(record, dict)]
    field = choose_field(reading, [record for _, record in sample], sample[0][0]) if sample else None
    describe_field(reading, form, field)
    for place, record in itertools.chain(first, records):
        if not isinstance(record, dict):
            yield from read_value(reading, record, place)
        elif (value := _look_up(record, field or "text")) is not ...:
            yield from read_value(reading, value, place)
        else:
            reading.bad_record(f"has no `{field or 'text'}` field. Add one, or check text.field.", place)


def describe_field(reading: Reading, form: str, field: str | None) -> None:
    guessed = field is not None and match_field(reading, [field]) is None
    reading.describe(
        form if field is None else f"{form} with the text in `{field}`",
        "It has no `text` field. If that is the wrong one, set text.field." if guessed else "",
    )


def read_value(reading: Reading, value: Any, place: str) -> Iterator[str]:
    """The document in one value, if it is a good one."""
    if (text := _as_text(value)) is None:
        problem = f"holds a value of type {type(value).__name__} where its text should be. Check text.field."
        reading.bad_record(problem, place)
    elif len(text) > limits.MAX_RECORD_CHARACTERS:
        reading.too_long(place)
    elif not is_unicode(text):
        half_pair = "holds half of a surrogate pair, such as an emoji that was cut in two. Remove it."
        reading.bad_record(NOT_UNICODE if "\udcff" in text else half_pair, place)
    else:
        yield text


def _as_text(value: Any) -> str | None:
    """A list of strings is a document's paragraphs or sentences."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return "\udcff"
    if isinstance(value, list) and all(isinstance(item, str | bytes | None) for item in value):
        return "\n".join(_as_text(item) or "" for item in value)
    return "" if value is None else None


def _flatten(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _look_up(record: dict[str, Any], field: str) -> Any:
    """The value, or ... if there is none. `a.b` is `b` inside `a`."""
    if field in record:
        return record[field]
    return next((value for key, value in _flatten(record) if key.casefold() == field.casefold()), ...)
