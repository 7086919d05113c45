"""What a search model learns from, whichever kind of file held it."""

import itertools
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from bert_jax.config import Config
from bert_jax.data.labelled.beir import Collection, Judgements, find_collection
from bert_jax.data.labelled.cells import BadRecordError, as_number, decimal_marks
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.labels import folded, listed
from bert_jax.data.labelled.match_reader import DOCUMENT, NO_LABEL, PAIR, MatchReader
from bert_jax.data.labelled.reading import Data
from bert_jax.data.lexical import WORD
from bert_jax.data.readers.fields import plain_name
from bert_jax.data.readers.memory import paths_in
from bert_jax.errors import InputError

log = logging.getLogger(__name__)

_MATCHES = "1", "true", "yes", "entailment", "relevant", "duplicate", "paraphrase", "equivalent", "match"
_MISMATCHES = "0", "false", "no", "contradiction", "irrelevant", *(f"not{word}" for word in _MATCHES[3:])
_MEANINGS = dict.fromkeys(_MATCHES, True) | dict.fromkeys(_MISMATCHES, False) | {"neutral": None}
_UNDECIDED = "-", "-1"  # As SNLI marks a pair on which its annotators did not agree.
_SCORE_COLUMNS = "score", "similarity", "rating", "relevance"
_CLOZE_WORDS, _MOST_CLOZES = 16, 4


@dataclass(frozen=True)
class Matches:
    """By `kind`, an example is `(query, positive, *negatives)`, two texts and a score, or `(title, text)`."""

    kind: Literal["pairs", "scored", "corpus"]
    examples: list[Example]
    others: Sequence[str] = ()  # More passages, such as the rest of a collection.
    grades: dict[tuple[str, ...], int] = field(default_factory=dict)  # By query and positive; 1 if absent.
    mismatches: Sequence[Example] = ()  # Each is a query that has no positive, and one of its negatives.

    @cached_property
    def passages(self) -> list[str]:
        """All the passages, without duplicates."""
        if self.kind == "corpus":
            return distinct(" ".join(x.parts).strip() for x in self.examples)
        return distinct([*(text for x in self.examples for text in x.parts[1:]), *self.others])

    @cached_property
    def known(self) -> dict[str, set[str]]:
        """For each folded text, those that must never be its negatives: itself, and all that it matches."""
        return known_matches((folded(x.parts[0]), folded(x.parts[1])) for x in self.examples)

    def as_collection(self, distractors: Iterable[str] = ()) -> Judgements:
        """Its queries, to be searched for in its passages and the `distractors`. Ids are row numbers."""
        pairs = _cloze_pairs(self) if self.kind == "corpus" else self
        queries = {folded(x.parts[0]): x for x in reversed(pairs.examples)}
        texts = distinct([*pairs.passages, *(x for x in distractors if folded(x) not in queries)])
        rows = {folded(text): str(row) for row, text in enumerate(texts)}
        qrels: dict[str, dict[str, int]] = defaultdict(dict)
        for example in pairs.examples:
            query, positive = map(folded, example.parts[:2])
            qrels[query][rows[positive]] = self.grades.get(example.parts[:2], 1)
        documents = {str(row): Example("", (text,), id=str(row)) for row, text in enumerate(texts)}
        asked = {key: Example(queries[key].location, queries[key].parts[:1]) for key in qrels}
        # A query that is among the passages has that id, by which it is not counted as its own hit.
        asked |= {key: replace(asked[key], id=rows[key]) for key in asked.keys() & rows}
        return Judgements(documents, asked, dict(qrels))


