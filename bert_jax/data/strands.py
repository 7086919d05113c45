"""Stretches of stored ids, taken apart into plain tokens and the places where sentences start."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bert_jax.data.store import TokenStream


class Strand(NamedTuple):
    """Tokens `start` to `stop` of a `Text`, all from one document."""

    start: int
    stop: int
    document: int


class Text(NamedTuple):
    tokens: NDArray
    sentence_starts: list[int]  # Sorted, and ending with len(tokens).
    strands: list[Strand]


def read_text(stream: TokenStream, blocks: Sequence[tuple[int, int]]) -> Text:
    """Reads blocks of the stream. A strand ends where its document or its block does."""
    reads = [stream.read(start, stop) for start, stop in blocks]
    ids = np.concatenate([block for block, _ in reads])
    is_marker = (ids == stream.document_id) | (ids == stream.sentence_id)
    markers = np.flatnonzero(is_marker)
    tokens = ids[~is_marker]
    sentence_starts = markers - np.arange(len(markers))
    opens_document = ids[markers] == stream.document_id

    strands = []
    edges = np.cumsum([0] + [len(block) for block, _ in reads])
    markers_before = np.searchsorted(markers, edges)
    token_edges = (edges - markers_before).tolist()
    for index, (_, documents_before) in enumerate(reads):
        inside = slice(markers_before[index], markers_before[index + 1])
        cuts = [
            token_edges[index],
            *sentence_starts[inside][opens_document[inside]].tolist(),
            token_edges[index + 1],
        ]
        documents = range(documents_before - 1, documents_before + len(cuts))
        strands += [Strand(*s) for s in zip(cuts, cuts[1:], documents, strict=False) if s[0] < s[1]]
    return Text(tokens, [*sentence_starts.tolist(), len(tokens)], strands)
