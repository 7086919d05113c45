"""`search`: the passages that best match each query."""

import itertools
import logging
from collections.abc import Iterator
from typing import Any, get_args

import numpy as np

from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.data.hybrid import hybrid
from bert_jax.data.keywords import Keywords
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.passages import QueryReader
from bert_jax.data.labelled.reading import Data
from bert_jax.data.lexical import best_matches
from bert_jax.data.nearest import QUERIES_AT_ONCE, nearest, normalized
from bert_jax.data.readers.memory import paths_in
from bert_jax.errors import InputError
from bert_jax.inference.cross_encoder import CrossEncoder
from bert_jax.inference.search.building import KEYWORDS_INSTEAD
from bert_jax.inference.search.index import Index, Mode, data_index, embedded_index
from bert_jax.inference.serving import model_for_call
from bert_jax.inference.vector_files import Entry, id_of
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import PathLike, as_path
from bert_jax.tasks.screening import is_unreadable, marks

log = logging.getLogger(__name__)

_HITS_AT_ONCE = 100_000
_SCORE_NAMES = {"dense": "similarity", "keyword": "bm25"}  # A hybrid hit has both already.
_Scores = dict[int, dict[str, float]]  # The rows that a query finds, the best first.


def search(
    model: Pretrained | PathLike,
    data: Data,
    queries: Data,
    *,
    top: int = 10,
    mode: Mode | None = None,
    rerank: Pretrained | PathLike | None = None,
    candidates: int | None = None,
    query_prompt: str | None = None,
    document_prompt: str | None = None,
    passages: bool | None = None,
    overrides: Overrides = (),
) -> Iterator[dict[str, Any]]:
    """For each query, in order, its `id`, its text as `query`, and its `hits`, each with `id` and `score`.

    `data` is texts, a folder of documents, or the .npy file of `embed`. `passages` cuts long texts into
    passages, as is the default for a folder. `rerank` is a cross-encoder, which reorders the first
    `candidates` hits, by default `top` of them. `mode` ranks by vectors (`dense`), by `keyword`, or by both
    (`hybrid`), which is the default wherever the texts are at hand.
    """
    if top < 1:
        raise InputError(f"--top is {top}, but it should be 1 or more.")
    if mode not in (None, *get_args(Mode)):
        raise InputError(f"--mode is {mode}, but it should be one of {', '.join(get_args(Mode))}.")
    if candidates is not None and (rerank is None or candidates < top):
        raise InputError(f"--candidates needs --rerank, and should be at least --top, which is {top}.")
    model, overrides = model_for_call(model, queries), parse_overrides(overrides)
    cross_encoder = None if rerank is None else model_for_call(rerank, queries).as_reranker(overrides)
    paths, data = paths_in(data, strings_are_paths=False)
    if any(path.endswith(".npy") for path in paths):
        if len(paths) > 1 or passages:
            raise InputError("A .npy file is searched alone, and as it is. Give it, or its texts, as --data.")
        index = embedded_index(
            model, as_path(paths[0]), document_prompt, overrides, mode, reranks=bool(rerank)
        )
        embedder = index.embedder
    else:
        index, embedder = None, model.as_embedder(overrides, "search")
    prompt = embedder.prompt(query_prompt, embedder.settings.query_prompt)
    # All are judged before the index is built, so that no refusal follows printed results.
    read = embedder.reader(QueryReader)(queries)
    examples = iter(list(read if mode == "keyword" else embedder.screened(read, "queries", KEYWORDS_INSTEAD)))
    if index is None:
        document_prompt = embedder.prompt(document_prompt, embedder.settings.document_prompt)
        index = data_index(embedder, paths, data, document_prompt, passages, mode or "hybrid")
    if index.prompt and not prompt and query_prompt is None and mode != "keyword":
        log.warning(
            "The passages have the prompt %r, and the queries none. See --query-prompt.", index.prompt
        )
    return _results(index, examples, prompt, top, candidates or top, cross_encoder)


def _results(
    index: Index,
    examples: Iterator[Example],
    prompt: str,
    top: int,
    candidates: int,
    cross_encoder: CrossEncoder | None,
) -> Iterator[dict[str, Any]]:
    candidates = min(candidates, len(index.vectors) - len(index.blank_rows))
    while some := list(itertools.islice(examples, min(QUERIES_AT_ONCE, _HITS_AT_ONCE // candidates + 1))):
        queries, found = [example.parts[0] for example in some], _ranked(index, some, prompt, candidates)
        entries = index.entries({row for of_query in found for row in of_query})
        hits = [[{"id": entries[n]["id"]} | scores | entries[n] for n, scores in x.items()] for x in found]
        if cross_encoder:
            hits = _reranked(cross_encoder, queries, hits, _SCORE_NAMES.get(index.mode))
        for example, query, of_query in zip(some, queries, hits, strict=True):
            yield {"id": id_of(example), "query": query} | marks(example) | {"hits": of_query[:top]}


def _ranked(index: Index, examples: list[Example], prompt: str, count: int) -> list[_Scores]:
    queries, embedder, keywords = [x.parts[0] for x in examples], index.embedder, index.keywords
    if keywords and index.mode == "keyword":
        return [_by_keywords(keywords, query, count) for query in queries]
    vectors = embedder.array(examples, prompt)
    vectors = normalized(vectors) if index.normalized else vectors
    how = index.vectors, count, embedder.settings.similarity, index.blank_rows
    if keywords:
        fused = hybrid(queries, vectors, keywords, embedder.hybrid_weight, *how)
        found = [_by_row(x.rows, score=x.score, similarity=x.similarity, bm25=x.bm25) for x in fused]
    else:
        found = [_by_row(rows, score=scores) for rows, scores in zip(*nearest(vectors, *how), strict=True)]
    for n in (n for n, example in enumerate(examples) if is_unreadable(example, embedder.config)):
        found[n] = _by_keywords(keywords, queries[n], count) if keywords else {}
    return found


def _by_keywords(keywords: Keywords, query: str, count: int) -> _Scores:
    rows = best_matches(scores := keywords.scores(query), count)
    return _by_row(rows, score=scores[rows])


def _by_row(rows: np.ndarray, **scores: np.ndarray) -> _Scores:
    return {row: {name: float(x[n]) for name, x in scores.items()} for n, row in enumerate(rows.tolist())}


def _reranked(
    cross_encoder: CrossEncoder, queries: list[str], hits: list[list[Entry]], first_score: str | None
) -> list[list[Entry]]:
    pairs = ((query, hit["text"]) for query, of_query in zip(queries, hits, strict=True) for hit in of_query)
    results, reordered = iter(cross_encoder(pairs)), []
    for of_query in hits:
        kept = (hit | {first_score: hit["score"]} if first_score else hit for hit in of_query)
        scored = sorted(((*next(results), hit) for hit in kept), key=lambda item: -item[1])
        reordered.append([hit | {"score": score} for score, _, hit in scored])
    return reordered
