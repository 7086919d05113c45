"""CoNLL and CoNLL-U files: a word on each line, and a blank line after each sentence."""

import re
from collections.abc import Iterator

from bert_jax.data.readers.decoding import Text, numbered_lines
from bert_jax.data.readers.reading import Reading

_CONLL_U = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLL_U_LINE = re.compile(r"\d+(?:[-.]\d+)?(?:\t[^\t]*){9}")
_COMMENT = re.compile(r"# (?:[\w. ]+ = |id |newdoc|newpar|sent_id)")  # A word can be `#`, or start with it.
_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")
_LINES_INSPECTED = 200


def looks_like_conll(text: Text) -> bool:
    """As opposed to a sentence on each line."""
    rows = [_cells(line) for line in text.head[:-1][:_LINES_INSPECTED] if not _COMMENT.match(line)]
    widths = {len(row) for row in rows if row and row[0] != "-DOCSTART-"}
    return _is_conll_u(text) or (len(widths) == 1 and ([] in rows or "\t" in text.first_line))


def conll_records(reading: Reading, text: Text) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """Each sentence by columns: with CoNLL-U's names, or numbered from 1. `lines` has each word's line."""
    is_conll_u, width = _is_conll_u(text), 0
    for sentence in _sentences(reading, text, is_conll_u):
        width = width or (len(_CONLL_U) if is_conll_u else len(sentence[0][1]))
        if odd := [(line, cells) for line, cells in sentence if len(cells) != width]:
            line, cells = odd[0]
            problem = (
                f"has {len(cells)} column(s), and other lines {width}. Give every word the same columns."
            )
            reading.bad_record(problem, f"line {line}")
            continue
        names = _CONLL_U if is_conll_u else [str(n + 1) for n in range(width)]
        columns = {name: [cells[n] for _, cells in sentence] for n, name in enumerate(names)}
        yield f"line {sentence[0][0]}", columns | {"lines": [f"line {line}" for line, _ in sentence]}


def _sentences(reading: Reading, text: Text, is_conll_u: bool) -> Iterator[list[tuple[int, list[str]]]]:
    sentence: list[tuple[int, list[str]]] = []
    for number, line in numbered_lines(reading, text):
        if (is_conll_u and line.startswith("#")) or (not sentence and _COMMENT.match(line)):
            continue
        cells = _cells(line)
        if not cells or cells[0] == "-DOCSTART-":
            if sentence:
                yield sentence
            sentence = []
        elif not (is_conll_u and _RANGE_OR_EMPTY_NODE.fullmatch(cells[0])):
            sentence.append((number, cells))
    if sentence:
        yield sentence


def _cells(line: str) -> list[str]:
    """Not `split()`: a word may be a space of another kind."""
    line = line.strip(" \t\n")
    return re.split(r" *\t[ \t]*" if "\t" in line else " +", line) if line.strip() else []


def _is_conll_u(text: Text) -> bool:
    first = next((line for line in text.head if line.strip() and not line.startswith("#")), "")
    return bool(_CONLL_U_LINE.fullmatch(first.rstrip()))
