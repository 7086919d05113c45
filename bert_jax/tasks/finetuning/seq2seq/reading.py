"""Reads a source and its target from the columns of a table, or from the same line of parallel files."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from bert_jax.data.labelled.cells import BadRecordError, Record, as_list, as_text, columns_in
from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.reading import Data, Reader, Records
from bert_jax.data.labelled.scored_pairs import NotPairsError
from bert_jax.data.readers import ReadContext, delimited, find_sources, json_files, memory, names
from bert_jax.data.readers.context import Source, TableHints
from bert_jax.data.readers.decoding import Text, decode, file_lines
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.fields import plain_name
from bert_jax.data.readers.streams import Content, read_files
from bert_jax.errors import InputError

_SOURCES = (
    *("source", "src", "source_text", "input", "inputs", "input_text", "prompt", "document", "article"),
    *("dialogue", "question", "text", "sentence"),
)
_TARGETS = (
    *("target", "tgt", "trg", "target_text", "output", "outputs", "targets", "output_text", "completion"),
    *("summary", "highlights", "translation", "reference", "response", "answer", "label"),
)
_REFERENCES = "references", "refs", "answers", "translations", "summaries"
# Not `answer1` and `answer2`, which may be the choices of a quiz.
_NUMBERED = "target", "tgt", "trg", "output", "summary", "translation", "reference", "ref"
_TABLES = names.DATA_SUFFIXES - {"txt", "text"} | {"xlsx", "xlsm", "xls", "xlsb", "ods"}
_TWO_FILES = "or two files with a line for each: the sources, then the targets"


class ParallelReader(Reader):
    hints = TableHints(names=(*_SOURCES, *_TARGETS, "references"))

    def records(self, data: Data, whole: ReadContext) -> Iterator[tuple[ReadContext, str, Any]]:
        paths, data = memory.paths_in(data, strings_are_paths=self.labelled)
        self._is_parallel = False
        if self.labelled and len(paths) > 1 and len(sources := find_sources(paths, quiet=True)) == len(paths):
            may_be_lines = all(x.rows is None and names.suffix(x.name) not in _TABLES for x in sources)
            may_be_lines = may_be_lines and (len(paths) == 2 or not _holds_records(sources[0], whole))
            sides = _sides(sources, whole) if may_be_lines else []
            if sides and not all(map(_has_tabs, sides)):
                self._is_parallel = True
                return _paired(sources, sides, whole)
        return super().records(data, whole)

    def read_text(self, reading: ReadContext, text: Text) -> Records:
        has_tabs = all("\t" in line for line in text.head if line.strip())
        if self.labelled and not (has_tabs or delimited.is_table(reading, text)):
            raise NotPairsError(f"{reading.name} has one text on each line. Give two columns, {_TWO_FILES}.")
        return super().read_text(reading, text)

    def as_record(self, value: Any) -> Record:
        """The Hub's translation datasets nest their languages in one column."""
        if isinstance(value, Mapping) and isinstance(nested := value.get("translation"), Mapping):
            return {name: cell for name, cell in value.items() if name != "translation"} | dict(nested)
        return super().as_record(value)

    def open(self, columns: Columns, records: Records) -> Records:
        if self._is_parallel:
            self.text_columns, self.label_columns, self._has_lists = ("source",), ["target"], False
            return records
        settings = columns.settings
        source = ",".join(columns.texts(())) if settings.text_column or settings.second_column else None
        source = source or next(iter(columns.remembered(self.trained_on)), None)
        is_chosen, targets = source is not None, self._targets(columns, source)
        if source is None or (self.labelled and source in targets and not settings.text_column):
            taken = targets if self.labelled else []
            usual = [name for name in _SOURCES if columns.named(name) not in taken]
            source = columns.named(*usual) or self._first_text(columns, taken)
        if self.labelled and not targets:
            targets = columns.besides(source)
            if len(targets) != 1 or (source == columns.named("text") and not settings.text_column):
                refusal = columns.refusal("does not make clear which column is the target", "label_column")
                raise NotPairsError(str(refusal))
        if not (is_chosen or self._is_laid_out_as_trained(columns)):
            columns.refuse_unread([source], targets)
        self.text_columns, self.label_columns = (source,), targets if self.labelled else []
        self._has_lists = any(_holds_lists(columns, name) for name in self.label_columns)
        columns.describe(source=self.text_columns, target=self.label_columns)
        return records

    def label(self, record: Record, parts: tuple[str, ...]) -> str | tuple[str, ...]:
        """The target, or a tuple if there are several references."""
        texts = []
        for column in self.label_columns:
            value = record.get(column)
            if isinstance(value, Mapping) and "text" in value:  # SQuAD's answers.
                value = value["text"]
            listed = as_list(value) if self._has_lists or not isinstance(value, str) else None
            texts += [as_text(item, column).strip() for item in ([value] if listed is None else listed)]
        if not (targets := tuple(dict.fromkeys(filter(None, texts)))):
            raise BadRecordError("has no target. Give it one.")
        return targets if len(targets) > 1 else targets[0]

    def _targets(self, columns: Columns, source: str | None) -> list[str]:
        """The column of the target, or those of its several references. It may find none."""
        if wanted := columns.settings.label_column:
            found = columns.joined(wanted) or (columns.chosen("label_column") if self.labelled else None)
            return columns_in(found, columns.names) if found else []
        sources = columns_in(source, columns.names) if source else []
        for usual in _TARGETS if under_earlier_rules() else (*_TARGETS, "ref", *_REFERENCES):
            numbered = re.compile(rf"{plain_name(usual)}\d+")
            found_names = [columns.named(usual)]
            if usual in _NUMBERED and not under_earlier_rules():
                found_names += [name for name in columns.names if numbered.fullmatch(plain_name(name))]
            if targets := [name for name in found_names if name and name not in sources]:
                return targets
        return []

    def _is_laid_out_as_trained(self, columns: Columns) -> bool:
        """Whether this is a file of sources and targets with no header, like the model's training file."""
        return self.trained_on == ("1",) and columns.names == ["1", "2"] and not columns.reading.may_be_lines

    def _first_text(self, columns: Columns, targets: list[str]) -> str:
        others = columns.besides(*targets)
        if len(others) not in (1, 2) or (targets and len(others) == 2):
            raise columns.unclear_text("is the source")
        if len(others) == 2 and not others[0].isdigit():
            columns.reading.warn(
                f"is read from `{others[0]}` to `{others[1]}`. For the other way, set task.text_column."
            )
        return others[0]