def known_matches(pairs: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    known = defaultdict[str, set[str]](set)
    for pair in pairs:
        for key in pair:
            known[key].update(pair)
    return dict(known)


def distinct(texts: Iterable[str]) -> list[str]:
    """The first spelling of each, whatever its letter case and spacing."""
    first: dict[str, str] = {}
    for text in texts:
        first.setdefault(folded(text), text)
    return list(first.values())


def read_matches(
    config: Config, data: Data, what: str, split: str, *, binary_scores: bool = False
) -> Matches:
    """`split` names the qrels of a BEIR folder. With `binary_scores`, 0 and 1 are scores."""
    paths, data = paths_in(data, strings_are_paths=True)
    if collection := find_collection(paths):
        return _of_collection(collection, config, split)
    examples = list((reader := MatchReader(config, labelled=True))(data))
    kinds = {x.label if x.label in (DOCUMENT, PAIR) else "labelled pair": x for x in examples}
    if len(kinds) > 1:
        (one, here), (other, there), *_ = kinds.items()
        raise InputError(
            f"{here.location}, is a {one}, and {there.location}, a {other}. Give {what} files of one kind."
        )
    if DOCUMENT in kinds:
        matches = Matches("corpus", [x for x in examples if "".join(x.parts).strip()])
    elif PAIR in kinds or not kinds:
        matches = Matches("pairs", examples)
    else:
        matches = _of_labelled(examples, config, config.task.labels or reader.stored_labels, binary_scores)
    if not matches.examples:
        raise InputError(f"{what} has no texts that match each other. Check its records and their labels.")
    return matches


def _of_collection(collection: Collection, config: Config, split: str) -> Matches:
    documents, queries, qrels = collection.read(config, split)
    examples, mismatches, grades = [], [], dict[tuple[str, ...], int]()
    for id_, query in queries.items():
        judged = [(documents[x].parts[0], grade) for x, grade in qrels[id_].items() if x in documents]
        negatives = [text for text, grade in judged if grade <= 0]
        positives = [(text, grade) for text, grade in judged if grade > 0]
        grades |= {(*query.parts, text): grade for text, grade in positives}
        examples += _pairs(query, [text for text, _ in positives], negatives)
        mismatches += [] if positives else _pairs(query, negatives, [])
    if not examples:
        raise InputError(f"qrels/{split} of {collection.folder} has no relevant document. Check its scores.")
    log.info(f"{collection.folder}: {len(examples):,} relevant pairs in qrels/{split}.")
    return Matches("pairs", examples, [x.parts[0] for x in documents.values()], grades, mismatches)


def _of_labelled(
    examples: list[Example], config: Config, names: Sequence[str], binary_scores: bool
) -> Matches:
    column, numbered = examples[0].label[0], {str(n): name for n, name in enumerate(names)}
    labels = [numbered.get(x.label[1], x.label[1]) for x in examples]
    skipped = {*(config.task.unlabelled or ()), *(_UNDECIDED if names else _UNDECIDED[:1])}
    seen = set(labels) - skipped
    words = {label: re.sub(r"(?<=[a-z])[ _-]", "", label.casefold()) for label in seen}
    if _MEANINGS.keys() >= set(words.values()) and not (binary_scores and seen == {"0", "1"}):
        return _of_classes(examples, [None if x in skipped else _MEANINGS[words[x]] for x in labels])
    if seen <= {"-1", "0", "1", "2"} and "2" in seen and plain_name(column) not in _SCORE_COLUMNS:
        raise InputError(
            f"`{column}` of {examples[0].file} holds {listed(sorted(seen))}, which may be classes or scores. "
            "Name classes in order, as in task.labels=[entailment,neutral,contradiction]; or, if higher "
            "means more alike, rename the column to `score`."
        )
    marks, scored = decimal_marks(seen, config.text.decimal), []
    for example, label in zip(examples, labels, strict=True):
        try:
            if label not in skipped:
                scored.append(replace(example, label=_score(label, column, marks)))
        except BadRecordError as problem:
            raise InputError(f"{example.location}, {problem}") from None
    if len(scored) < len(examples):
        log.info(f"Left out {len(examples) - len(scored):,} pairs that have no label.")
    if len({x.label for x in scored}) == 1:
        raise InputError(
            f"Every pair has the score {scored[0].label:g}. If all match, set task.label_column={NO_LABEL}."
        )
    return Matches("scored", scored)


def _score(label: str, column: str, marks: set[str]) -> float:
    if (score := as_number(label, column, marks)) is None:
        raise BadRecordError(
            f"has the label `{label}`, which says neither how alike its texts are nor whether they match. "
            f"Use numbers, yes and no, or NLI's classes; or, if all match, set task.label_column={NO_LABEL}."
        )
    return score


def _of_classes(examples: list[Example], meanings: list[bool | None]) -> Matches:
    """A pair that does not match gives a hard negative to one of the same query that does."""
    groups: dict[str, list[tuple[Example, bool | None]]] = defaultdict(list)
    for example, meaning in zip(examples, meanings, strict=True):
        groups[folded(example.parts[0])].append((example, meaning))
    pairs, mismatches = [], []
    for group in groups.values():
        positives, negatives = ([x.parts[1] for x, meaning in group if meaning is y] for y in (True, False))
        pairs += _pairs(group[0][0], positives, negatives)
        mismatches += [] if positives else _pairs(group[0][0], negatives, [])
    counts = Counter(meanings)
    log.info(
        f"Of {len(examples):,} labelled pairs, {counts[True]:,} match and {counts[False]:,} do not. "
        f"Left out: {counts[None]:,} that are neutral or have no label."
    )
    return Matches("pairs", pairs, mismatches=mismatches)


def _pairs(query: Example, positives: list[str], negatives: list[str]) -> list[Example]:
    """The negatives are shared out, so that each is read once in an epoch."""
    return [
        replace(query, parts=(query.parts[0], text, *negatives[n :: len(positives)]), label=PAIR)
        for n, text in enumerate(positives)
    ]


def _cloze_pairs(corpus: Matches) -> Matches:
    """The inverse cloze task (Lee et al. 2019): some words taken out of a text should find the rest of it."""
    pairs = []
    for example in corpus.examples:
        text = " ".join(example.parts).strip()
        words = [x.span() for x in WORD.finditer(text)]
        count = min(max(len(words) // (3 * _CLOZE_WORDS), 1), _MOST_CLOZES)
        share = len(words) // count
        size = min(max(share // 3, 1), _CLOZE_WORDS)
        firsts = [n * share + (share - size) // 2 for n in range(count)]
        cuts = [0, *(x for first in firsts for x in (words[first][0], words[first + size - 1][1])), len(text)]
        pieces = [text[start:stop] for start, stop in itertools.pairwise(cuts)]
        rest = " ".join(piece.strip() for piece in pieces[::2]).strip() or text
        pairs += [replace(example, parts=(query, rest), label=PAIR) for query in pieces[1::2]]
    return Matches("pairs", pairs)
