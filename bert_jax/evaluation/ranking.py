"""Ranking metrics, as trec_eval defines them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

DEPTH = 100  # The most hits that a metric reads.
RANKING = "ndcg_at_10", "mrr_at_10"  # The metrics that can choose an epoch.


class Ranked(NamedTuple):
    """The result for one query."""

    found: Sequence[int]  # The grades of its hits, the best first.
    judged: Iterable[int]  # The grades of all its judged documents, found or not.


def ranking_scores(queries: Iterable[Ranked]) -> dict[str, float]:
    scores = np.mean([_query_scores(query) for query in queries], axis=0)
    return dict(zip(("ndcg_at_10", "recall_at_100", "mrr_at_10"), scores.tolist(), strict=True))


def _query_scores(query: Ranked) -> tuple[float, float, float]:
    if not (ideal := sorted((grade for grade in query.judged if grade > 0), reverse=True)):
        return 0.0, 0.0, 0.0
    gains = [max(grade, 0) for grade in query.found[:DEPTH]]
    reciprocal_rank = next((1 / rank for rank, gain in enumerate(gains[:10], 1) if gain), 0.0)
    return _dcg(gains[:10]) / _dcg(ideal[:10]), sum(gain > 0 for gain in gains) / len(ideal), reciprocal_rank


def _dcg(gains: Sequence[int]) -> float:
    return float(sum(gain / np.log2(rank + 1) for rank, gain in enumerate(gains, 1)))
