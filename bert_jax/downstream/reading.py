"""Turns files, or inputs in memory, into examples. Each task says how, in a subclass of `Reader`."""

import itertools
import logging
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bert_jax.config import TaskConfig, TextConfig
from bert_jax.data.readers import Reading, find_sources, tables
from bert_jax.data.readers.decoding import Text, is_unicode
from bert_jax.downstream.columns import Columns
from bert_jax.downstream.examples import Example
from bert_jax.errors import InputError
from bert_jax.files import PathLike

log = logging.getLogger(__name__)

# A file, folder, glob or tfds:NAME; or else the inputs themselves. Paths in a list are `os.PathLike`.
Data = PathLike | Iterable[Any]
Record = Mapping[str, Any]

_RECORDS_SAMPLED = 200


class BadRecordError(Exception):
    """What is wrong with one record, and what to do, as the rest of a sentence that starts with its place."""


class Reader(ABC):
    def __init__(self, settings: TaskConfig, trained_on: Sequence[str], *, labelled: bool) -> None:
        """`trained_on` are the columns in which the model's training file had its text."""
        self.settings, self.trained_on, self.labelled = settings, tuple(trained_on), labelled
        self.text_columns: tuple[str, ...] = ()

    @abstractmethod
    def examples(self, columns: Columns, records: Iterable[tuple[str, Record]]) -> Iterator[Example]:
        """Those of one file, whose `records` come with their places."""

    def read_text(self, reading: Reading, text: Text) -> tables.Records:
        is_table = self.labelled or len(self.trained_on) > 1 or tables.is_table(reading, text)
        return (tables.delimited_records if is_table else tables.line_records)(reading, text)

    def as_record(self, value: Any) -> Record:
        if isinstance(value, Mapping):
            return value
        if isinstance(value, list | tuple) and len(value) == 2:
            return {"text": value[0], "text_pair": value[1]}
        return {"text": value}

    def __call__(self, data: Data, text: TextConfig) -> Iterator[Example]:
        whole = Reading(text, said=set())
        for _, group in itertools.groupby(self._records(data, whole), lambda item: id(item[0])):
            first = list(itertools.islice(group, _RECORDS_SAMPLED))
            reading = first[0][0]
            records = ((place, self.as_record(value)) for _, place, value in itertools.chain(first, group))
            yield from self.examples(
                Columns(reading, [self.as_record(value) for *_, value in first]), records
            )
        if whole.tally.skipped_records:
            log.warning(
                "Left out %s bad record(s). The first: %s",
                *(f"{whole.tally.skipped_records:,}", whole.tally.first_skipped[0]),
            )

    def _records(self, data: Data, whole: Reading) -> Iterator[tuple[Reading, str, Any]]:
        items = iter([data] if isinstance(data, str | os.PathLike | Mapping) else data)
        first = list(itertools.islice(items, 1))
        if not isinstance(data, str) and not (first and isinstance(first[0], os.PathLike)):
            reading = Reading(whole.config, tally=whole.tally, name="The list")
            yield from ((reading, f"item {n}", x) for n, x in enumerate(itertools.chain(first, items)))
            return
        for source in find_sources([os.fspath(path) for path in (*first, *items)]):
            count = 0
            for item in tables.read_table(source, whole, self.read_text):
                count += 1
                yield item
            if not count:
                raise InputError(f"{source.name} holds no examples. Check that it was written in full.")


def each_example(reading: Reading, records: Iterable[tuple[str, Record]], parse: Any) -> Iterator[Example]:
    """`parse(record)` gives an example's parts and label, or raises BadRecordError."""
    for place, record in records:
        try:
            parts, label = parse(record)
        except BadRecordError as problem:
            reading.bad_record(*(*problem.args, place)[:2])
        else:
            known_as = record.get("id")
            yield Example(
                f"{reading.name}, {place}", parts, label, None if known_as is None else str(known_as)
            )


def text_in(record: Record, column: str) -> str:
    if column not in record:
        raise BadRecordError(f"has no `{column}`. Give every record the same fields.")
    return as_text(record[column], column)


def as_text(value: Any, column: str) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, dict | list | tuple):
        raise BadRecordError(f"holds a {type(value).__name__} in `{column}`, where text should be. Check it.")
    if not is_unicode(text := "" if value is None else str(value)):
        raise BadRecordError(f"holds something in `{column}` that is not valid Unicode. Remove it.")
    return text


def label_in(record: Record, column: str) -> str:
    """One spelling for 1, 1.0 and " 1"."""
    value = record.get(column)
    is_absent = isinstance(value, float) and math.isnan(value)
    if is_absent or not (label := as_text(value, column).strip()):
        raise BadRecordError(f"has nothing in `{column}`. Give it a label.")
    whole, point, fraction = label.partition(".")
    return whole if point and not fraction.strip("0") and whole.lstrip("-").isdigit() else label
