"""Reads words and their tags: CoNLL, CoNLL-U, a record for each sentence, or a row for each word."""

import ast
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from bert_jax.data.readers import Reading, conll, names, tables
from bert_jax.data.readers.decoding import Text
from bert_jax.downstream.columns import Columns
from bert_jax.downstream.examples import Example
from bert_jax.downstream.reading import BadRecordError, Reader, Record, as_text, each_example

_WORDS = "tokens", "words", "form", "token", "word", "text", "sentence"
_TAGS = "ner_tags", "tags", "labels", "tag", "label", "ner", "upos", "pos_tags", "pos"
_SENTENCE_NUMBERS = "sentence_id", "sent_id", "sentence", "sentence_idx"


class Tags(list[str]):
    """A sentence's tags. `places` has the line of each, where words have their own lines."""

    places: list[str] | None = None


class TaggedReader(Reader):
    def read_text(self, reading: Reading, text: Text) -> tables.Records:
        suffix, header = (
            names.suffix(reading.name),
            Columns(reading, [dict.fromkeys(text.first_line.split("\t"))]),
        )
        wanted = [name for name in (self.settings.text_column, self.settings.label_column) if name]
        named = [name for name in (*_WORDS, *_TAGS, *wanted) if not name.isdigit() and header.named(name)]
        if suffix == "csv" or len(set(named)) > 1 or (named and suffix == "tsv" and not self.labelled):
            return tables.delimited_records(reading, text)
        if (
            self.labelled
            or suffix in ("conll", "conllu", "iob", "iob2", "bio")
            or conll.looks_like_conll(text)
        ):
            return conll.conll_records(reading, text)
        return tables.line_records(reading, text)

    def as_record(self, value: Any) -> Record:
        return {"tokens": value} if isinstance(value, list | tuple) else super().as_record(value)

    def examples(self, columns: Columns, records: Iterable[tuple[str, Record]]) -> Iterator[Example]:
        numbered = [name for name in columns.names if name.isdigit()]
        words = columns.chosen(self.settings, "text_column", *_WORDS, *numbered[:1])
        if words is None:
            raise columns.refusal("has no `tokens` column", "text_column")
        tags = (
            columns.chosen(self.settings, "label_column", *_TAGS, *numbered[:0:-1]) if self.labelled else None
        )
        if self.labelled and tags is None:
            raise columns.refusal("has no column of tags", "label_column")
        columns.describe({"words": [words], "tags": [tags] if tags else []})
        if words == columns.named("token", "word"):
            records = _by_sentence(columns, records)

        def parse(record: Record) -> tuple[tuple[str, ...], Tags | None]:
            parts = tuple(_items(record, words))
            if tags is None:
                return parts, None
            label = Tags(tag.strip() for tag in _items(record, tags))
            if len(label) != len(parts) or not all(label):
                raise BadRecordError(
                    f"has {len(parts)} words and {sum(map(bool, label))} tags. Give each one tag."
                )
            label.places = [f"{columns.reading.name}, {line}" for line in record.get("lines", ())] or None
            return parts, label

        return each_example(columns.reading, records, parse)


def _items(record: Record, column: str) -> list[str]:
    """From a list, a list that was saved into a cell, or text with spaces."""
    if column not in record:
        raise BadRecordError(f"has no `{column}`. Give every record the same fields.")
    value = record[column]
    if isinstance(value, str) and re.fullmatch(r"\[(['\"\d].*)?\]", value, re.DOTALL):
        for parse in (json.loads, _python_list):
            with suppress(ValueError, SyntaxError, RecursionError):
                return [as_text(item, column) for item in parse(value)]
    if isinstance(value, list | tuple):
        return [as_text(item, column) for item in value]
    return as_text(value, column).split()


def _python_list(text: str) -> list[Any]:
    """As Python prints a list, or NumPy an array, with no commas."""
    item = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+"""
    if re.sub(rf"{item}|[\s,]", "", text) != "[]":
        raise ValueError(text)
    return [ast.literal_eval(found) for found in re.findall(item, text)]


def _by_sentence(columns: Columns, rows: Iterable[tuple[str, Record]]) -> Iterator[tuple[str, Record]]:
    """Joins rows of one word each. The number of their sentence may stand on its first row alone."""
    number, current = columns.named(*_SENTENCE_NUMBERS), None
    if number is None:
        raise columns.reading.refusal(
            "has a word in each row. Add a `sentence_id` column, or save it as CoNLL, with no header."
        )

    def sentence_of(row: tuple[str, Record]) -> Any:
        nonlocal current
        if row[1].get(number) not in (None, ""):
            current = row[1][number]
        return current

    for _, group in itertools.groupby(rows, sentence_of):
        places, words = zip(*group, strict=True)
        joined = {name: [word.get(name) for word in words] for name in columns.names if name != "id"}
        yield places[0], joined | {"lines": places}
