"""Scores a model's vectors: on a test collection beside BM25, and on scored pairs beside word overlap."""

import dataclasses
import tempfile
from collections.abc import Iterable, Sequence

import numpy as np

from bert_jax.data.labelled.beir import Split
from bert_jax.data.labelled.examples import Example
from bert_jax.data.lexical import BM25
from bert_jax.errors import InputError
from bert_jax.inference.scoring import without_blanks
from bert_jax.inference.search.nearest import QUERIES_AT_ONCE, nearest
from bert_jax.inference.search.reranking import CrossEncoder
from bert_jax.inference.vectorizer import Vectorizer, normalized
from bert_jax.storage.files import explain_write_errors
from bert_jax.tasks.ranking import DEPTH, correlations, ranking_scores, tie_order
from bert_jax.tasks.search_spec import overlap_correlations
from bert_jax.tasks.task_spec import Metrics, with_baseline


def score_retrieval(vectorizer: Vectorizer, split: Split, query_prompt: str, document_prompt: str) -> Metrics:
    documents = [split.documents[id_] for id_ in tie_order(split.documents)]
    queries = list(vectorizer.screened(split.queries.values(), "queries"))
    passages, lexical = vectorizer.screened(documents, "passages"), _bm25_hits(split, documents)
    with explain_write_errors("the corpus's vectors"), tempfile.TemporaryFile() as spool:
        spool.writelines(vectors.tobytes() for _, vectors in vectorizer(passages, document_prompt))
        spool.flush()
        stored = np.memmap(spool, np.float32, "r").reshape(len(documents), -1)
    asked, similarity = vectorizer.array(queries, query_prompt), vectorizer.embedder.similarity
    groups = (asked[start : start + QUERIES_AT_ONCE] for start in range(0, len(asked), QUERIES_AT_ONCE))
    found = (rows for group in groups for rows in nearest(group, stored, DEPTH + 1, similarity).rows)
    return _scores(split, documents, found, lexical)


def score_reranking(cross_encoder: CrossEncoder, split: Split) -> Metrics:
    """It reorders BM25's best 100, as in the BEIR paper."""
    documents = [split.documents[id_] for id_ in tie_order(split.documents)]
    lexical = [rows[:DEPTH] for rows in _bm25_hits(split, documents)]
    asked = zip(split.queries.values(), lexical, strict=True)
    scored = cross_encoder((x.parts[0], documents[row].parts[0]) for x, rows in asked for row in rows)
    logits = np.split(np.array([logit for _, logit in scored]), np.cumsum(list(map(len, lexical)))[:-1])
    found = (rows[np.argsort(-own, kind="stable")] for rows, own in zip(lexical, logits, strict=True))
    return _scores(split, documents, found, lexical)


def score_pairs(vectorizer: Vectorizer, examples: Sequence[Example], prompt: str) -> Metrics:
    examples, blank = without_blanks(examples, any_part=True)
    gold = np.array([example.label for example in examples])
    if not np.ptp(gold):
        raise InputError(f"Every pair has the score {gold[0]:g}, so none ranks. Check task.label_column.")
    texts = (dataclasses.replace(x, parts=(part,)) for x in examples for part in x.parts)
    vectors = normalized(vectorizer.array(texts, prompt))
    cosines = (vectors[::2] * vectors[1::2]).sum(1)
    scores = with_baseline(correlations(gold, cosines), overlap_correlations(examples))
    return scores | {"examples": len(gold)} | blank


def _bm25_hits(split: Split, documents: Sequence[Example]) -> list[np.ndarray]:
    bm25 = BM25(document.parts[0] for document in documents)
    return [bm25.top(query.parts[0], DEPTH + 1) for query in split.queries.values()]


def _scores(
    split: Split, documents: Sequence[Example], found: Iterable[np.ndarray], lexical: Iterable[np.ndarray]
) -> Metrics:
    def scores(hits: Iterable[np.ndarray]) -> Metrics:
        rankings = {
            id_: [str(documents[row].id) for row in rows if not _is_itself(query, documents[row])]
            for (id_, query), rows in zip(split.queries.items(), hits, strict=True)
        }
        return ranking_scores(rankings, split.qrels)

    sizes = {"queries": len(split.queries), "documents": len(documents)}
    return with_baseline(scores(found), scores(lexical)) | sizes


def _is_itself(query: Example, document: Example) -> bool:
    """As in ArguAna, whose queries are in its corpus. Elsewhere, ids can be equal by chance."""
    return query.id == document.id and document.parts[0].endswith(query.parts[0])
