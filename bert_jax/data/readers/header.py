"""Finds a table's header, unless text.header says where it is.

1. Rows at the top that do not fill the table's columns are titles.
2. Each cell of the next row votes. A known name, or a word above a column of numbers, votes for a header.
   A value that recurs in its column, or a number above numbers, votes for data.
3. With no votes, a row that stands out from those below it is the header, with a warning. Prose is data.
4. A later row that is more clearly a header makes the rows above it titles too.
5. Whatever these rules leave open is a question, which text.header answers.

A stopped run reads its files again, so a rule may change only outside `earlier_rules()`.
"""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from bert_jax.data.readers.context import ReadContext
from bert_jax.data.readers.fields import plain_name

ROWS_SAMPLED = 200
TITLE_ROWS = 20
_WIDE_TITLES = 3  # The most rows that may be titles although they fill the table's columns.
_NAME_WORDS = 3

# These names are hardly ever a value.
_SURE_NAMES = frozenset(
    {"id", "idx", "text", "texts", "sentence", "sentence1", "sentence2", "text1", "text2", "texta", "textb"}
    | {"label", "labels", "goldlabel", "class", "category", "sentiment", "rating", "score", "target"}
)
# These also occur as texts and labels, so they count only in a row of short cells.
_USUAL_NAMES = _SURE_NAMES | frozenset(
    {"review", "comment", "content", "body", "message", "tweet", "feedback", "description", "document"}
    | {"question", "answer", "query", "passage", "context", "premise", "hypothesis", "anchor", "abstract"}
    | {"response", "prompt", "input", "tokens", "tags", "index"}
)
_PARTS = _USUAL_NAMES | {"note", "title", "name", "summary", "opinion", "verdict", "remark", "type", "topic"}
_STOPS, _ASKS = (".", "!", "。"), ("?", "？", ":")
_NO_VALUE = re.compile(r"(?i)#?n/?a|nan|null|none|-?inf(inity)?|#\w+[!?]|\W*")
_NUMBER = re.compile(r"\W*\d[\d\W]*([eET][\d\W]+Z?)?")  # Dates, prices and lists of numbers too.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Scripts with no spaces between words.

Verdict = Literal["header", "likely", "unclear", "data"]


class Row(NamedTuple):
    line: int
    end: int  # Its last line.
    cells: list[str]  # Stripped, and not all empty.


@dataclass(frozen=True)
class Header:
    columns: list[str]  # Numbered from 1 if there is no header.
    row: Row | None = None
    titles: Sequence[Row] = ()
    is_named: bool = False  # Whether it has a known name, or was set by its line.
    warning: str = ""  # What to set if the table was guessed wrong.
    question: str = ""  # What to set before the table can be read at all.

    @property
    def is_found(self) -> bool:
        return self.row is not None and not self.question

    @property
    def end(self) -> int:
        """The last line before the data."""
        return self.row.end if self.row else max((title.end for title in self.titles), default=0)


class _Candidate(NamedTuple):
    """A row that may be the header, and the votes of its cells."""

    position: int
    verdict: Verdict
    names: int  # Cells that are known names.
    votes_for: int  # Those, and words above a column of numbers.
    votes_against: int  # Cells that are values of their column.
    signs: int  # The lesser ways in which cells stand out from their column.


def find_header(context: ReadContext, rows: Sequence[Row], unit: str) -> Header:
    """`rows` are the first that are not empty. `unit` is what they are counted in: `line` or `row`."""
    setting, width = context.config.header, usual_width(rows)
    if setting is False or not rows:
        return Header(numbered(width))
    if not isinstance(setting, bool | None):
        if not (found := [n for n, row in enumerate(rows) if row.line <= setting <= row.end]):
            raise context.refusal(f"has no header in {unit} {setting}. Check text.header.")
        return Header(_columns(rows[found[0]]), rows[found[0]], rows[: found[0]], is_named=True)

    candidates = _candidates(context, rows, width)
    chosen = first = candidates[0]
    for n, later in enumerate(candidates[1:], 1):
        if _outranks(later, chosen, candidates[:n], _follows_gap(rows, later.position), width):
            chosen = later
    row, verdict = rows[chosen.position], "header" if setting else chosen.verdict
    if verdict == "data":
        return _headless(rows, first.position, width, unit)

    header = Header(_columns(row), row, rows[: chosen.position], is_named=chosen.names > 0)
    rival = next((x for x in candidates if x.position == chosen.position + 1 and not x.votes_against), None)
    if rival and not header.is_named and any(_words(cell) > 1 for cell in row.cells):
        may_be_header = rival.verdict != "data" and verdict != "unclear" and width > 1 and not setting
        below = rows[rival.position]
        if (rival.verdict == "likely" or may_be_header) and not any(map(_is_number, below.cells)):
            question = (
                f"could be the header or a title above it: {shown(row)}. Give the header's {unit}, "
                f"as text.header={row.line} or text.header={below.line}."
            )
            return replace(header, question=question)
    if verdict == "unclear":
        fix = "Set text.header=true if it names the columns, or text.header=false if it does not."
        return replace(header, question=f"could be a header or data: {shown(row)}. {fix}")
    if chosen is not first and not _follows_gap(rows, chosen.position):
        return replace(header, warning=f"If the header is another {unit}, set text.header to its number.")
    return replace(header, warning=f"If that {unit} is data, set text.header=false." * (verdict == "likely"))


