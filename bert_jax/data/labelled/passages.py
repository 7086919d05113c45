"""Reads what a search ranks: records as they are, or documents in passages that a model reads whole."""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass

from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.reading import Data, Reader, Records
from bert_jax.data.readers import ReadContext, delimited, names, pages, plain
from bert_jax.data.readers.context import IN_MEMORY, WHOLE_FILE, TableHints
from bert_jax.data.readers.decoding import Text, numbered_lines
from bert_jax.tokenization import Tokenizer

# A paragraph ends with a sentence or a page, so a heading stays with what follows it.
_PARAGRAPH_END = re.compile(r"[.!?…。！？।][\"'”’)」]*[ \t]*\n|\f")
# Where a long paragraph is cut, from the best place to the worst.
_BREAKS = [re.compile(x) for x in (r"\n\s*\n", r"[.!?…][\"'”’)]*\s|[。！？।]", r"\n", r"\s")]
PASSAGE_TOKENS = 128  # In a longer passage, one sentence hardly moves the vector.
_SPARE_TOKENS = 4  # A passage may take a few more alone than it did inside its document.
_CHARACTERS_IN_A_TOKEN = 12  # An upper bound on the average.
_NOT_SPACE = re.compile(r"\S")


@dataclass
class TextReader(Reader):
    """One text from each record, never a pair."""

    one_text: bool = True

    def open(self, columns: Columns, records: Records) -> Records:
        records = super().open(columns, records)
        if len(self.text_columns) > 1:
            raise columns.refusal("has a pair of texts in each record, and a search takes one", "text_column")
        return records


@dataclass
class QueryReader(TextReader):
    def open(self, columns: Columns, records: Records) -> Records:
        """task.text_column names the passages' column, and the queries' only if they have it too."""
        wanted = columns.named(*filter(None, [self.config.task.text_column]), "query", "question")
        columns.settings = columns.settings.model_copy(update={"text_column": wanted, "second_column": None})
        return super().open(columns, records)


@dataclass
class PassageReader(TextReader):
    """Each example's `record` says where its text is. Blank texts are left out."""

    hints = TableHints(reads_pages=True)
    also_suffixes = "md", "markdown", "rst", *names.PAGE_SUFFIXES

    tokenizer: Tokenizer | None = None  # It cuts documents. Without it, each record is one passage.
    capacity: int = 0  # The tokens of text in a passage.
    root: str | None = None  # A document, or a record with no id, is named by its place in this folder.

    def __call__(self, data: Data) -> Iterator[Example]:
        for example in self.whole_records(data):
            is_document, text = example.location.endswith(WHOLE_FILE), example.parts[0]
            if self.root is not None and (is_document or example.id is None):
                place = example.file if is_document else example.location
                example = dataclasses.replace(example, id=place.removeprefix(self.root + "/"))
            spans = [*passages(text, self.tokenizer, self.capacity)] if self.tokenizer else [(0, len(text))]
            name, count, before = example.row if example.id is None else example.id, 1, 0
            unit, unit_end = _unit(example.file) if is_document else ("", "\n")
            for number, (start, stop) in enumerate(spans, 1):
                count, before = count + text.count(unit_end, before, start), start
                where = {} if example.file in IN_MEMORY else {"file": example.file}
                if _NOT_SPACE.search(text, start, stop):
                    yield dataclasses.replace(
                        example,
                        parts=(text[start:stop],),
                        id=example.id if len(spans) == 1 else f"{name}#{number}",
                        record=where | ({unit: count} if unit else {}),
                    )

    def whole_records(self, data: Data) -> Iterator[Example]:
        """The records without cutting them into passages, which takes longer than reading them."""
        return super().__call__(data)

    def read_text(self, reading: ReadContext, text: Text) -> Records:
        is_table = names.suffix(reading.name) in delimited.SUFFIXES
        if self.tokenizer is None or is_table or self.config.text.layout == "lines":
            return super().read_text(reading, text)
        return [(WHOLE_FILE, {"text": "".join(plain.gather(reading, numbered_lines(reading, text)))})]


def _unit(file: str) -> tuple[str, str]:
    """What locates a passage in a document, and what ends one of those. HTML's lines are not its text's."""
    if (suffix := names.suffix(file)) == "pdf":
        return "page", pages.PAGE_BREAK
    return "" if suffix in names.PAGE_SUFFIXES else "line", "\n"


def passages(
    text: str, tokenizer: Tokenizer, capacity: int, longest: int = PASSAGE_TOKENS
) -> Iterator[tuple[int, int]]:
    """The characters of each passage: the whole text if it fits, or else each paragraph or part of one."""
    is_short = len(text) <= _CHARACTERS_IN_A_TOKEN * capacity
    fits = is_short and pages.PAGE_BREAK not in text and len(tokenizer.encode_inputs([text])[0]) <= capacity
    start, most = 0, max(min(capacity - _SPARE_TOKENS, longest), 1)
    while first := _NOT_SPACE.search(text, start):
        start = first.start()
        stop = len(text) if fits else _passage_end(text, start, tokenizer, most)
        yield start, start + len(text[start:stop].rstrip())
        start = stop


def _passage_end(text: str, start: int, tokenizer: Tokenizer, most: int) -> int:
    stop = min(start + _CHARACTERS_IN_A_TOKEN * most, len(text))
    if paragraph := _PARAGRAPH_END.search(text, start, stop):
        stop = paragraph.end()
    ((_, spans),) = tokenizer.encode_spans([text[start:stop]])
    if len(spans) > most:
        stop = start + max(spans[most][0], 1)
    elif paragraph or stop == len(text):
        return stop
    ends = ([x.end() for x in pattern.finditer(text, (start + stop) // 2, stop)] for pattern in _BREAKS)
    return next(filter(None, ends), [stop])[-1]
