"""Blocks of stored ids, split into plain tokens, sentence starts and spans of one document each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bert_jax.data.store import TokenStream

Span = tuple[int, int, int]  # Its start and stop in the tokens, and the number of its document.


class TokenizedText(NamedTuple):
    tokens: NDArray
    sentence_starts: list[int]  # Sorted, and ending with len(tokens).
    spans: list[Span]
    document_stops: frozenset[int] = frozenset()  # Where a span stops because its document does.


def read_text(stream: TokenStream, blocks: Sequence[tuple[int, int]]) -> TokenizedText:
    """Reads blocks of the stream. A span ends where its document or its block does."""
    reads = [stream.read(start, stop) for start, stop in blocks]
    ids = np.concatenate([block for block, _ in reads])
    is_marker = (ids == stream.document_id) | (ids == stream.sentence_id)
    markers = np.flatnonzero(is_marker)
    tokens = ids[~is_marker]
    sentence_starts = markers - np.arange(len(markers))
    opens_document = ids[markers] == stream.document_id

    spans, stops = [], sentence_starts[opens_document].tolist()
    edges = np.cumsum([0] + [len(block) for block, _ in reads])
    markers_before = np.searchsorted(markers, edges)
    token_edges = (edges - markers_before).tolist()
    for index, (_, documents_before) in enumerate(reads):
        inside = slice(markers_before[index], markers_before[index + 1])
        document_starts = sentence_starts[inside][opens_document[inside]].tolist()
        cuts = [token_edges[index], *document_starts, token_edges[index + 1]]
        documents = range(documents_before - 1, documents_before + len(cuts))
        spans += [s for s in zip(cuts, cuts[1:], documents, strict=False) if s[0] < s[1]]
        stops += [cuts[-1]] * (blocks[index][1] >= stream.size)
    return TokenizedText(tokens, [*sentence_starts.tolist(), len(tokens)], spans, frozenset(stops))
