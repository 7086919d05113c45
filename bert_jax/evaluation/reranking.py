"""Scores a cross-encoder by how it reorders each query's candidates."""

import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self, cast

from bert_jax.data.labelled.beir import Judgements
from bert_jax.data.labelled.examples import Examples, Predictions
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.matches import Matches, distinct
from bert_jax.data.lexical import BM25, highest
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.evaluation.evaluator import Metrics
from bert_jax.evaluation.ranking import DEPTH, RANKING, Ranked, ranking_scores
from bert_jax.evaluation.retrieval import RetrievalEvaluator
from bert_jax.evaluation.similarity import Judged, PairEvaluator

_HITS = 20  # For a file of pairs or a dev set, whose candidates are read again at every epoch.
_WRONG_HITS = 10  # Beside the positives, under the earlier rules.


@dataclass(frozen=True, slots=True)
class Candidate(Judged):
    """A query and a passage, labelled with a grade of relevance."""

    rank: int = 0  # By BM25, among its query's candidates.
    missed: tuple[int, ...] = ()  # The grades of the query's positives that are not among its candidates.


class RerankingEvaluator(PairEvaluator):
    """The model reorders each query's candidates, and the metrics are means over queries.

    The candidates are BM25's best hits, as in a real search: 100 in a test collection, as in the BEIR
    paper, and 20 in a dev set or a file of pairs. No positive is added to them, so one that BM25 misses
    counts as not found. In a file, a query that comes with negatives has those and its positives instead.
    A tie goes against the relevant passage. The baseline is BM25's order of the same candidates.
    """

    metrics = RANKING

    def __init__(self, examples: Examples, *, depth: int = _HITS, queries: int = 0) -> None:
        """`queries` also counts those for which BM25 found no candidate, which score 0."""
        super().__init__(examples)
        self._candidates, self._depth = cast(Sequence[Candidate], examples), depth
        self._members = _grouped((x.parts[0], x.id) for x in examples)
        self._queries = queries or len(self._members)

    @classmethod
    def of(cls, judgements: Judgements) -> Self:
        search = RetrievalEvaluator.of(judgements)
        bm25, examples = BM25.of(document.parts[0] for document in search.documents), []
        for number, query in enumerate(search.queries):
            hits = [row for row in bm25.top(query.parts[0], DEPTH).tolist() if row != query.itself]
            grades, text = dict(query.label), query.parts[0]
            missed = tuple(grade for row, grade in query.label if row not in hits)
            for rank, row in enumerate(hits):
                parts, grade = (text, search.documents[row].parts[0]), grades.get(row, 0)
                examples.append(Candidate("", parts, grade, str(number), rank=rank, missed=missed))
        return cls(examples, depth=DEPTH, queries=search.size)

    @property
    def size(self) -> int:
        return self._queries

    def score(self, predictions: Predictions) -> Metrics:
        def ranked(members: list[int]) -> Ranked:
            order = sorted(members, key=lambda n: (-predictions[n]["relevance"], self.examples[n].label))
            found = [self.examples[n].label for n in order]
            return Ranked(found, [*found, *self._candidates[members[0]].missed])

        unanswered = [Ranked([], [])] * (self._queries - len(self._members))
        scores = ranking_scores([*map(ranked, self._members), *unanswered])
        return scores if self._depth >= DEPTH else {name: scores[name] for name in RANKING}

    def score_baseline(self) -> Metrics:
        return self.score([{"relevance": -candidate.rank} for candidate in self._candidates])


def candidates(dev: Matches, others: Sequence[str]) -> Iterator[Candidate]:
    """The candidates for the queries of a file of pairs. `others` are more passages to search."""
    add_positives = under_earlier_rules()  # A run's epochs compare only on the candidates that it began with.
    pool = distinct([*dev.passages, *others])
    pool = pool if add_positives else sorted(pool, key=_tie_order)
    bm25, rows = BM25.of(pool), {folded(text): row for row, text in enumerate(pool)}
    for members in _grouped(example.parts[0] for example in dev.examples):
        pairs = [dev.examples[n] for n in members]
        first, query = pairs[0], pairs[0].parts[0]
        known, grades = dev.known[folded(query)], {x.parts[1]: dev.grades.get(x.parts[:2], 1) for x in pairs}
        by_row = {rows[folded(text)]: grade for text, grade in grades.items()}
        scores, negatives = bm25.scores(query), [text for x in pairs for text in x.parts[2:]]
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
        order = sorted(grades, key=lambda text: (-scores[rows[folded(text)]], _tie_order(text)))
        ranks = {text: rank for rank, text in enumerate(order)}
        for text, grade in grades.items():
            pair = first.location, (query, text), grade, first.id, first.row
            yield Candidate(*pair, relevance=float(grade > 0), rank=ranks[text], missed=missed)


def _tie_order(passage: str) -> int:
    """An arbitrary order, since in the order of the files the dev set's positives would win every tie."""
    return zlib.crc32(ascii(passage).encode())


def _grouped(keys: Iterable[Hashable]) -> list[list[int]]:
    """The indices of each distinct key."""
    members = defaultdict(list)
    for index, key in enumerate(keys):
        members[key].append(index)
    return list(members.values())
