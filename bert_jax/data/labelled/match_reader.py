"""Reads the records that search models learn from: pairs, triplets, labelled pairs, or documents."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from bert_jax.data.labelled import cells
from bert_jax.data.labelled.cells import BadRecordError, Record, as_text
from bert_jax.data.labelled.columns import LABEL_NAMES, Columns
from bert_jax.data.labelled.reading import Reader, Records
from bert_jax.data.readers import ReadContext, TableHints, Text, delimited, names, plain
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.fields import plain_name
from bert_jax.errors import InputError

DOCUMENT = "document"  # The label of a `(title, text)` example.
PAIR = "pair"  # The label of a `(query, positive, *negatives)` example.
NO_LABEL = "none"  # As the value of task.label_column, it says that all pairs match.

_QUERIES = "anchor", "query", "question"
_POSITIVES = "positive", "positives", "pos", "passage", "document", "context", "answer", "response", "text"
_KINDS = "passage", "ctx", "context", "doc", "document", "text", "answer", "response", "sentence", "example"
# Such as DPR's `positive_ctxs` and Tevatron's `positive_passages`.
_NAMED_POSITIVES = tuple(f"{x}_{kind}{s}" for x in ("positive", "pos") for kind in _KINDS for s in ("", "s"))
_NEGATIVE = re.compile(rf"(hard)?neg(ative)?s?(?P<kind>{'|'.join(_KINDS)})?(?(kind)s?)\d*")
_MOST_LABELS = 5


@dataclass
class MatchReader(Reader):
    """An example's label is DOCUMENT, PAIR, or the label column's name and cell, which is read later."""

    hints = TableHints(names=(*_QUERIES, *_POSITIVES, "negative"))
    also_suffixes = ("md", "markdown", "rst")

    def open(self, columns: Columns, records: Records) -> Records:
        negatives = _negatives(columns)
        texts = _texts(columns, negatives)
        if names.suffix(columns.reading.name) not in delimited.SUFFIXES:
            columns.refuse_halves(texts)
        self.text_columns, self._negatives = texts[:2], [*texts[2:], *negatives]
        if len(texts) == 1:
            self._title = title if (title := columns.named("title")) not in texts else None
            self.label_columns = []
            self.check_unread(columns)
            columns.describe(title=self._title, text=self.text_columns)
            return records
        self.label_columns = [] if self._negatives else _label(columns, texts)
        for name in self.label_columns:
            self.stored_labels = tuple(columns.reading.classes.get(name) or self.stored_labels)
        columns.refuse_unread(
            texts[:2],
            [*self._negatives, *self.label_columns, columns.named("answers")],
            "Rename a column of negatives to `negative`. Otherwise set task.text_column and "
            "task.second_column, each of which may join several columns with commas",
        )
        columns.describe(
            query=texts[:1], match=texts[1:2], negatives=self._negatives, label=self.label_columns
        )
        return _for_each_positive(columns.reading, records, texts[1])

    def columns_read(self) -> list[str]:
        return [*super().columns_read(), *self._negatives]

    def parts(self, record: Record) -> tuple[str, ...]:
        texts = [cells.text_in(record, column) for column in self.text_columns]
        if len(texts) == 1:
            return as_text(record.get(self._title), self._title) if self._title else "", texts[0]
        for column, text in zip(self.text_columns, texts, strict=True):
            if not text.strip():
                raise BadRecordError(f"has nothing in `{column}`. Give it a text, or remove the record.")
        for column in self._negatives:
            listed = _texts_listed(value := record.get(column))
            negatives = (as_text(_passage(x), column) for x in ([value] if listed is None else listed))
            texts += filter(str.strip, negatives)
        return tuple(texts)

    def label(self, record: Record, parts: tuple[str, ...]) -> object:
        if self.label_columns:
            return self.label_columns[0], cells.without_zero_fraction(super().label(record, parts))
        return DOCUMENT if len(self.text_columns) == 1 else PAIR

    def read_text(self, reading: ReadContext, text: Text) -> Records:
        """Plain text has its documents where pretraining finds them."""
        if plain.WIKI_START.match(text.first_line):
            documents = plain.read_wiki_docs(reading, text)
        elif delimited.is_table(reading, text):
            return delimited.records(reading, text)
        else:
            documents = plain.read_plain(reading, text)
        return ((f"document {number}", {"text": x}) for number, x in enumerate(documents, 1))


def _negatives(columns: Columns) -> list[str]:
    found = [(name, x) for name in columns.names if (x := _NEGATIVE.fullmatch(plain_name(name)))]
    if under_earlier_rules():
        return [name for name, match in found if not match["kind"]]
    chosen = [columns.named(x) for x in (columns.settings.text_column, columns.settings.second_column) if x]
    hard_first = sorted((name for name, _ in found), key=lambda name: "hard" not in name.casefold())
    return [name for name in hard_first if name not in chosen]


def _for_each_positive(reading: ReadContext, records: Records, column: str) -> Records:
    """A record that lists no positive is left out: DPR's files have many such questions."""
    left_out = 0
    for where, record in records:
        positives = _texts_listed(value := record.get(column))
        if positives is None:
            yield where, {**record, column: _passage(value)} if isinstance(value, Mapping) else record
        else:
            left_out += not positives
            yield from ((where, {**record, column: _passage(positive)}) for positive in positives)
    if left_out:
        reading.warn(f"has {left_out:,} record(s) with an empty list in `{column}`, which are left out.")