def numbered(width: int) -> list[str]:
    """The names of the columns of a table with no header."""
    return [str(n + 1) for n in range(width)]


def usual_width(rows: Sequence[Row]) -> int:
    """Without the columns at the end that are always empty."""
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return min(width, max((filled_width(row.cells) for row in rows), default=1))


def filled_width(cells: Sequence[str]) -> int:
    """Without the empty cells at the row's end."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def fits(cells: Sequence[str], width: int) -> bool:
    return filled_width(cells) <= width <= len(cells)


def known_names(context: ReadContext, cells: Sequence[str]) -> list[str]:
    known = _sure_names(context) | (_USUAL_NAMES if _are_names(cells) else set())
    return [cell for cell in cells if len(cell) < 200 and plain_name(cell) in known]


def is_value(cell: str, column: list[str]) -> bool:
    """Whether the cell recurs in the column, or is a number among numbers."""
    return cell in column or (_is_number(cell) and _are_numbers(column))


def shown(row: Row) -> str:
    cells = row.cells[: filled_width(row.cells)]
    return ", ".join(f"`{cell[:40]}`" for cell in cells[:12]) + (", ..." if len(cells) > 12 else "")


def _sure_names(context: ReadContext) -> frozenset[str]:
    """With those that the task or a setting names."""
    given = (context.config.field or "text", *context.hints.names)
    return _SURE_NAMES | {plain_name(name) for name in given if not name.isdigit()} - {""}


def _candidates(context: ReadContext, rows: Sequence[Row], width: int) -> list[_Candidate]:
    """The first few rows that fill the table, and later ones that have a known name or follow a gap."""
    top = [n for n, row in enumerate(rows[:TITLE_ROWS]) if not _is_title(context, row, rows, width)] or [0]
    early = top[: _WIDE_TITLES + 2]
    top = [n for n in top if n in early or known_names(context, rows[n].cells) or _follows_gap(rows, n)]
    return [_vote(context, rows, n) for n in top]


def _is_title(context: ReadContext, row: Row, rows: Sequence[Row], width: int) -> bool:
    """Whether the row is narrower than the table, or one cell that a spreadsheet padded with empty ones."""
    if len(known := known_names(context, row.cells)) > 1 or (known and len(row.cells) > 1 and row is rows[0]):
        return False  # The rows below it may be the broken ones.
    below = (other.cells for other in rows if other.line > row.line)
    is_narrow = len(row.cells) < width and not all(fits(cells, len(row.cells)) for cells in below)
    return is_narrow or filled_width(row.cells) == 1 < width


def _follows_gap(rows: Sequence[Row], n: int) -> bool:
    """Whether an empty row stands above this one, in a table that does not have one above every row."""
    gaps = [later.line > earlier.end + 1 for earlier, later in itertools.pairwise(rows)]
    return n > 0 and gaps[n - 1] and sum(gaps[n:]) <= len(gaps[n:]) / 2


def _vote(context: ReadContext, rows: Sequence[Row], position: int) -> _Candidate:
    cells = rows[position].cells
    # Files that were joined repeat their header.
    below = [
        x.cells for x in rows[position + 1 :] if x.cells != cells and len(x.cells) >= filled_width(cells)
    ]
    columns = [[row[n] for row in below if row[n]] for n in range(filled_width(cells))]
    pairs = [(cell, column) for cell, column in zip(cells, columns, strict=False) if cell]
    known = known_names(context, cells)
    names = [cell for cell, column in pairs if cell in known and cell not in column]
    numeric = [(cell, column) for cell, column in pairs if _are_numbers(column)]
    above_numbers = sum(not (is_value(cell, column) or _NO_VALUE.fullmatch(cell)) for cell, column in numeric)
    index = columns[0]  # pandas leaves the cell above its index empty.
    above_index = not cells[0] and _are_numbers(index) and len(set(index)) == len(below) > 1
    votes_for, against = len(names) + above_numbers + above_index, sum(is_value(*pair) for pair in pairs)
    signs = sum(_stands_out(*pair) for pair in pairs) + any(_is_only_question(*pair) for pair in pairs)

    verdict: Verdict
    if not context.hints.guess_header:
        verdict = "header" if len(known) > 1 or (names and not against) else "data"
    elif [cell for cell, _ in pairs] == [str(n) for n in range(len(pairs))] and len(numeric) < len(pairs):
        verdict = "header"  # pandas numbers the columns that have no names.
    elif len(known) > 1 or any(plain_name(name) in _sure_names(context) for name in names):
        verdict = "header" if names or not against else "unclear"  # Such names cannot be outvoted.
    elif votes_for or against:
        verdict = "header" if votes_for > against else "data" if votes_for < against else "unclear"
    else:
        verdict = _by_looks(cells, below, signs)
    return _Candidate(position, verdict, len(names), votes_for, against, signs)


def _by_looks(cells: list[str], below: list[list[str]], signs: int) -> Verdict:
    """Rule 3. Two signs make a header, and so do short names that few of the rows below resemble."""
    if not _are_names(cells):
        is_statement = any(cell.endswith(_STOPS) for cell in cells)
        return "likely" if signs > 1 else "unclear" if signs and not is_statement else "data"
    words = max(map(_words, cells))
    alike = sum(_are_names(row) and max(map(_words, row)) <= words for row in below) / max(len(below), 1)
    signs += any(word.removesuffix("s") in _PARTS for x in cells for word in re.split(r"[\W_]", x.lower()))
    sentences = sum(any(cell.endswith(_STOPS) for cell in row) for row in below)
    signs += len(cells) > 1 and len(below) > 1 and sentences >= 0.9 * len(below)
    is_capitalised = words == 1 and cells[0].istitle()
    signs += is_capitalised and len(below) > 2 and not any(row[0][:1].isupper() for row in below)
    is_rare = bool(below) and (alike <= 0.05 if words == 1 else alike <= 0.02 and len(below) >= 20)
    return "likely" if is_rare or signs > 1 or (signs and alike <= 0.5) else "unclear"


def _outranks(later: _Candidate, chosen: _Candidate, above: list[_Candidate], gap: bool, width: int) -> bool:
    """Rule 4. `gap` is whether an empty row stands above the later one, as it often does below titles."""
    if later.verdict == "data" or later.votes_against or later.names < chosen.names:
        return False
    if later.names and later.names == chosen.names:
        return gap and len(above) == 1 and width == 1
    if later.votes_for > 1 or (later.votes_for and gap and width > 1):
        return True
    # Lesser evidence passes over only a few rows, and over none that was voted data.
    if len(above) > _WIDE_TITLES or any(row.votes_against > row.votes_for for row in above):
        return False
    if later.names or (width > 1 and later.verdict != "unclear" and (later.votes_for or later.signs)):
        return True
    return gap and (later.verdict == "likely" or later.signs > 0 or chosen.verdict != "data")


def _headless(rows: Sequence[Row], first: int, width: int, unit: str) -> Header:
    """With no header to end them, titles cannot be told from short rows, unless an empty row follows."""
    is_padded = all(len(row.cells) >= width for row in rows[:first])
    if not first or (is_padded and any(filled_width(row.cells) == 1 for row in rows[first:])):
        return Header(numbered(width))
    if _follows_gap(rows, first):
        return Header(numbered(width), titles=rows[:first], warning="If that is data, set text.header=false.")
    question = (
        f"could be a title or data: {shown(rows[0])}. Remove a title, or add a header below it; "
        f"if the {unit} is data, set text.header=false."
    )
    return Header(numbered(width), rows[0], question=question)


def _stands_out(cell: str, column: list[str]) -> int:
    """In how many ways: as the only value that does not recur, and by its spelling among single words."""
    counts = Counter(column)
    if cell in counts or len(column) < 2:
        return 0
    is_alone = len(column) >= 4 and min(counts.values()) > 1
    cases = {(value.islower(), value.isupper()) for value in counts}
    are_uniform = len(cases) == 1 and all(_words(value) == 1 for value in counts)
    return is_alone + (are_uniform and (_words(cell) > 1 or (cell.islower(), cell.isupper()) not in cases))


def _is_only_question(cell: str, column: list[str]) -> bool:
    questions = sum(value.endswith(_ASKS) for value in column)
    return cell.endswith(_ASKS) and len(column) > 1 and questions <= len(column) // 50


def _is_number(cell: str) -> bool:
    return len(cell) < 100 and bool(_NUMBER.fullmatch(cell))


def _are_numbers(column: list[str]) -> bool:
    given = [value for value in column if not _NO_VALUE.fullmatch(value)]
    return bool(given) and sum(map(_is_number, given)) >= 0.9 * len(given)


def _are_names(cells: Sequence[str]) -> bool:
    return all(len(x) <= 40 and _words(x) <= _NAME_WORDS and not x.endswith(_STOPS) for x in cells)


def _words(cell: str) -> int:
    return len(cell[:200].split()) + len(_UNSPACED.findall(cell, 0, 200)) // 3


def _columns(header: Row) -> list[str]:
    """Columns with no name are told apart as pandas does it, but the first stays nameless."""
    cells = header.cells
    return [cell or ("" if cells.index("") == n else f"Unnamed: {n}") for n, cell in enumerate(cells)]
