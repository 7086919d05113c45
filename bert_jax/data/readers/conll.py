"""CoNLL and CoNLL-U files: a word on each line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from bert_jax.data.readers.context import ReadContext, Records
from bert_jax.data.readers.decoding import Text, numbered_lines
from bert_jax.data.readers.header import numbered

SUFFIXES = "conll", "conllu", "conllup", "iob", "iob2", "bio", "bmes", "bioes"
INDEX = re.compile(r"\d+([-.]\d+)?")  # CoNLL-U also has ranges and empty nodes, which are no words.
_CONLL_U = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_DECLARED_COLUMNS = "# global.columns = "
_COMMENT = re.compile(r"# (?:[\w. ]+ = |id |newdoc|newpar|sent_id)")  # A word can be `#`, or start with it.
_LINES_INSPECTED = 200
_LINES_HELD = 10_000


class Word(dict[str, str]):
    """The cells of one line. A blank line has none."""


def first_rows(text: Text) -> list[list[str]]:
    """The cells of the first lines, without comments. A blank line has none."""
    lines = (text.whole_lines or text.head)[:_LINES_INSPECTED]
    rows = [_cells(line) for line in lines if not _COMMENT.match(line) and not line.startswith("-DOCSTART-")]
    words = [row for row in rows if not row or not row[0].startswith("#")]
    return words if is_indexed(words) else rows


def is_indexed(rows: Sequence[Sequence[str]]) -> bool:
    """Whether each word's number comes before it."""
    return any(rows) and all(len(row) > 1 and INDEX.fullmatch(row[0]) for row in rows if row)


def word_records(context: ReadContext, text: Text, *, has_header: bool) -> Records:
    """A record for each word, and an empty one after each sentence, as a table has them."""
    rows = [row for row in first_rows(text) if row]
    header = rows.pop(0) if has_header and rows else []
    ((width, _),) = Counter(map(len, rows or [header])).most_common(1)
    indexed, names = is_indexed(rows), header or numbered(width)
    if text.first_line.startswith(_DECLARED_COLUMNS):
        names = text.first_line.removeprefix(_DECLARED_COLUMNS).lower().split()
    elif indexed and width == len(_CONLL_U) and not header:
        names = list(_CONLL_U)
    last = 1 if header else 0
    for sentence in _sentences(context, text, len(names), header, indexed):
        if odd := [(line, cells) for line, cells in sentence if cells and len(cells) != len(names)]:
            problem = f"has {len(odd[0][1])} column(s), and other lines {len(names)}."
            context.bad_record(f"{problem} Give every word the same columns.", f"line {odd[0][0]}")
            last += 1  # The skipped record is counted as a row already.
            continue
        for line, cells in sentence:
            context.tally.empty_rows += max(line - last - 1, 0)
            last = line
            yield f"line {line}", Word(zip(names, cells, strict=False))


def _sentences(
    context: ReadContext, text: Text, width: int, header: list[str], indexed: bool
) -> Iterator[list[tuple[int, list[str]]]]:
    """Each with the blank line that ends it. An endless one comes in parts."""
    sentence: list[tuple[int, list[str]]] = []
    for number, line in numbered_lines(context, text):
        if (indexed and line.startswith("#")) or (not sentence and _COMMENT.match(line)):
            continue
        cells = [] if line.startswith("-DOCSTART-") else _cells(line)
        if 0 < len(cells) < width:
            cells = _with_blanks(line, cells)
        if cells and (cells == header or (indexed and (x := INDEX.fullmatch(cells[0])) and x[1])):
            continue
        if cells or sentence:
            sentence.append((number, cells))
        if sentence and (not cells or len(sentence) == _LINES_HELD):
            yield sentence
            sentence = []
    yield sentence


def _cells(line: str) -> list[str]:
    """Not `split()`: a word may be a space of another kind."""
    line = line.strip(" \t\n")
    return re.split(r" *\t[ \t]*" if "\t" in line else " +", line) if line.strip() else []


def _with_blanks(line: str, cells: list[str]) -> list[str]:
    """The cells of a line whose word is a space, or that has an empty cell."""
    if "\t" in line:
        return [cell.strip(" ") or cell for cell in line.removesuffix("\n").split("\t")]
    return [" ", *cells] if line.startswith(" ") else cells