def _passage(value: object) -> object:
    """DPR and Tevatron give a passage as a record. Its title goes before its text, as in BEIR."""
    if isinstance(value, Mapping) and "text" in value:
        return f"{as_text(value.get('title'), 'title')} {as_text(value['text'], 'text')}".strip()
    return value


def _texts(columns: Columns, negatives: list[str]) -> tuple[str, ...]:
    """A document's column; or the query's, the positive's and, with no header, those of negatives."""
    if columns.settings.text_column or columns.settings.second_column:
        return columns.texts(())
    positives = _POSITIVES if under_earlier_rules() else (*_POSITIVES[:3], *_NAMED_POSITIVES, *_POSITIVES[3:])
    if (query := columns.named(*_QUERIES)) and (positive := columns.named(*positives)):
        return query, positive
    with suppress(InputError):
        if columns.is_named_pair(pair := columns.texts(())):
            return pair
    others = columns.besides(columns.named("title"), *negatives)
    if all(map(str.isdigit, columns.names)):
        others = [name for name in others if not _may_be_label(columns, name)]
        if others and all(columns.is_prose(name, words=2) for name in others):
            return tuple(others)
    elif len(prose := [name for name in others if name == query or columns.is_prose(name)]) == 2:
        columns.reading.warn(
            f"has prose in `{prose[0]}` and `{prose[1]}`, which are read as a query and its match. "
            "Otherwise set task.text_column, and for a pair task.second_column."
        )
        return tuple(prose)
    elif len(prose) < 2 and not negatives:
        return (text,) if (text := columns.named("text")) else tuple(prose) or columns.texts(())
    raise columns.refusal(
        "does not make clear which columns hold the query and its match (task.second_column)", "text_column"
    )


def _label(columns: Columns, texts: tuple[str, ...]) -> list[str]:
    """Without their label, pairs that do not match would be learned as matches."""
    if columns.settings.label_column == NO_LABEL and not columns.named(NO_LABEL):
        return []
    if (named := columns.chosen("label_column", *LABEL_NAMES, "relevance")) and named not in texts:
        return [named]
    found = [name for name in columns.besides(*texts) if _may_be_label(columns, name)]
    if not found or (len(found) == 1 and found[0].isdigit()):
        return found
    raise columns.reading.refusal(
        f"has `{found[0]}`, which may say which pairs match. If so, set task.label_column={found[0]}; "
        f"if all pairs match, set task.label_column={NO_LABEL}."
    )


def _may_be_label(columns: Columns, name: str) -> bool:
    values = set(columns.values(name))
    is_short = all(len(value.split()) <= 2 for value in values)
    return columns.holds_numbers(name) or (is_short and 1 < len(values) <= _MOST_LABELS)


def _texts_listed(value: object) -> list[object] | None:
    """None for one text, even one such as `[1]`."""
    if isinstance(value, str) and value.strip() == "[]" and not under_earlier_rules():
        return []
    # Hugging Face Datasets stores a list of records as a record of lists.
    if isinstance(value, Mapping) and isinstance(texts := value.get("text"), list):
        titles = value.get("title") or [None] * len(texts)
        return [{"title": title, "text": text} for title, text in zip(titles, texts, strict=False)]
    if isinstance(value, str) and value.startswith(('[{"', "[{'")) and not under_earlier_rules():
        for parse in (json.loads, ast.literal_eval):  # Records that were saved into a cell.
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                if all("text" in item for item in parse(value)):
                    return list(parse(value))
    listed = cells.as_list(value)
    return None if listed is None or (isinstance(value, str) and str not in map(type, listed)) else listed
