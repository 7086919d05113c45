"""Scores a reranker on pairs of a query and its positive.

A query's candidates are BM25's best hits among all passages, as in a real search. No positive is added to
them, so one that BM25 misses counts as not found. A query that comes with negatives has those and its
positives as candidates instead. The model and the baseline, BM25, rank the same candidates.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.matches import Matches, distinct
from bert_jax.data.lexical import BM25, highest
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.tasks.ranking import ranking_scores
from bert_jax.tasks.search_spec import RANKING
from bert_jax.tasks.task_spec import Examples, Metrics

_HITS = 20
_WRONG_HITS = 10  # Beside the positives, under the earlier rules.


@dataclass(frozen=True, slots=True)
class Candidate(Example):
    """A query and a passage, labelled with a grade of relevance."""

    bm25: float = 0.0
    missed: tuple[int, ...] = ()  # The grades of the query's positives that are not among its candidates.


def candidates(dev: Matches, others: Sequence[str]) -> Iterator[Candidate]:
    """`others` are more passages to search."""
    add_positives = under_earlier_rules()  # A run's epochs compare only on the candidates that it began with.
    pool = distinct([*dev.passages, *others])
    pool = pool if add_positives else sorted(pool, key=_tie_order)
    bm25, rows = BM25(pool), {folded(text): row for row, text in enumerate(pool)}
    for query, members in _by_query(dev.examples).items():
        own, known = [dev.examples[n] for n in members], dev.known[folded(query)]
        grades = {x.parts[1]: dev.grades.get(x.parts[:2], 1) for x in own}
        by_row = {rows[folded(text)]: grade for text, grade in grades.items()}
        scores, negatives = bm25.scores(query), [text for x in own for text in x.parts[2:]]
        if add_positives and not negatives:
            hits = (pool[row] for row in highest(scores, _WRONG_HITS + len(known)))
            negatives = [text for text in hits if folded(text) not in known][:_WRONG_HITS]
        if negatives:
            grades |= {text: 0 for text in negatives if folded(text) not in known}
            missed: tuple[int, ...] = ()
        else:
            found = highest(scores, _HITS + len(known) - len(by_row)).tolist()
            found = [row for row in found if row in by_row or folded(pool[row]) not in known][:_HITS]
            grades = {pool[row]: by_row.pop(row, 0) for row in found}
            missed = tuple(by_row.values())
        first = own[0]
        for text, grade in grades.items():
            score = float(scores[rows[folded(text)]])
            yield Candidate(
                first.location, (query, text), grade, first.id, first.row, bm25=score, missed=missed
            )


def candidate_scores(examples: Examples, scores: np.ndarray | None = None) -> Metrics:
    """Of a model's `scores`, or else of BM25's. A model's tie goes against the relevant passage."""
    ranked = cast(Sequence[Candidate], examples)
    if scores is None:
        order = [(-x.bm25, _tie_order(x.parts[1])) for x in ranked]
    else:
        order = [(-score, x.label) for x, score in zip(ranked, scores.tolist(), strict=True)]
    rankings, qrels = {}, {}
    for query, members in _by_query(ranked).items():
        rankings[query] = [str(n) for n in sorted(members, key=order.__getitem__)]
        missed = {f"missed {n}": grade for n, grade in enumerate(ranked[members[0]].missed)}
        qrels[query] = {str(n): ranked[n].label for n in members} | missed
    return {name: x for name, x in ranking_scores(rankings, qrels).items() if name in RANKING}


def _tie_order(passage: str) -> int:
    """Arbitrary, since in the order of the files the dev set's positives would win every tie."""
    return zlib.crc32(ascii(passage).encode())


def _by_query(examples: Examples) -> dict[str, list[int]]:
    members = defaultdict(list)
    for index, example in enumerate(examples):
        members[example.parts[0]].append(index)
    return members
