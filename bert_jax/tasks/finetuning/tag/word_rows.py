"""Tables and CoNLL files that have a word in each row: which columns hold what, and where sentences end."""

import re
import statistics
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import Any

from bert_jax.data.labelled.cells import Record, is_missing
from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.reading import Records
from bert_jax.data.labelled.tag_schemes import entity_type
from bert_jax.data.readers import conll
from bert_jax.tokenization.tokenizer import LONGEST_INPUT

SENTENCE_NUMBERS = (
    *("sentence_id", "sent_id", "sentence", "sentence_idx", "sentence_index", "sentence_number"),
    *("sentence_no", "sent_idx", "sent"),
)
_LONGEST_USUAL_WORD, _LONGEST_USUAL_SENTENCE = 12, 100  # In characters, and in words.
_PART_SENTENCES = "Put an empty row after each sentence, or add a `sentence_id` column."


class Sentence(dict[str, Any]):
    """A list for each column. `locations` has the row of each word."""

    locations: Sequence[str] = ()


def are_words(cells: Sequence[str]) -> bool:
    """Whether the cells are words and not sentences, which in some scripts have no spaces either."""
    sentences = sum(bool(re.search(r"\S \S|.[。！？]$", cell)) for cell in cells)
    return 2 * sentences < len(cells) and statistics.median(map(len, cells)) <= _LONGEST_USUAL_WORD


def are_tags(cells: Sequence[str], known: Collection[str] = ()) -> bool:
    """Whether the cells are tags of entities, or tags that the model has."""
    return 10 * sum(x == "O" or x in known or bool(entity_type(x)) for x in cells) > 9 * len(cells)


def is_empty(record: Record) -> bool:
    return all(map(_is_blank, record.values()))


def cells_of(columns: Columns, name: str) -> list[str]:
    """A column's cells in the sampled rows that are not empty."""
    values = (record.get(name) for record in columns.sample if not is_empty(record))
    return ["" if is_missing(value) else str(value).strip() for value in values]


def index_columns(columns: Columns, spared: int) -> list[str]:
    """The first columns, if they number the words or name their sentence or document."""
    pairs = [pair for pair in pairwise(columns.sample) if not any(map(is_empty, pair))]
    found = []
    for name in columns.names[: max(len(columns.names) - spared, 0)]:
        cells = [cell.removesuffix(".0") for cell in cells_of(columns, name)]
        changes = sum(a.get(name) != b.get(name) for a, b in pairs)
        if not all(map(conll.INDEX.fullmatch, filter(None, cells))) and 20 * changes >= len(pairs):
            break
        found.append(name)
    return found


def word_column(columns: Columns, *, labelled: bool) -> str:
    """With no header, the words are in the first column after any index, unless that one has the tags."""
    first, *rest = columns.names[len(index_columns(columns, 1 + labelled)) :]
    tagged = [name for name in (first, *rest) if are_tags(cells_of(columns, name))]
    return rest[0] if rest and tagged == [first] else first


def tag_column(columns: Columns, words: str) -> str | None:
    """With no header the tags come last, as in CoNLL-2003, but files that number words may end in notes."""
    others = [name for name in columns.names if name != words]
    types = {name: set(map(entity_type, cells_of(columns, name))) for name in others}
    of_entities = [name for name in others if any(types[name]) and "NP" not in types[name]]
    if not others:
        return None
    of_tags = of_entities or [name for name in others if are_tags(cells_of(columns, name))]
    found = (of_tags if of_tags and words != columns.names[0] else others)[-1]
    if rivals := [name for name in of_entities if name != found]:
        columns.reading.warn(
            f"has its tags read from column {found}, but column {rivals[0]} marks entities too. "
            f"To use that one, set task.label_column={rivals[0]}."
        )
    return found


def by_sentence(columns: Columns, rows: Records, words: str) -> Records:
    """Joins the rows of each sentence."""
    count = length = 0
    number, position = _counters(columns, words)
    for group in _groups(columns, rows, words, number, position):
        locations, records = zip(*group, strict=True)
        joined = Sentence({name: [record.get(name) for record in records] for name in columns.names})
        joined.locations, count, length = locations, count + 1, len(records)
        joined[words] = [(x.strip(" ") or x) if isinstance(x, str) else x for x in joined[words]]
        if number is not None:
            joined[number] = records[0].get(number)
        yield locations[0], joined
    if count == 1 and length > _LONGEST_USUAL_SENTENCE:
        columns.reading.warn(f"is read as one sentence of {length:,} words. {_PART_SENTENCES}")


def _groups(
    columns: Columns, rows: Records, words: str, number: str | None, position: str | None
) -> Iterator[list[tuple[str, Record]]]:
    """A sentence ends where its number changes, or else at an empty row or a new count of words."""
    group: list[tuple[str, Record]] = []
    characters = 0
    for location, record in rows:
        if not group:
            ends = False
        elif number is not None:  # It may stand on a sentence's first row alone.
            ends = not _is_blank(record.get(number)) and record[number] != group[0][1].get(number)
        elif position is not None and _count(record, position) <= _count(group[-1][1], position):
            ends = True
        else:
            ends = is_empty(record)
        if ends:
            yield group
            group, characters = [], 0
        if "\n" in str(record.get(words)).strip():
            raise columns.reading.refusal(
                'has a word that runs over several lines. If " is a word here, set text.quoting=false.',
                location,
            )
        if not is_empty(record):
            group.append((location, record))
            if (characters := characters + len(str(record.get(words))) + 1) > LONGEST_INPUT:
                problem = f"starts a sentence that is past the limit of {LONGEST_INPUT:,} characters."
                raise columns.reading.refusal(f"{problem} {_PART_SENTENCES}", group[0][0])
    if group:
        yield group


def _counters(columns: Columns, words: str) -> tuple[str | None, str | None]:
    """The column that numbers the sentences, or else one that numbers the words in each."""
    if (number := columns.named(*SENTENCE_NUMBERS)) not in (None, words):
        return number, None
    filled = [n for n, record in enumerate(columns.sample) if not is_empty(record)]
    if filled and filled[-1] - filled[0] >= len(filled):  # Empty rows separate the sentences.
        return None, None
    for name in reversed(columns.names[: columns.names.index(words)]):
        cells = [cell for cell in cells_of(columns, name) if cell]
        counts = [_count(columns.sample[n], name) for n in filled]
        steps = [b - a for a, b in pairwise(counts)]
        if any(step < 0 for step in steps) and 2 * steps.count(1) >= len(steps):
            return None, name
        if len(set(cells)) < len(filled) and name in index_columns(columns, 1):
            return name, None
    return None, None


def _count(record: Record, column: str) -> float:
    try:
        return float(record.get(column))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return float("nan")


def _is_blank(value: Any) -> bool:
    return is_missing(value) or (isinstance(value, str) and not value.strip(" "))
