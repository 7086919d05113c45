"""CSV and TSV files. The `csv` module parses them; this finds their delimiter and their quoting."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bert_jax.config.text import DELIMITERS, NO_DELIMITER
from bert_jax.data.readers import grid, names
from bert_jax.data.readers.context import MAX_RECORD_CHARACTERS, ReadContext, Records
from bert_jax.data.readers.decoding import TABLE_SUFFIXES, Text, numbered_lines
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.header import (
    ROWS_SAMPLED,
    TITLE_ROWS,
    Header,
    Row,
    find_header,
    fits,
    is_value,
    known_names,
    usual_width,
)
from bert_jax.data.readers.prose import are_labels

SUFFIXES = TABLE_SUFFIXES
_WORDS = {character: word for word, character in DELIMITERS.items()}
_HIDDEN_RETURN = "\udc0d"  # The csv module would end a row at \r. No valid text has this character.
_CHARACTERS_SAMPLED = 200_000
_TIGHT = {",": r"(?<!\d),(?! )|,(?![ \d])", "\t": "\t"}
_SEP_LINE = re.compile(r'(?i)"?sep=(.)"?\W*')  # Excel's way of naming the delimiter.
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"[^"]*(?:""[^"]*)*"(?![^\t\n])')
_UNFINISHED_CELL = re.compile(r'(?<![^\t\n])"[^"]*(?:""[^"]*)*\Z')


@dataclass
class _Dialect:
    """One way to read a file, and its first rows when read in that way."""

    context: ReadContext
    delimiter: str
    quoting: bool
    lines: list[str]
    rows: list[Row]
    errors: int

    @cached_property
    def width(self) -> int:
        return usual_width(self.rows)

    @cached_property
    def header(self) -> Header:
        return find_header(self.context, self.rows, "line")

    @cached_property
    def body(self) -> list[Row]:
        """Without the titles."""
        return list(itertools.dropwhile(lambda row: not fits(row.cells, self.width), self.rows))

    @cached_property
    def is_regular(self) -> bool:
        return bool(self.body) and sum(fits(r.cells, self.width) for r in self.body) >= 0.95 * len(self.body)

    @cached_property
    def share(self) -> float:
        """Of the rows that are as wide as most."""
        return sum(fits(row.cells, self.width) for row in self.rows) / max(len(self.rows) + self.errors, 1)

    @cached_property
    def names(self) -> int:
        """How many known names a header of several columns has, if the rows below it bear it out."""
        for n, row in enumerate(self.rows[:TITLE_ROWS]):
            if len(row.cells) > 1 and (known := known_names(self.context, row.cells)):
                below = [len(other.cells) >= len(row.cells) for other in self.rows[n + 1 :]]
                if 2 * sum(below) > len(below) or (not n and (not below or len(known) > 1)):
                    return len(known)
        return 0

    @cached_property
    def tight_share(self) -> float:
        """Of the rows that have the delimiter where prose would not: not by a space, nor in a number."""
        mark = re.escape(self.delimiter)
        tight = re.compile(_TIGHT.get(self.delimiter, f"(?<! ){mark}(?! )"))
        rows = ("\n".join(self.lines[row.line - 1 : row.end]) for row in self.body if len(row.cells) > 1)
        return sum(bool(tight.search(row)) for row in rows) / max(len(self.body), 1)

    @property
    def is_tight(self) -> bool:
        return self.tight_share == 1

    @property
    def is_punctuation(self) -> bool:
        """Whether the delimiter mostly stands as in a sentence, with no header or quotes to bear it out."""
        if self.delimiter not in ",;" or self.names or self.header.is_named or under_earlier_rules():
            return False
        quoted = re.compile(rf'^\s*"[^"]*"\s*{self.delimiter}|{self.delimiter}\s*"[^"]*"\s*$')
        with_quotes = sum(bool(quoted.search(self.lines[row.line - 1])) for row in self.rows)
        return self.tight_share < 0.5 and 2 * with_quotes <= len(self.rows)

    @property
    def has_labels(self) -> bool:
        """Whether one of its columns holds numbers or labels."""
        rows = [row.cells for row in self.body if row.line > self.header.end and fits(row.cells, self.width)]
        columns = ([cells[n] for cells in rows if cells[n]] for n in range(self.width))
        return self.is_regular and any(column and are_labels(column) for column in columns)

    @property
    def parts_columns(self) -> bool:
        if self.names or (self.is_tight and 2 * len(self.body) > len(self.rows)):
            return True
        if self.width == 1 or self.share <= 0.3:
            return False
        is_everywhere = all(len(row.cells) > 1 for row in self.rows)
        has_header = self.header.row and not self.header.is_unclear
        return (
            is_everywhere or self.tight_share > 0.5 or (self.is_regular and bool(has_header or self.body[4:]))
        )

    @property
    def rank(self) -> tuple[float, ...]:
        """Under the wrong delimiter, quoted cells are cut in two."""
        cells = (cell for row in self.body for cell in row.cells)
        is_clean = not self.errors and not any(cell.count('"') % 2 for cell in cells)
        is_tab = self.delimiter == "\t"
        return self.names, self.is_regular, self.share > 0.5, self.is_tight, is_clean, self.share, is_tab


def is_table(context: ReadContext, text: Text, *, needs_header: bool = False) -> bool:
    """As opposed to lines of text: by its name, by a setting, or by columns that prose would not have."""
    config = context.config
    if names.suffix(context.name) in SUFFIXES:
        return True
    if config.layout != "auto" and needs_header:
        return False
    if config.delimiter == NO_DELIMITER:
        return bool(config.header)
    if config.header is not None or config.delimiter:
        return True
    top = [line[:10_000] for line in itertools.islice(filter(str.strip, text.head), TITLE_ROWS)]
    if not any(
        re.search(r"\t|[,;|]\S", line) or known_names(context, re.split("[,;|]", line)) for line in top
    ):
        return False  # This spares most prose the search below.
    best = _dialects(context, text)[0]
    if best.width == 1 or len(best.body) < 2:
        return False
    if best.header.is_named and not best.header.is_unclear and best.names:
        return best.is_regular or (not best.header.titles and 2 * best.share > 1)
    if config.layout == "lines" and not under_earlier_rules():
        return False
    if best.header.row and not best.header.is_unclear and best.is_regular and best.is_tight:
        return len(best.body) > 2 or not needs_header
    has_columns = best.share == 1 and (best.delimiter == "\t" or (best.is_tight and len(best.rows) > 2))
    if has_columns and needs_header and all(row.cells[0] for row in best.rows):
        context.warn(
            "has columns, but is read as text. If it is a table with no header, set text.header=false."
        )
    return has_columns and not needs_header


def records(context: ReadContext, text: Text) -> Records:
    return grid.records(context, read_grid(context, text))


def read_grid(context: ReadContext, text: Text) -> grid.Grid:
    best, *others = _dialects(context, text)
    if others and others[0].rank == best.rank and best.is_regular:
        first, second = _WORDS[best.delimiter], _WORDS[others[0].delimiter]
        raise context.refusal(
            f"has columns both by {first}s and by {second}s. Set text.delimiter={first} or ={second}."
        )
    is_guessed = not (context.config.delimiter or _SEP_LINE.fullmatch(text.head[0]))
    if is_guessed and best.is_punctuation:
        best = _settle_punctuation(context, text, best)
    elif is_guessed and best.delimiter in ",;|" and not under_earlier_rules():
        is_named = names.suffix(context.name) in SUFFIXES
        context.may_be_lines = not best.header.row or not (is_named or best.header.is_named)
    form = f"a table parted by {_WORDS[best.delimiter]}s" if best.delimiter in _WORDS else "a table"
    return grid.Grid(form, "line", best.header, _rows(context, text, best))


def _settle_punctuation(context: ReadContext, text: Text, dialect: _Dialect) -> _Dialect:
    """`Great boat, very fast` is one text and `Great boat, good` has a label, if the reader expects so."""
    if dialect.has_labels == context.hints.needs_columns:
        return dialect if dialect.has_labels else _sample(context, text, NO_DELIMITER)
    word = _WORDS[dialect.delimiter]
    raise context.refusal(
        f"has no header that we know, and its {word}s may part columns or be part of the text. "
        f"Set text.delimiter={word} for columns, or text.delimiter=none if each line is one text."
    )


def _dialects(context: ReadContext, text: Text) -> list[_Dialect]:
    """Those that explain the file, the best first."""
    named = _SEP_LINE.fullmatch(text.head[0])
    if given := context.config.delimiter or (named and named[1]):
        return [_sample(context, text, given)]
    tried = [_sample(context, text, delimiter) for delimiter in DELIMITERS.values()]
    found = sorted((x for x in tried if x.parts_columns), key=lambda x: x.rank, reverse=True)
    if found and not _starts_with_lone_name(context, text):
        return found
    # Below a known name that stands alone, commas are text, unless that name is the title above a header.
    if found and found[0].header.row and found[0].header.titles and not found[0].header.is_unclear:
        return found
    return [_sample(context, text, NO_DELIMITER)]


def _starts_with_lone_name(context: ReadContext, text: Text) -> bool:
    name = next((line for line in text.head if line.strip()), "").strip(' "')
    return name.replace("_", "").isalnum() and bool(known_names(context, [name]))


def _sample(context: ReadContext, text: Text, delimiter: str) -> _Dialect:
    lines = text.head if text.is_whole or len(text.head) == 1 else text.head[:-1]  # The last may be cut.
    quoting = context.config.quoting
    if quoting is None:
        # Quotes may be only text in a TSV file, and in a list of texts if none of them is quoted as a whole.
        is_list = delimiter == NO_DELIMITER
        may_be_bare = delimiter == "\t" or (is_list and not _QUOTED_CELL.search("\n".join(lines)))
        quoting = not (may_be_bare and _quotes_are_text(text))
    parser = _parser((f"{line}\n" for line in lines), delimiter, quoting)
    rows: list[Row] = []
    errors = size = 0
    while (
        parser.line_num < len(lines)
        and len(rows) < ROWS_SAMPLED
        and (size < _CHARACTERS_SAMPLED or len(rows) < 2 * TITLE_ROWS)
    ):
        first = parser.line_num + 1
        try:
            cells = [cell.strip() for cell in _with_returns(next(parser))]
        except csv.Error:
            errors += text.is_whole or parser.line_num < len(lines)
            continue
        if any(cells) and not (first == 1 and _SEP_LINE.fullmatch(lines[0])):
            rows.append(Row(first, parser.line_num, cells))
            size += sum(map(len, cells))
    return _Dialect(context, delimiter, quoting, lines, rows, errors)


def _rows(context: ReadContext, text: Text, dialect: _Dialect) -> Iterator[tuple[int, list[str]]]:
    """Those below the header, each with its first line."""
    end = max(dialect.header.end, bool(_SEP_LINE.fullmatch(text.head[0])))
    pending: list[tuple[int, str]] = []  # The lines of the row being parsed.

    def lines() -> Iterator[str]:
        for number, line in numbered_lines(context, text):
            if number > end:
                pending.append((number, line))
                yield line

    try:
        for cells in _parser(lines(), dialect.delimiter, dialect.quoting):
            (number, line), last = pending[0], pending[-1][0]
            if last > number and context.config.quoting is None and _are_rows(pending, dialect):
                raise context.refusal(
                    f"opens a quote that runs to line {last}, over lines that look like rows. Set "
                    "text.quoting=false if quotes are only text here, or text.quoting=true if it is one row.",
                    f"line {number}",
                )
            pending.clear()
            yield number, _with_returns(cells) if line.strip() else []
    except csv.Error as error:
        # Not a record to skip: a stray quote may have swallowed any number of rows.
        raise context.refusal(
            f'starts a row that cannot be read ({error}). Close its quotes, and write a " inside them as ""; '
            "or, if quotes are only text here, set text.quoting=false.",
            f"line {pending[0][0]}",
        ) from error


def _are_rows(lines: list[tuple[int, str]], dialect: _Dialect) -> bool:
    """Whether each line of one row has the table's columns, and in one of them a value like the others."""
    width = len(dialect.header.columns)
    if width == 1 or not all(fits(line.split(dialect.delimiter), width) for _, line in lines):
        return False
    rows = [[cell.strip() for cell in line.split(dialect.delimiter)] for _, line in lines]
    others = [row.cells for row in dialect.rows if row.line > dialect.header.end and len(row.cells) >= width]
    columns = ([row[n] for row in others if row[n]] for n in range(width))
    return any(all(is_value(row[n], column) for row in rows) for n, column in enumerate(columns))


def _parser(lines: Iterable[str], delimiter: str, quoting: bool) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    mode: Any = csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    lines = (line.replace("\r", _HIDDEN_RETURN) for line in lines)
    return csv.reader(
        lines, delimiter=delimiter, quoting=mode, skipinitialspace=delimiter != " ", strict=True
    )


def _with_returns(cells: list[str]) -> list[str]:
    return [cell.replace(_HIDDEN_RETURN, "\r") for cell in cells]


def _quotes_are_text(text: Text) -> bool:
    """Whether a TSV file quotes nothing, like GLUE's. There a cell may open a quote and never close it."""
    sample = "\n".join(text.head)
    rest = _QUOTED_CELL.sub("", sample)
    if '"' in (rest if text.is_whole else _UNFINISHED_CELL.sub("", rest)):
        return True
    # Two stray quotes look like one cell of several lines, but each of those lines is a full row.
    tabs = (line.count("\t") for line in (text.head if text.is_whole else text.head[:-1]) if line.strip())
    spans_rows = any("\t" in cell and "\n" in cell for cell in _QUOTED_CELL.findall(sample))
    return (
        spans_rows
        and len(set(itertools.dropwhile(lambda count: not count, tabs))) == 1
        and '""' not in sample
    )
