"""Ranks passages by their vectors and their keywords together."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_jax.config.embedder import Similarity
from bert_jax.data.keywords import Keywords
from bert_jax.data.lexical import highest
from bert_jax.data.nearest import similarity_blocks

# The weight of the vectors. Dev sets chose both: see "Hybrid search" in docs/performance.md.
EMBEDDER_WEIGHT, PLAIN_ENCODER_WEIGHT = 0.6, 0.3
_SCORES_AT_ONCE = 2**24


class Fused(NamedTuple):
    """The hits of one query, the best first."""

    rows: np.ndarray
    score: np.ndarray
    similarity: np.ndarray
    bm25: np.ndarray


def hybrid(
    queries: Sequence[str],
    query_vectors: np.ndarray,
    keywords: Keywords,
    weight: float,
    vectors: np.ndarray,
    top: int,
    similarity: Similarity,
    blank_rows: Sequence[int] = (),
) -> Iterator[Fused]:
    """The score is a weighted mean of the two z-scores, each taken over all passages for that query.

    A word that few passages have gives those a very high z-score, so an exact name or code comes first.
    Fusing ranks would lose that.
    """
    rows = np.delete(np.arange(len(vectors)), list(blank_rows))
    for start in range(0, len(queries), step := max(_SCORES_AT_ONCE // len(vectors), 1)):
        blocks = similarity_blocks(query_vectors[start : start + step], vectors, similarity)
        similarities = np.concatenate([scores for _, scores in blocks], axis=1)
        for query, of_query in zip(queries[start : start + step], similarities, strict=True):
            dense, bm25 = of_query[rows], keywords.scores(query)[rows]
            best = highest(scores := fused(dense, bm25, weight), top)
            yield Fused(rows[best], scores[best], dense[best], bm25[best])


def fused(similarities: np.ndarray, bm25: np.ndarray, weight: float) -> np.ndarray:
    """One query's score for each passage. `weight` is that of the similarities."""
    return weight * _z_scores(similarities) + (1 - weight) * _z_scores(bm25)


def _z_scores(scores: np.ndarray) -> np.ndarray:
    """The floor keeps rounding errors among equal scores from counting as differences."""
    centred = scores - scores.mean(dtype=float)
    return centred / max(float(centred.std()), 1e-4)
