"""Reads a source and its target from two columns of a table, or from the same line of two files."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from bert_jax.data.labelled.cells import BadRecordError, Record, as_text
from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.reading import Data, Reader, Records
from bert_jax.data.labelled.scored_pairs import NotPairsError
from bert_jax.data.readers import ReadContext, delimited, find_sources, memory, names, tables
from bert_jax.data.readers.context import Source, TableHints
from bert_jax.data.readers.decoding import Text, decode
from bert_jax.data.readers.streams import read_files
from bert_jax.errors import InputError

_SOURCES = (
    *("source", "src", "source_text", "input", "inputs", "input_text", "prompt", "document", "article"),
    *("dialogue", "question", "text", "sentence"),
)
_TARGETS = (
    *("target", "tgt", "trg", "target_text", "output", "outputs", "targets", "output_text", "completion"),
    *("summary", "highlights", "translation", "reference", "response", "answer", "label"),
)
_TABLES = names.DATA_SUFFIXES - {"txt", "text"} | {"xlsx", "xlsm", "xls", "xlsb", "ods"}
_TWO_FILES = "or two files with a line for each: the sources, then the targets"


def references(label: str | tuple[str, ...]) -> tuple[str, ...]:
    """An example's label is its target, or a tuple if it has several."""
    return (label,) if isinstance(label, str) else label


class ParallelReader(Reader):
    hints = TableHints(names=(*_SOURCES, *_TARGETS))

    def records(self, data: Data, whole: ReadContext) -> Iterator[tuple[ReadContext, str, Any]]:
        paths, data = memory.paths_in(data, strings_are_paths=self.labelled)
        self._is_parallel = False
        if self.labelled and len(paths) == 2 and len(sources := find_sources(paths, quiet=True)) == 2:
            may_be_lines = all(x.rows is None and names.suffix(x.name) not in _TABLES for x in sources)
            sides = [_lines(source, whole) for source in sources] if may_be_lines else []
            if sides and not all(2 * sum("\t" in line for line in lines) > len(lines) for lines in sides):
                self._is_parallel = True
                return _paired(sources, sides, whole)
        return super().records(data, whole)

    def read_text(self, reading: ReadContext, text: Text) -> Records:
        if (
            self.labelled
            and not delimited.is_table(reading, text)
            and not all("\t" in x for x in text.head if x.strip())
        ):
            raise NotPairsError(f"{reading.name} has one text on each line. Give two columns, {_TWO_FILES}.")
        return super().read_text(reading, text)

    def as_record(self, value: Any) -> Record:
        """The Hub's translation datasets nest their languages in one column."""
        if isinstance(value, Mapping) and isinstance(nested := value.get("translation"), Mapping):
            return {name: cell for name, cell in value.items() if name != "translation"} | dict(nested)
        return super().as_record(value)

    def open(self, columns: Columns, records: Records) -> Records:
        if self._is_parallel:
            self.text_columns, self.label_columns = ("source",), ["target"]
            return records
        if columns.settings.second_column:
            raise InputError("task.second_column has no effect here. Name the target as task.label_column.")
        known = [name for name in self.trained_on if not name.isdigit()]
        source = columns.chosen("text_column", *known)
        usual = [name for name in _TARGETS if columns.named(name) != source]
        target = columns.chosen("label_column", *usual) if self.labelled else None
        if source is None or (source == target and not columns.settings.text_column):
            usual = [name for name in _SOURCES if columns.named(name) != target]
            source = columns.named(*usual) or self._first_text(columns, target)
        if self.labelled and target is None:
            others = columns.besides(source)
            is_corpus = source == columns.named("text") and not columns.settings.text_column
            if len(others) != 1 or is_corpus:
                refusal = columns.refusal("does not make clear which column is the target", "label_column")
                raise NotPairsError(str(refusal))
            target = others[0]
        self.text_columns, self.label_columns = (source,), [target] if target else []
        columns.describe({"source": self.text_columns, "target": self.label_columns})
        return records

    def label(self, record: Record, parts: tuple[str, ...]) -> str:
        (column,) = self.label_columns
        if not (target := as_text(record.get(column), column).strip()):
            raise BadRecordError("has no target. Give it one.")
        return target

    def _first_text(self, columns: Columns, target: str | None) -> str:
        others = columns.besides(target)
        if len(others) not in (1, 2) or (target and len(others) == 2):
            raise columns.refusal("does not make clear which column is the source", "text_column")
        if len(others) == 2 and not others[0].isdigit():
            columns.reading.warn(
                f"is read from `{others[0]}` to `{others[1]}`. For the other way, set task.text_column."
            )
        return others[0]


def _lines(source: Source, whole: ReadContext) -> list[str]:
    """Without the blank ones at the end."""
    records = read_files(
        dataclasses.replace(whole, name=source.name),
        lambda file, content: tables.line_records(file, decode(file, content)),
    )
    lines = [record["text"].strip() for _, record in records]
    while lines and not lines[-1]:
        lines.pop()
    return lines


def _paired(
    sources: list[Source], sides: list[list[str]], whole: ReadContext
) -> Iterator[tuple[ReadContext, str, Any]]:
    (first, second), counts = (source.name for source in sources), [len(lines) for lines in sides]
    if counts[0] != counts[1]:
        raise InputError(
            f"{first} has {counts[0]:,} lines and {second} has {counts[1]:,}, so they cannot be paired. "
            "Parallel files need a line each for every example: look for a lost, split or added line."
        )
    reading = dataclasses.replace(whole, name=first)
    reading.describe(f"sources, whose targets are the lines of {second}")
    for number, (source, target) in enumerate(zip(*sides, strict=True), 1):
        if not source and not target:
            whole.tally.empty_rows += 1
        elif not target:
            reading.bad_record(f"has no target: that line of {second} is empty. Fill it.", f"line {number}")
        elif not source:
            reading.bad_record(f"is empty, and that line of {second} is not. Fill it.", f"line {number}")
        else:
            yield reading, f"line {number}", {"source": source, "target": target}
