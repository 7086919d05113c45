"""Scores a model's vectors by searching a collection with them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bert_jax.config.embedder import Similarity
from bert_jax.data.hybrid import hybrid
from bert_jax.data.keywords import Keywords
from bert_jax.data.labelled.beir import Judgements
from bert_jax.data.labelled.examples import Example, Examples, Predictions
from bert_jax.data.labelled.labels import folded
from bert_jax.data.lexical import BM25
from bert_jax.data.nearest import QUERIES_AT_ONCE, nearest
from bert_jax.evaluation.evaluator import Metrics
from bert_jax.evaluation.ranking import DEPTH, RANKING, Ranked, ranking_scores
from bert_jax.evaluation.similarity import PairEvaluator


@dataclass(frozen=True, slots=True)
class Query(Example):
    """Its label lists `[row, grade]` for each judged document. One that the collection lacks has row -1."""

    itself: int | None = None  # The row of the document that is this very query, unless that is relevant.


class RetrievalEvaluator(PairEvaluator):
    """Each query is searched for among all the documents, exactly, and the metrics are means over queries.

    A query that is among the documents, as in ArguAna, is not its own hit. A judged document that the
    collection lacks counts as not found. Of two documents with one score, the earlier comes first. The
    baseline is BM25. The examples are the documents, and then each `Query`.
    """

    metrics = RANKING

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples)
        self.queries = [example for example in examples if isinstance(example, Query)]
        self.documents = examples[: len(examples) - len(self.queries)]

    @classmethod
    def of(cls, judgements: Judgements) -> Self:
        """The documents are in the order in which trec_eval breaks ties, as for published scores."""
        return cls(retrieval_examples(judgements, sorted(judgements.documents, reverse=True)))

    @property
    def size(self) -> int:
        return len(self.queries)

    def score(self, predictions: Predictions) -> Metrics:
        vectors = np.stack([prediction["vector"] for prediction in predictions])
        return self.score_vectors(vectors[len(self.documents) :], vectors[: len(self.documents)], "cosine")

    def score_vectors(self, queries: np.ndarray, documents: np.ndarray, similarity: Similarity) -> Metrics:
        """`documents` may be mapped from a file."""
        starts = range(0, len(queries), QUERIES_AT_ONCE)
        rankings = (
            nearest(queries[n : n + QUERIES_AT_ONCE], documents, DEPTH + 1, similarity) for n in starts
        )
        return self._score_hits(rows for ranking in rankings for rows in ranking.rows)

    def score_hybrid(
        self, queries: np.ndarray, documents: np.ndarray, similarity: Similarity, weight: float
    ) -> Metrics:
        """As `search` ranks by default."""
        keywords = Keywords.of(lambda: (x.parts[0] for x in self.documents), len(self.documents))
        texts = [query.parts[0] for query in self.queries]
        hits = hybrid(texts, queries, keywords, weight, documents, DEPTH + 1, similarity)
        return {"hybrid_ndcg_at_10": self._score_hits(found.rows for found in hits)["ndcg_at_10"]}

    def score_baseline(self) -> Metrics:
        bm25 = BM25.of(document.parts[0] for document in self.documents)
        return self._score_hits(bm25.top(query.parts[0], DEPTH + 1) for query in self.queries)

    def _score_hits(self, hits: Iterable[np.ndarray]) -> Metrics:
        def ranked(query: Query, rows: np.ndarray) -> Ranked:
            grades = dict(query.label)
            found = [grades.get(row, 0) for row in rows.tolist() if row != query.itself]
            return Ranked(found, [grade for _, grade in query.label])

        return ranking_scores(ranked(*pair) for pair in zip(self.queries, hits, strict=True))


def retrieval_examples(judgements: Judgements, order: Sequence[str]) -> list[Example]:
    """`order` has the ids of the documents."""
    documents, queries, qrels = judgements
    rows = {id_: row for row, id_ in enumerate(order)}

    def judged(query: Example, grades: Mapping[str, int]) -> Query:
        # Ids can be equal by chance, so the texts have to agree too. A document's may follow a title.
        same = documents.get(query.id or "")
        is_itself = same and folded(same.parts[0]).endswith(folded(query.parts[0]))
        itself = rows[str(query.id)] if is_itself and grades.get(str(query.id), 0) <= 0 else None
        label = [[rows.get(id_, -1), grade] for id_, grade in grades.items()]
        return Query(query.location, query.parts, label, itself=itself)

    return [*(documents[id_] for id_ in order), *(judged(x, qrels[id_]) for id_, x in queries.items())]
