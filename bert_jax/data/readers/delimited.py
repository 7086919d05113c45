"""CSV and TSV files. The `csv` module parses them, and these rules find what the settings leave open.

1. A file is a table by its name, by a setting, or by columns that prose would not have.
2. The delimiter gives the header known names, or else makes the rows equally wide. A tie is a question.
3. With no header, a comma or a semicolon that stands as in a sentence separates columns only if the task
   needs labels and a column holds them. If neither is so it is text, and otherwise it is a question.
4. Quotes are read as spreadsheets write them, unless a TSV file has one that no spreadsheet would write.
5. A quoted cell whose lines look like rows is a question, since it would hide those rows.
"""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from bert_jax.config.text import DELIMITERS, NO_DELIMITER
from bert_jax.data.readers import grid, header, names
from bert_jax.data.readers.context import MAX_RECORD_CHARACTERS, ReadContext, Records
from bert_jax.data.readers.decoding import TABLE_SUFFIXES, Text, numbered_lines
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.header import ROWS_SAMPLED, TITLE_ROWS, Header, Row, fits, known_names
from bert_jax.data.readers.prose import are_labels

SUFFIXES = TABLE_SUFFIXES
_WORDS = {character: word for word, character in DELIMITERS.items()}
_HIDDEN_RETURN = "\udc0d"  # The csv module would end a row at \r. No valid text has this character.
_CHARACTERS_SAMPLED = 200_000
_TIGHT = {",": r"(?<!\d),(?! )|,(?![ \d])", "\t": "\t"}
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"[^"]*(?:""[^"]*)*"(?![^\t\n])')
_UNFINISHED_CELL = re.compile(r'(?<![^\t\n])"[^"]*(?:""[^"]*)*\Z')


class _Dialect:
    """One way to read a file, and its first rows when they are read in that way."""

    def __init__(self, context: ReadContext, text: Text, delimiter: str) -> None:
        self.context, self.delimiter, self.lines = context, delimiter, text.whole_lines or text.head
        given = context.config.quoting
        self.quoting = _has_quoting(text, delimiter) if given is None else given
        self.rows: list[Row] = []
        self.errors = size = 0
        parser = _parser((f"{line}\n" for line in self.lines), delimiter, self.quoting)
        while parser.line_num < len(self.lines) and len(self.rows) < ROWS_SAMPLED:
            first = parser.line_num + 1
            try:
                cells = [cell.strip() for cell in _with_returns(next(parser))]
            except csv.Error:
                self.errors += text.is_whole or parser.line_num < len(self.lines)
                continue
            if any(cells) and not (first == 1 and _declared_delimiter(text)):
                self.rows.append(Row(first, parser.line_num, cells))
                size += sum(map(len, cells))
            if size >= _CHARACTERS_SAMPLED and len(self.rows) >= 2 * TITLE_ROWS:
                break
        self.width = header.usual_width(self.rows)
        fit = [fits(row.cells, self.width) for row in self.rows]
        self.body = self.rows[fit.index(True) :] if any(fit) else []  # The rows without the titles.
        self.share = sum(fit) / max(len(fit) + self.errors, 1)  # Of the rows that are as wide as most.
        self.is_regular = any(fit) and sum(fit) >= 0.95 * len(self.body)

    @cached_property
    def header(self) -> Header:
        return header.find_header(self.context, self.rows, "line")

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
        tight = re.compile(_TIGHT.get(self.delimiter, f"(?<! ){re.escape(self.delimiter)}(?! )"))
        rows = ("\n".join(self.lines[row.line - 1 : row.end]) for row in self.body if len(row.cells) > 1)
        return sum(bool(tight.search(row)) for row in rows) / max(len(self.body), 1)

    def is_tight(self) -> bool:
        return self.tight_share == 1

    def gives_columns(self) -> bool:
        if self.names or (self.is_tight() and 2 * len(self.body) > len(self.rows)):
            return True
        if self.width == 1 or self.share <= 0.3:
            return False
        if all(len(row.cells) > 1 for row in self.rows) or self.tight_share > 0.5:
            return True
        return self.is_regular and (len(self.body) > 4 or self.header.is_found)

    def rank(self) -> tuple[float, ...]:
        """Rule 2. Under the wrong delimiter, quoted cells are also cut in two."""
        is_clean = not self.errors and not any(cell.count('"') % 2 for row in self.body for cell in row.cells)
        is_tab = self.delimiter == "\t"
        return self.names, self.is_regular, self.share > 0.5, self.is_tight(), is_clean, self.share, is_tab

    def is_punctuation(self) -> bool:
        """Whether the delimiter mostly stands as in a sentence, with no header or quotes to bear it out."""
        if self.delimiter not in ",;" or self.names or self.header.is_named:
            return False
        quoted = re.compile(rf'^\s*"[^"]*"\s*{self.delimiter}|{self.delimiter}\s*"[^"]*"\s*$')
        with_quotes = sum(bool(quoted.search(self.lines[row.line - 1])) for row in self.rows)
        return self.tight_share < 0.5 and 2 * with_quotes <= len(self.rows)

    def has_labels(self) -> bool:
        """Whether one of its columns holds numbers or labels."""
        rows = [row.cells for row in self.body if row.line > self.header.end and fits(row.cells, self.width)]
        columns = ([cells[n] for cells in rows if cells[n]] for n in range(self.width))
        return self.is_regular and any(column and are_labels(column) for column in columns)

    def are_rows(self, lines: list[str]) -> bool:
        """Rule 5: whether each line has the table's columns, and in one of them a value like the others."""
        width = len(self.header.columns)
        rows = [[cell.strip() for cell in line.split(self.delimiter)] for line in lines]
        if width == 1 or not all(fits(row, width) for row in rows):
            return False
        others = [row.cells for row in self.rows if row.line > self.header.end and len(row.cells) >= width]
        columns = ([row[n] for row in others if row[n]] for n in range(width))
        return any(all(header.is_value(row[n], column) for row in rows) for n, column in enumerate(columns))


def is_table(context: ReadContext, text: Text, *, needs_header: bool = False) -> bool:
    """Rule 1. A corpus `needs_header`, since for it a table with none is more likely text."""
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
    if not any(re.search(r"\t|[,;|]\S", x) or known_names(context, re.split("[,;|]", x)) for x in top):
        return False  # This spares most prose the search below.
    best = _dialects(context, text)[0]
    if best.width == 1 or len(best.body) < 2:
        return False
    if best.header.is_found and best.header.is_named and best.names:
        return best.is_regular or (not best.header.titles and 2 * best.share > 1)
    if config.layout == "lines" and not under_earlier_rules():
        return False
    if best.is_regular and best.is_tight():
        if best.header.is_found:
            return len(best.body) > 2 or not needs_header
        if best.header.question and len(best.body) > 2 and not (needs_header or under_earlier_rules()):
            return True  # So that the question is asked, and no row with all its cells is taken for a text.
    has_columns = best.share == 1 and (best.delimiter == "\t" or (best.is_tight() and len(best.rows) > 2))
    if has_columns and needs_header and all(row.cells[0] for row in best.rows):
        fix = "If it is a table with no header, set text.header=false."
        context.warn(f"has columns, but is read as text. {fix}")
    return has_columns and not needs_header


def records(context: ReadContext, text: Text) -> Records:
    return grid.records(context, read_grid(context, text))


def read_grid(context: ReadContext, text: Text) -> grid.Grid:
    best, *others = _dialects(context, text)
    word = _WORDS.get(best.delimiter)
    if others and others[0].rank() == best.rank() and best.is_regular:
        other = _WORDS[others[0].delimiter]
        raise context.refusal(
            f"has columns both by {word}s and by {other}s. Set text.delimiter={word} or ={other}."
        )
    applies_rule_3 = not (context.config.delimiter or _declared_delimiter(text) or under_earlier_rules())
    if applies_rule_3 and best.is_punctuation():
        # `Great boat, very fast` is one text, and `Great boat, good` has a label.
        if best.has_labels() != context.hints.needs_columns:
            raise context.refusal(
                f"has no header that we know, and its {word}s may separate columns or be part of the text. "
                f"Set text.delimiter={word} for columns, or text.delimiter=none if each line is one text."
            )
        if not context.hints.needs_columns:
            best, word = _Dialect(context, text, NO_DELIMITER), _WORDS.get(NO_DELIMITER)
    elif applies_rule_3 and best.delimiter in ",;|":
        is_named = names.suffix(context.name) in SUFFIXES or best.header.is_named
        context.may_be_lines = not (best.header.row and is_named)
    form = f"a table parted by {word}s" if word else "a table"
    return grid.Grid(form, "line", best.header, _rows(context, text, best))


def _dialects(context: ReadContext, text: Text) -> list[_Dialect]:
    """Those that explain the file, the best first."""
    if given := context.config.delimiter or _declared_delimiter(text):
        return [_Dialect(context, text, given)]
    tried = (_Dialect(context, text, delimiter) for delimiter in DELIMITERS.values())
    found = sorted(filter(_Dialect.gives_columns, tried), key=_Dialect.rank, reverse=True)
    # Below a known name that stands alone, commas are text, unless that name is the title above a header.
    first = next(filter(str.strip, text.head), "").strip(' "')
    is_lone_name = first.replace("_", "").isalnum() and known_names(context, [first])
    if found and (not is_lone_name or (found[0].header.is_found and found[0].header.titles)):
        return found
    return [_Dialect(context, text, NO_DELIMITER)]


def _declared_delimiter(text: Text) -> str | None:
    """Excel names the delimiter in a first line such as `sep=;`."""
    return found[1] if (found := re.fullmatch(r'(?i)"?sep=(.)"?\W*', text.head[0])) else None


def _rows(context: ReadContext, text: Text, dialect: _Dialect) -> Iterator[tuple[int, list[str]]]:
    """Those below the header, each with its first line."""
    end = max(dialect.header.end, bool(_declared_delimiter(text)))
    pending: list[tuple[int, str]] = []  # The lines of the row being parsed.

    def lines() -> Iterator[str]:
        for number, line in numbered_lines(context, text):
            if number > end:
                pending.append((number, line))
                yield line

    try:
        for cells in _parser(lines(), dialect.delimiter, dialect.quoting):
            (number, line), last = pending[0], pending[-1][0]
            if last > number and context.config.quoting is None and dialect.are_rows([x for _, x in pending]):
                raise context.refusal(
                    f"opens a quote that runs to line {last}, over lines that look like rows. Set "
                    "text.quoting=false if quotes are only text here, or text.quoting=true if it is one row.",
                    f"line {number}",
                )
            pending.clear()
            yield number, _with_returns(cells) if line.strip() else []
    except csv.Error as error:
        # This is no record to skip, since a stray quote may have swallowed any number of rows.
        raise context.refusal(
            f'starts a row that cannot be read ({error}). Close its quotes, and write a " inside them as ""; '
            "or, if quotes are only text here, set text.quoting=false.",
            f"line {pending[0][0]}",
        ) from error


def _parser(lines: Iterable[str], delimiter: str, quoting: bool) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    mode: Any = csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    lines = (line.replace("\r", _HIDDEN_RETURN) for line in lines)
    return csv.reader(
        lines, delimiter=delimiter, quoting=mode, skipinitialspace=delimiter != " ", strict=True
    )


def _with_returns(cells: list[str]) -> list[str]:
    return [cell.replace(_HIDDEN_RETURN, "\r") for cell in cells]


def _has_quoting(text: Text, delimiter: str) -> bool:
    """Rule 4. GLUE's TSV files quote nothing, and nor does a list of texts of which none is quoted whole."""
    is_bare_list = delimiter == NO_DELIMITER and not _QUOTED_CELL.search(
        "\n".join(text.whole_lines or text.head)
    )
    if delimiter != "\t" and not is_bare_list:
        return True
    sample = "\n".join(text.head)
    rest = _QUOTED_CELL.sub("", sample)
    if '"' in (rest if text.is_whole else _UNFINISHED_CELL.sub("", rest)):
        return False
    # Two stray quotes look like one cell of several lines, but each of those lines is a full row.
    tabs = (line.count("\t") for line in text.whole_lines if line.strip())
    are_full_rows = len(set(itertools.dropwhile(lambda count: not count, tabs))) == 1
    spans_rows = any("\t" in cell and "\n" in cell for cell in _QUOTED_CELL.findall(sample))
    return not (spans_rows and are_full_rows) or '""' in sample
