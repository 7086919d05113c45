"""Reads words and their tags: a row for each word, as in CoNLL; a record for each sentence; or raw text.

A text file is a table if it has a header of known names, or cells that CoNLL would not have. Otherwise it
is CoNLL if tags are needed, if its name or text.layout says so, or if it looks so. The rest is raw text.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from bert_jax.data.labelled.cells import (
    BadRecordError,
    Record,
    as_label,
    as_list,
    as_text,
    cell,
    refuse_missing,
    without_zero_fraction,
)
from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.reading import Reader, Records
from bert_jax.data.readers import ReadContext, conll, delimited, grid, names, tables
from bert_jax.data.readers.context import IN_MEMORY, TableHints
from bert_jax.data.readers.decoding import Text
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.header import TITLE_ROWS
from bert_jax.tasks.finetuning.tag import word_rows
from bert_jax.tasks.finetuning.tag.word_rows import SENTENCE_NUMBERS, are_tags, are_words, cells_of
from bert_jax.tokenization.tokenizer import LONGEST_INPUT

_ONE_WORD = "form", "token", "word"
_WORDS = "tokens", "words", *_ONE_WORD, "text", "sentence"
_TAGS = "ner_tags", "tags", "labels", "tag", "label", "ner", "ner_tag", "upos", "pos_tags", "pos"
_SEPARATOR = re.compile(r"[\t,;|]")
_QUOTED_ROW = re.compile(r'(^|\t)""""\t|\t"\w[^\t]*"$')  # The word `"`, or a tag, as a spreadsheet quotes it.


class Tags(list[str]):
    """A sentence's tags. `locations` has the line of each, where each word is on a line."""

    locations: Sequence[str] = ()


class RawText(tuple[str, ...]):
    """An example's parts, where the only one is a text that the model's tokenizer will split into words."""


class TaggedReader(Reader):
    hints = TableHints(names=(*_WORDS, *_TAGS, *SENTENCE_NUMBERS), keep_empty_rows=True)

    def read_text(self, reading: ReadContext, text: Text) -> Records:
        settings, suffix = reading.config, names.suffix(reading.name)
        if settings.layout == "lines" and not self.labelled:
            return tables.line_records(reading, text)
        rows = conll.first_rows(text)
        filled = [row for row in rows if row]
        split = [_SEPARATOR.split(line) for line in text.head[:TITLE_ROWS] if line.strip(" \t,;|")]
        known = [self._known_names(reading, cells) for cells in split] or [0]
        # One known name makes no header, since a word may be `word`.
        if max(known) > 1 or (known[0] and suffix == "tsv" and not self.labelled):
            return delimited.records(reading, text)
        # With no header, a table shows in other separators, in lists of tags, or in a spreadsheet's quotes.
        last_cells = [cells[-1].strip('" ').rpartition(" ")[2] for cells in split]
        has_commas = all(len(row) == 1 and _SEPARATOR.search(row[0]) for row in filled)
        has_commas &= self.labelled or self._are_tags(last_cells)
        has_lists = self.labelled and 2 * sum(" " in row[-1] for row in filled) > len(filled)
        is_quoted = suffix == "tsv" and any(_QUOTED_ROW.search("\t".join(row)) for row in filled)
        if is_quoted and settings.quoting is None and any(row[0] == '"' for row in filled):
            raise reading.refusal(
                'quotes some cells, and has a bare " as a word. Write it as """", or remove the quotes.'
            )
        if suffix == "csv" or settings.delimiter or has_commas or has_lists or is_quoted:
            # A first row that ends in a tag is no header, however much it stands out.
            is_part_of_speech = self.labelled and not known[0] and "".join(last_cells[:1]).isupper()
            is_entity_tag = self._are_tags(last_cells[:1]) and self._are_tags(last_cells)
            if settings.header is None and (is_part_of_speech or is_entity_tag):
                reading.config = settings.model_copy(update={"header": False})
            return delimited.records(reading, text)
        is_named = bool(filled) and self._known_names(reading, filled[0]) > 1
        has_header = is_named if settings.header is None else bool(settings.header)
        is_told = self.labelled or suffix in conll.SUFFIXES or settings.layout == "blank-lines"
        if is_told or self._looks_like_conll(text, rows[has_header:]):
            return conll.word_records(reading, text, has_header=has_header)
        return super().read_text(reading, text)

    def as_record(self, value: Any) -> Record:
        return {"tokens": value} if isinstance(value, list | tuple) else super().as_record(value)

    def open(self, columns: Columns, records: Records) -> Records:
        self._file = columns.reading.name
        self._words = self._word_column(columns)
        if self.labelled:
            self._tags = self._tag_column(columns)
            stored = columns.reading.classes.get(self._tags, ())
            self.stored_labels = tuple(dict.fromkeys([*self.stored_labels, *stored]))
        by_word = self._has_word_rows(columns)
        self._is_raw = not (self.labelled or by_word or self._words == columns.named("tokens", "words"))
        if self._is_raw and not columns.remembered(self.trained_on):
            others = [columns.named(*_TAGS)]
            columns.refuse_unread([self._words], others, "Tag one column at a time, with task.text_column")
        role = "word" if by_word else "text" if self._is_raw else "words"
        columns.describe(**{role: [self._words]}, tags=[self._tags] if self.labelled else None)
        if by_word:
            return word_rows.by_sentence(columns, records, self._words)
        return self._filled(columns, records)

    def parts(self, record: Record) -> tuple[str, ...]:
        value = cell(record, self._words)
        if self._file in IN_MEMORY:
            refuse_missing(record, self._words)
        if sum(len(str(x)) for x in (value if isinstance(value, list) else [value])) > LONGEST_INPUT:
            raise BadRecordError(f"is past the limit of {LONGEST_INPUT:,} characters for tagging. Split it.")
        if self._is_raw and as_list(value) is None:
            return RawText([as_text(value, self._words)])
        return tuple(_items(record, self._words))

    def label(self, record: Record, parts: tuple[str, ...]) -> Tags:
        # pandas writes numbered tags as 1.0 once the empty rows between sentences make them floats.
        tags = Tags(without_zero_fraction(as_label(tag, self._tags)) for tag in _items(record, self._tags))
        if len(tags) != len(parts) or not all(tags):
            found = sum(map(bool, tags))
            raise BadRecordError(f"has {len(parts)} words and {found} tags. Give each one tag.")
        if parts and not any(parts) and not under_earlier_rules():
            raise BadRecordError(f"has tags and no words in `{self._words}`. Check task.text_column.")
        for tag in dict.fromkeys(tags):
            if error := grid.error_in({self._tags: tag}, [self._tags]):
                raise BadRecordError(error)
        if isinstance(record, word_rows.Sentence):
            tags.locations = [f"{self._file}, {line}" for line in record.locations]
        return tags

    def _filled(self, columns: Columns, records: Records) -> Records:
        for location, record in records:
            if record:
                yield location, record
            elif not self.labelled:
                columns.reading.warn("is empty, and has no result. Join by id or row.", location)

    def _known_names(self, reading: ReadContext, cells: list[str]) -> int:
        row = Columns(reading, self.config.task, [dict.fromkeys(cells)])
        return len({row.named(name) for name in reading.hints.names} - {None})

    def _are_tags(self, cells: Sequence[str]) -> bool:
        return are_tags(cells, self.labels)

    def _looks_like_conll(self, text: Text, rows: list[list[str]]) -> bool:
        """Whether each line has a word, and not a sentence or a row of a table of sentences."""
        if not (filled := [row for row in rows if row]):
            return False
        ((width, count),) = Counter(map(len, filled)).most_common(1)
        columns = list(zip(*(row for row in filled if len(row) == width), strict=True))
        first = columns[1] if conll.is_indexed(rows) else columns[0]
        has_gaps = any(a and not b for a, b in pairwise(rows[:-1]))
        if 2 * count <= len(filled) or not are_words(first):
            return False
        if width == 1:
            return has_gaps and count == len(filled)
        if any(map(self._are_tags, columns)):
            return True
        if 10 * count < 9 * len(filled):
            return False
        if any("\t" in line for line in text.head[:TITLE_ROWS]):
            return has_gaps or width > 2 or not conll.is_indexed(rows)
        # Parts of speech are in capitals.
        return has_gaps and "".join(columns[-1]).isupper() and not "".join(first).isupper()

    def _word_column(self, columns: Columns) -> str:
        if (found := columns.chosen("text_column", *_WORDS)) is not None:
            return found
        has_prose = not _is_conll(columns) and not all(are_words(cells_of(columns, x)) for x in columns.names)
        if columns.names and all(map(str.isdigit, columns.names)) and (self.labelled or not has_prose):
            return word_rows.word_column(columns, labelled=self.labelled)
        if any(self._are_tags([x]) and self._are_tags(cells_of(columns, x)) for x in columns.names):
            raise columns.reading.refusal("has a tag in the row taken for its header. Set text.header=false.")
        if self.labelled or len(texts := columns.texts(())) > 1:
            raise columns.refusal("has no `tokens` column", "text_column")
        return texts[0]

    def _tag_column(self, columns: Columns) -> str:
        found = columns.chosen("label_column", *_TAGS)
        if found is None and all(map(str.isdigit, columns.names)):
            found = word_rows.tag_column(columns, self._words)
        if found is None:
            raise columns.refusal("has no column of tags", "label_column")
        return found

    def _has_word_rows(self, columns: Columns) -> bool:
        if _is_conll(columns):
            return True
        values = [record.get(self._words) for record in columns.sample if record]
        if 2 * sum(as_list(value) is not None for value in values) > len(values):
            return False
        if self._words == columns.named(*_ONE_WORD):
            return True
        if not are_words(cells_of(columns, self._words)):
            return False
        if self.labelled:
            return not any(" " in tags or as_list(tags) for tags in cells_of(columns, self._tags))
        others = [name for name in columns.names if name != self._words]
        number = columns.named(*SENTENCE_NUMBERS)
        is_numbered = number in others and len(set(x := cells_of(columns, number))) < len(x)
        return is_numbered or any(self._are_tags(cells_of(columns, name)) for name in others)


def _is_conll(columns: Columns) -> bool:
    return isinstance(columns.sample[0], conll.Word)


def _items(record: Record, column: str) -> list[str]:
    """From a list, a list that was saved into a cell, or text with spaces."""
    if (items := as_list(value := cell(record, column))) is None:
        return as_text(value, column).split()
    return [as_text(item, column) for item in items]
