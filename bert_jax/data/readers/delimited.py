"""CSV and TSV files with a header row."""

import csv
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from bert_jax.data.readers import reading as limits
from bert_jax.data.readers.decoding import Text, numbered_lines
from bert_jax.data.readers.fields import RECORDS_SAMPLED, choose_field, describe_field, match_field
from bert_jax.data.readers.reading import Reading

SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}
TITLE_LINES = 20
_LONGEST_LINE_INSPECTED = 100_000
_LONGEST_COLUMN_NAME = 40
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"[^"]*(?:""[^"]*)*"(?![^\t\n])')
_UNFINISHED_CELL = re.compile(r'(?<![^\t\n])"[^"]*(?:""[^"]*)*\Z')


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    columns: list[str]

    @property
    def width(self) -> int:
        return sum(map(bool, self.columns))


def has_text_column(reading: Reading, text: Text) -> bool:
    """Whether a file that is not named as a table starts as one, as spreadsheets' `.txt` exports do."""
    head = [line[:_LONGEST_LINE_INSPECTED] + "\n" for line in text.head[:TITLE_LINES] if line.strip()]
    for separator in SEPARATORS:
        columns = _cells(text.first_line, separator)
        if len(columns) > 1 and are_names(columns) and match_field(reading, columns):
            with suppress(csv.Error):
                if len(next(csv.reader(head[1:], delimiter=separator), [])) != len(columns):
                    continue
            return True
    return False


def read_delimited(reading: Reading, text: Text, suffix: str) -> Iterator[str]:
    header = _find_header(reading, text, "\t" if suffix in ("tsv", "tab") else ",")
    rows = rows_below(reading, text, header)
    first = list(itertools.islice(rows, RECORDS_SAMPLED))
    if not first:
        return
    sample = [dict(zip(header.columns, row, strict=False)) for _, row in first]
    field = choose_field(reading, sample, f"line {header.line}")
    if header.columns.count(field) > 1:
        raise reading.refusal(f"has two `{field}` columns. Rename one.", f"line {header.line}")
    describe_field(reading, f"a table parted by {SEPARATORS[header.separator]}", field)
    column = header.columns.index(field)
    for _, row in itertools.chain(first, rows):
        yield row[column]


def rows_below(reading: Reading, text: Text, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row below the header, and the line on which it starts."""
    start = 0  # The line on which the current row began.

    def lines() -> Iterator[str]:
        nonlocal start
        for number, line in numbered_lines(reading, text):
            if number > header.line:
                start = start or number
                yield line

    bare = header.separator == "\t" and _has_bare_quotes(text, header)
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_RECORD_CHARACTERS))
    reader = csv.reader(
        lines(),
        delimiter=header.separator,
        quoting=csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    width = len(header.columns)
    while True:
        start = 0
        try:
            row = next(reader, None)
        except csv.Error as error:
            # Not a record to skip: after a stray quote there is no telling how many rows were swallowed.
            raise reading.refusal(
                f"starts a row that cannot be read ({error}). "
                'Close its quotes, and write a " inside them as "".',
                f"line {start}",
            ) from error
        if row is None:
            return
        if not any(map(str.strip, row)) or [cell.strip() for cell in row] == header.columns:
            continue  # An empty row, or the header again where files were joined.
        if len(row) < width or any(map(str.strip, row[width:])):
            reading.bad_record(
                f"has {len(row)} cells, but the header has {width}. "
                "Put quotes around text that holds the separator or a line break.",
                f"line {start}",
            )
        else:
            yield start, row


def _has_bare_quotes(text: Text, header: Header) -> bool:
    """Many TSV files, GLUE's among them, quote nothing. There a cell may start with a quote and not end."""
    rest = _QUOTED_CELL.sub("", "\n".join(text.head[header.line - 1 :]))
    return '"' in (rest if text.is_whole else _UNFINISHED_CELL.sub("", rest))


def _find_header(reading: Reading, text: Text, usual: str) -> Header:
    """The first row that names the text column; failing that, the first row of names."""
    separators = dict.fromkeys([usual, *SEPARATORS])
    candidates = [
        Header(number, separator, _cells(line, separator))
        for number, line in enumerate(text.head[:TITLE_LINES], 1)
        for separator in separators
        if line.strip() and not line.lower().startswith("sep=")
    ]

    def is_below_data(header: Header) -> bool:
        """Above a header there may be titles, but those are narrower."""
        above = [h for h in candidates if h.line < header.line and h.separator == header.separator]
        return any(h.width >= header.width for h in above)

    for header in candidates:  # A data row too may have a cell that says "text".
        if match_field(reading, header.columns) and (are_names(header.columns) or not is_below_data(header)):
            return header
    for header in candidates:
        if header.width > 1 and are_names(header.columns) and not is_below_data(header):
            return header
    if candidates and are_names(candidates[0].columns):
        return candidates[0]
    raise reading.refusal(
        "has no header row that names its columns. Add one, with `text` above the text; "
        "or, if each line is a document, rename the file to end in .txt."
    )


def _cells(line: str, separator: str) -> list[str]:
    return [
        cell.strip()
        for cell in next(
            csv.reader([line[:_LONGEST_LINE_INSPECTED]], delimiter=separator, skipinitialspace=True), []
        )
    ]


def are_names(cells: list[str]) -> bool:
    numbers = {cell.replace(".", "").isdigit() for cell in cells if cell}  # pandas numbers unnamed columns.
    return len(numbers) == 1 and all(
        len(cell) <= _LONGEST_COLUMN_NAME and len(cell.split()) <= 3 and not cell.endswith((".", "!", "。"))
        for cell in cells
    )
