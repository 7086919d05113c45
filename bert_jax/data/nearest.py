"""The exact best rows for each query, found a block of rows at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_jax.config.embedder import Similarity
from bert_jax.errors import InputError

QUERIES_AT_ONCE = 512
_ROWS_AT_ONCE = 4096


class Ranking(NamedTuple):
    """[queries, hits], the best first."""

    rows: np.ndarray
    scores: np.ndarray


def nearest(
    queries: np.ndarray, vectors: np.ndarray, top: int, similarity: Similarity, last: Sequence[int] = ()
) -> Ranking:
    """Of two rows with one score, the earlier comes first. The rows in `last` come after all others."""
    best = Ranking(np.zeros((len(queries), 0), np.int64), np.zeros((len(queries), 0), np.float32))
    for start, scores in similarity_blocks(queries, vectors, similarity):
        scores[:, [row - start for row in last if 0 <= row - start < scores.shape[1]]] = -np.inf
        best = _merge(best, scores, start, top)
    return best


def similarity_blocks(
    queries: np.ndarray, vectors: np.ndarray, similarity: Similarity
) -> Iterator[tuple[int, np.ndarray]]:
    """Each block's first row, and its scores. `vectors` may be mapped from a file."""
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        block = np.asarray(vectors[start : start + _ROWS_AT_ONCE], np.float32)
        if not np.isfinite(block).all():
            row = start + np.flatnonzero(~np.isfinite(block).all(1))[0]
            raise InputError(
                f"Vector {row:,} holds NaN or infinity, so it has no rank. Embed its text again."
            )
        yield start, similarities(queries, block, similarity)


def normalized(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def similarities(queries: np.ndarray, vectors: np.ndarray, similarity: Similarity) -> np.ndarray:
    """A distance is negated, so that higher is always closer."""
    if similarity == "cosine":
        return normalized(queries) @ normalized(vectors).T
    if similarity == "dot":
        return queries @ vectors.T
    if similarity == "euclidean":  # The difference cancels most digits, so it is taken in float64.
        queries, vectors = queries.astype(float), vectors.astype(float)
        squares = np.square(queries).sum(1)[:, None] + np.square(vectors).sum(1) - 2 * queries @ vectors.T
        return -np.sqrt(np.maximum(squares, 0)).astype(np.float32)
    distances = [abs(vectors - query).sum(1) for query in queries.astype(np.float32)]
    return -np.array(distances, np.float32).reshape(len(queries), len(vectors))


def _merge(best: Ranking, scores: np.ndarray, start: int, top: int) -> Ranking:
    """Sorts only the scores that can enter, which after the first blocks are few."""
    count, kept = best.rows.shape
    if kept == top:
        entering = scores > best.scores[:, -1:]
    else:
        place = -min(top, scores.shape[1])
        entering = scores >= np.partition(scores, place)[:, place, None]
    new_queries, columns = np.nonzero(entering)
    queries = np.concatenate([np.repeat(np.arange(count), kept), new_queries])
    rows = np.concatenate([best.rows.ravel(), start + columns])
    values = np.concatenate([best.scores.ravel(), scores[new_queries, columns]])
    order = np.lexsort((rows, -values, queries))
    firsts = np.searchsorted(queries[order], np.arange(count))
    chosen = order[firsts[:, None] + np.arange(min(top, kept + scores.shape[1]))]
    return Ranking(rows[chosen], values[chosen])
