"""Turns files, or inputs in memory, into examples. A task with other records subclasses `Reader`."""

import itertools
import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from bert_jax.config import Config
from bert_jax.data.labelled import cells
from bert_jax.data.labelled.cells import BadRecordError, Record, is_missing, text_in
from bert_jax.data.labelled.columns import LABEL_NAMES, Columns
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.totals import without_totals
from bert_jax.data.readers import Data as Data
from bert_jax.data.readers import ReadContext, delimited, find_sources, grid, memory, splits, tables
from bert_jax.data.readers.context import IN_MEMORY, TableHints
from bert_jax.data.readers.decoding import Text
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.fields import TITLES
from bert_jax.data.readers.sources import refuse_test_split
from bert_jax.errors import InputError

log = logging.getLogger(__name__)

Records = Iterable[tuple[str, Record]]  # Each with its location, such as `line 3`.
_Row = tuple[ReadContext, str, Any, int]  # The file, the location, the record and its number.

_RECORDS_SAMPLED = 200
_NO_NUMBER = re.compile(r"(?i)nan|n/?a|<na>|null|-?inf(inity)?")  # As tools write a missing number.


@dataclass
class Reader:
    """Reads a text or a pair from each record, and if `labelled` its label.

    A list of strings is the texts themselves, unless it should have labels: then it is paths.
    """

    hints: ClassVar[TableHints] = TableHints()
    also_suffixes: ClassVar[tuple[str, ...]] = ()  # Of files in a folder that are data for this reader.

    config: Config
    labelled: bool = False
    trained_on: tuple[str, ...] = ()  # The columns in which the model's training file had its text.
    labels: tuple[str, ...] = ()  # The model's labels, once it has them.
    text_columns: tuple[str, ...] = ()  # The text columns of the file that was read last.
    label_columns: list[str] = field(default_factory=list, init=False)  # Likewise its label columns.
    stored_labels: tuple[str, ...] = ()  # The class names that the data stores for its labels, in its order.
    keep_records: bool = False  # Whether each example carries all of its columns.
    one_text: bool = False  # For vectors: a title goes before its text, and a pair has to be asked for.
    _has_numbers: bool = field(default=False, init=False)  # Whether the labels are class numbers.
    _title: str | None = field(default=None, init=False)

    def __call__(self, data: Data) -> Iterator[Example]:
        task = self.config.task
        named = (task.text_column, task.second_column, task.label_column, *self.trained_on)
        names = (*self.hints.names, *(name for name in named if name and not name.isdigit()))
        if not under_earlier_rules():
            names += tuple(x for name in named if name for x in name.split(",") if not x.isdigit())
        hints = replace(self.hints, names=names, needs_columns=self.labelled or len(self.trained_on) > 1)
        whole = ReadContext(self.config.text, logged=set(), hints=hints)
        for _, rows in itertools.groupby(self._rows(data, whole), lambda row: id(row[0])):
            yield from self._examples(rows)
        if skipped := whole.tally.skipped_records:
            log.warning(f"Left out {skipped:,} bad record(s). The first: {whole.tally.first_skipped[0]}")

    @property
    def trains(self) -> bool:
        """Whether the examples train a model or pick its epoch. Only fine-tuning sets task.name."""
        return self.labelled and self.config.task.name is not None and not under_earlier_rules()

    def open(self, columns: Columns, records: Records) -> Records:
        """Chooses the columns of one file, and gives a record for each of its examples."""
        texts = self.text_columns = columns.texts(self.trained_on)
        if len(self.trained_on) < 2:
            columns.refuse_halves(texts)
        is_guessed = not (self.trained_on or columns.settings.text_column or all(map(str.isdigit, texts)))
        if self.one_text and columns.settings.text_column is None:
            texts = self.text_columns = self._single_text(columns, texts)
        elif len(texts) > 1 and is_guessed and not columns.is_named_pair(texts):
            columns.reading.warn(
                f"has prose in `{texts[0]}` and `{texts[1]}`, which are read as a pair. "
                "If only one is the text, set task.text_column."
            )
        if self.trained_on and len(texts) != len(self.trained_on):
            found, wanted = (("one text", "a pair of texts")[len(x) - 1] for x in (texts, self.trained_on))
            raise columns.refusal(f"has {found} in each record, and the model takes {wanted}", "text_column")
        self.label_columns = self.find_labels(columns) if self.labelled else []
        self._has_numbers = any(map(columns.mostly_numbers, self.label_columns)) and not under_earlier_rules()
        if not columns.remembered(self.trained_on):
            self.check_unread(columns)
        if len(self.label_columns) == 1 and (stored := columns.reading.classes.get(self.label_columns[0])):
            self.stored_labels = tuple(dict.fromkeys([*self.stored_labels, *stored]))
        columns.describe(title=self._title, text=self.text_columns, label=self.label_columns)
        return records

    def check_unread(self, columns: Columns) -> None:
        """A title goes before its text. Any other prose that would be dropped is asked about."""
        usual = columns.settings.label_column or "label", *LABEL_NAMES
        others = [self._title, *(self.label_columns or map(columns.named, usual))]
        title = columns.named(*TITLES)
        if len(self.text_columns) == 1 and title in columns.unread([*self.text_columns, *others]):
            self.text_columns = (f"{title},{self.text_columns[0]}",)
        columns.refuse_unread(self.text_columns, others)

    def columns_read(self) -> list[str]:
        """The columns used in the file that was opened last, in which a spreadsheet's error is refused."""
        return [*filter(None, [self._title]), *self.text_columns, *self.label_columns]

    def find_labels(self, columns: Columns) -> list[str]:
        return [columns.label(self.text_columns)]

    def parts(self, record: Record) -> tuple[str, ...]:
        if self._title:
            title, text = cells.as_text(record.get(self._title), self._title), self.text_columns[-1]
            return (f"{title} {text_in(record, text)}".strip(),)
        return tuple(text_in(record, column) for column in self.text_columns)

    def label(self, record: Record, parts: tuple[str, ...]) -> Any:
        (column,) = self.label_columns
        if not (label := cells.as_label(record.get(column), column)):
            raise BadRecordError(f"has nothing in `{column}`. Give it a label.")
        if self._has_numbers and _NO_NUMBER.fullmatch(label):
            task = self.config.task
            if label not in (*self.labels, *task.labels, *(task.unlabelled or ())):
                raise BadRecordError(
                    f"has `{label}` in `{column}`, where other rows have numbers. Give it a label, or if "
                    "it is a class, list all classes in task.labels."
                )
        return label

    def read_text(self, reading: ReadContext, text: Text) -> Records:
        """The records of a file that is neither JSON nor columnar."""
        return (delimited.records if reading.hints.needs_columns else tables.text_records)(reading, text)

    def as_record(self, value: Any) -> Record:
        if isinstance(value, list | tuple) and self.labelled:
            return {str(number): item for number, item in enumerate(value, 1)}
        if isinstance(value, list | tuple) and len(value) == 2:
            return {"text": value[0], "text_pair": value[1]}
        return value if isinstance(value, Mapping) else {"text": value}

    def _single_text(self, columns: Columns, texts: tuple[str, ...]) -> tuple[str, ...]:
        title = columns.named("title")
        others = tuple(name for name in texts if name != title)
        self._title = title if len(others) == 1 else None
        if len(others) == 1:
            return others
        if len(texts) > 1 and texts[1] != columns.named("text_pair"):
            both = f"has two texts in each record, `{texts[0]}` and `{texts[1]}`"
            if not columns.is_named_pair(texts):
                raise columns.reading.refusal(
                    f"{both}. Set task.text_column to one, or to {texts[0]},{texts[1]} to join them."
                )
            columns.reading.warn(f"{both}, which get one vector. For one of them, set task.text_column.")
        return texts

    def _examples(self, rows: Iterator[_Row]) -> Iterator[Example]:
        """The examples of one file."""
        first = list(itertools.islice(rows, _RECORDS_SAMPLED))
        reading, row = first[0][0], first[0][3] - 1
        columns = Columns(reading, self.config.task, [self.as_record(value) for _, _, value, _ in first])
        id_column = columns.id() or "id"
        taken: deque[tuple[str, int]] = deque()  # `open` may join rows or split them, and may look ahead.

        def records() -> Records:
            for _, where, value, number in itertools.chain(first, rows):
                taken.append((where, number))
                yield where, self.as_record(value)

        checked: Records = records()
        if self.labelled:
            # The labels' column marks no split, since a class may be called `test`.
            labels = columns.named(columns.settings.label_column or "label", *LABEL_NAMES)
            marking = [x for x in columns.names if x != labels and splits.marks_splits(x, columns.values(x))]
            checked = splits.checked_for_test_rows(reading, marking, checked, trains=self.trains)
        opened = self.open(columns, checked)
        if self.label_columns and not under_earlier_rules():
            opened = without_totals(reading, opened, self.label_columns[0])
        else:
            opened = grid.warn_of_totals(reading, opened)
        # In JSON or in a list, `#N/A` is a text like any other. As a label it never is.
        read = self.columns_read() if reading.shape else self.label_columns
        read = [column for name in read for column in cells.columns_in(name, columns.names)]
        for where, record in opened:
            while taken and taken[0][0] != where:
                taken.popleft()
            row = taken.popleft()[1] if taken else row + 1
            try:
                for column in self.text_columns if reading.name in IN_MEMORY else ():
                    cells.refuse_missing(record, column)
                if error := grid.error_in(record, read):
                    raise BadRecordError(error)
                parts = self.parts(record)
                label = self.label(record, parts) if self.labelled else None
            except BadRecordError as problem:
                totals = " If it is a row of totals, remove it." if grid.is_totals(record) else ""
                reading.bad_record(f"{problem}{totals}", where)
            else:
                kept = record if self.keep_records else None
                id_, location = _id(record.get(id_column)), f"{reading.name}, {where}"
                yield Example(location, parts, label, id_, row, kept, reading.name)

    def _rows(self, data: Data, whole: ReadContext) -> Iterator[_Row]:
        """Numbers the records through all the files. Rows that a file's reader skips count too."""
        tally, number, count, before = whole.tally, 0, 0, 0
        for reading, where, value in self.records(data, whole):
            if self.labelled and not self.hints.keep_empty_rows and _is_empty_row(value):
                tally.empty_rows += 1
                continue
            number += 1 + tally.empty_rows + tally.skipped_records - before
            count += 1
            yield reading, where, value, number
            before = tally.empty_rows + tally.skipped_records
        if number > count and tally.empty_rows and not (self.labelled or self.hints.keep_empty_rows):
            log.warning(
                f"{number - count:,} empty or bad row(s) have no result. Join by id or row, not by position."
            )

    def records(self, data: Data, whole: ReadContext) -> Iterator[tuple[ReadContext, str, Any]]:
        """Each record, with its file and its location."""
        paths, data = memory.paths_in(data, strings_are_paths=self.labelled)
        if not paths:
            if self.trains:
                splits.refuse_test_dataset(data)
            reading = replace(whole, name=memory.name_of(data))
            yield from ((reading, *record) for record in memory.records(reading, data))
            return
        if self.trains:
            refuse_test_split([x for x in paths if not splits.is_named_test(x)], labelled=True)
        for source in find_sources(paths, one_split=True, also=self.also_suffixes):
            records = tables.read_table(source, whole, self.read_text)
            if (record := next(records, None)) is None:
                raise InputError(f"{source.name} holds no examples. Check that it was written in full.")
            for name, found in itertools.groupby(itertools.chain([record], records), lambda x: x[0].name):
                if self.trains and name != source.name:
                    splits.refuse_test_member(source.name, name)
                yield from found


def _is_empty_row(value: Any) -> bool:
    """Whether all cells are None or NaN, as pandas reads a spreadsheet's empty row."""
    if not isinstance(value, Mapping) or len(value) < 2:
        return False
    return all(is_missing(cell) for name, cell in value.items() if name != "__index_level_0__")


def _id(value: Any) -> str | None:
    if is_missing(value) or isinstance(value, list | dict):
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