def _holds_lists(columns: Columns, name: str) -> bool:
    """Whether its texts are lists of references. A CSV file has no lists, and a target may look like one."""
    if under_earlier_rules() or not columns.reading.shape:
        return False
    if plain_name(name) in ("reference", "ref", *_REFERENCES):
        return True
    lists = [as_list(value) or [0] for value in columns.values(name) if value]
    are_texts = all(isinstance(item, str) for items in lists for item in items)
    if lists and are_texts and not columns.settings.label_column:
        raise columns.reading.refusal(
            f"has a list in each cell of `{name}`. If these are several references, rename the column to "
            f"`references`. If the model should generate such lists, set task.label_column={name}."
        )
    return False


def _alternate(sources: list[Source]) -> bool:
    """Whether the files are several pairs, such as a.en a.de b.en b.de, by what the third is named like."""
    if len(sources) < 4 or len(sources) % 2:
        return False
    first, second, third = (os.path.basename(source.name) for source in sources[:3])
    return SequenceMatcher(None, third, first).ratio() > SequenceMatcher(None, third, second).ratio()


def _sides(sources: list[Source], whole: ReadContext) -> list[list[str]]:
    """Each file's lines. Blank lines at the end are dropped, unless they stand for missing references."""
    sides = [list(map(str.strip, file_lines(replace(whole, name=source.name)))) for source in sources]
    for number, lines in enumerate(sides):
        while len(lines) > (len(sides[0]) if number > 1 else 0) and not lines[-1]:
            lines.pop()
    return sides


def _holds_records(source: Source, whole: ReadContext) -> bool:
    """Whether it is a table or JSON Lines, whatever its name says."""

    def judge(file: ReadContext, content: Content) -> Iterator[bool]:
        text = decode(file, content)
        yield json_files.is_json(file, text) or delimited.is_table(file, text)

    return next(read_files(replace(whole, name=source.name), judge), False)


def _has_tabs(lines: list[str]) -> bool:
    return 2 * sum("\t" in line for line in lines) > len(lines)


def _paired(
    sources: list[Source], sides: list[list[str]], whole: ReadContext
) -> Iterator[tuple[ReadContext, str, Any]]:
    """The first file has the sources, and each of the others a reference for each."""
    first, others = sources[0].name, " and ".join(source.name for source in sources[1:])
    if _alternate(sources):
        raise InputError(
            f"{first} and the {len(sources) - 1} files after it look like several pairs of files. Join them "
            "into one file of sources and one of targets. Further files are read as further references."
        )
    for source, lines in zip(sources[1:], sides[1:], strict=True):
        if len(lines) != len(sides[0]):
            are_unrelated = len(sides) > 2 and len(set(map(len, sides))) == len(sides)
            raise (NotPairsError if are_unrelated else InputError)(
                f"{first} has {len(sides[0]):,} lines and {source.name} has {len(lines):,}, so they "
                "cannot be paired. Parallel files need a line each for every example: look for a lost, "
                "split or added line."
            )
    reading = replace(whole, name=first)
    reading.describe(f"sources, whose targets are the lines of {others}")
    for number, (text, *targets) in enumerate(zip(*sides, strict=True), 1):
        if not text and not any(targets):
            whole.tally.empty_rows += 1
        elif not any(targets):
            reading.bad_record(f"has no target: that line of {others} is empty. Fill it.", f"line {number}")
        elif not text:
            reading.bad_record(f"is empty, and that line of {others} is not. Fill it.", f"line {number}")
        else:
            yield reading, f"line {number}", {"source": text, "target": targets}
