"""`search`: the passages that are closest to each query."""

import itertools
import logging
from collections.abc import Iterator
from typing import Any

from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.passages import QueryReader
from bert_jax.data.labelled.reading import Data
from bert_jax.data.nearest import QUERIES_AT_ONCE, nearest, normalized
from bert_jax.data.readers.memory import paths_in
from bert_jax.errors import InputError
from bert_jax.inference.cross_encoder import CrossEncoder
from bert_jax.inference.models import load_model
from bert_jax.inference.search.index import Index, data_index, embedded_index
from bert_jax.inference.vector_files import Entry, id_of
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import PathLike, as_path
from bert_jax.tasks.screening import is_unreadable, marks

log = logging.getLogger(__name__)

_HITS_AT_ONCE = 100_000


def search(
    model: Pretrained | PathLike,
    data: Data,
    queries: Data,
    *,
    top: int = 10,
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
    `candidates` hits, by default `top` of them.
    """
    if top < 1:
        raise InputError(f"--top is {top}, but it should be 1 or more.")
    if candidates is not None and (rerank is None or candidates < top):
        raise InputError(f"--candidates needs --rerank, and should be at least --top, which is {top}.")
    model, overrides = load_model(model), parse_overrides(overrides)
    cross_encoder = None if rerank is None else load_model(rerank).as_reranker(overrides)
    paths, data = paths_in(data, strings_are_paths=False)
    if any(path.endswith(".npy") for path in paths):
        if len(paths) > 1 or passages:
            raise InputError("A .npy file is searched alone, and as it is. Give it, or its texts, as --data.")
        index = embedded_index(model, as_path(paths[0]), document_prompt, overrides, with_text=bool(rerank))
        embedder = index.embedder
    else:
        index, embedder = None, model.as_embedder(overrides, "search")
    prompt = embedder.prompt(query_prompt, embedder.settings.query_prompt)
    # All are judged before the index is built, so that no refusal follows printed results.
    examples = iter(list(embedder.screened(QueryReader(embedder.config)(queries), "queries")))
    if index is None:
        document_prompt = embedder.prompt(document_prompt, embedder.settings.document_prompt)
        index = data_index(embedder, paths, data, document_prompt, passages)
    if index.prompt and not prompt and query_prompt is None:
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
    similarity = index.embedder.settings.similarity
    while some := list(itertools.islice(examples, min(QUERIES_AT_ONCE, _HITS_AT_ONCE // candidates + 1))):
        queries = [example.parts[0] for example in some]
        vectors = index.embedder.array(some, prompt)
        vectors = normalized(vectors) if index.normalized else vectors
        ranking = nearest(vectors, index.vectors, candidates, similarity, index.blank_rows)
        entries = index.entries(set(ranking.rows.ravel().tolist()))
        hits = []
        for example, rows, scores in zip(some, ranking.rows.tolist(), ranking.scores.tolist(), strict=True):
            found = () if is_unreadable(example, index.embedder.config) else zip(rows, scores, strict=True)
            hits.append([{"id": entries[n]["id"], "score": score} | entries[n] for n, score in found])
        if cross_encoder:
            hits = _reranked(cross_encoder, queries, hits)
        for example, query, of_query in zip(some, queries, hits, strict=True):
            yield {"id": id_of(example), "query": query} | marks(example) | {"hits": of_query[:top]}


def _reranked(cross_encoder: CrossEncoder, queries: list[str], hits: list[list[Entry]]) -> list[list[Entry]]:
    pairs = ((query, hit["text"]) for query, of_query in zip(queries, hits, strict=True) for hit in of_query)
    results, reordered = iter(cross_encoder(pairs)), []
    for of_query in hits:
        scored = sorted(((*next(results), hit) for hit in of_query), key=lambda item: -item[1])
        reordered.append([hit | {"score": score, "similarity": hit["score"]} for score, _, hit in scored])
    return reordered
