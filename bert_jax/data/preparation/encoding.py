"""Encodes documents into stored ids, with an index entry for each document."""

import hashlib
import itertools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bert_jax.data.preparation.tokenizer_stats import TokenizerStats
from bert_jax.data.readers import split_sentences, split_verbatim
from bert_jax.data.store import id_dtype
from bert_jax.tokenization import Tokenizer

INDEX = np.dtype(
    [
        ("content", "S16"),  # A hash of the tokens alone: equal for copies, however their lines were broken.
        ("stored", "<u4"),  # A checksum of the tokens with their markers.
        ("text", "<u4"),  # A checksum of the text, to recognise moved files without encoding them.
        ("tokens", "<u4"),
        ("sentences", "<u4"),
    ]
)
_SENTENCES_AT_ONCE = 4096  # The library spends some 100 bytes on each token that it holds.


@dataclass(frozen=True)
class Encoded:
    ids: NDArray
    index: NDArray
    stats: TokenizerStats


def text_checksum(document: str) -> int:
    return zlib.crc32(document.encode())


def encode_documents(tokenizer: Tokenizer, keep_whitespace: bool, documents: Sequence[str]) -> Encoded:
    """A document that gives no token has an index entry and no ids."""
    split = list(map(split_verbatim if keep_whitespace else split_sentences, documents))
    tokens, lengths, stats = _encode_sentences(tokenizer, list(itertools.chain.from_iterable(split)))

    document_of = np.repeat(np.arange(len(documents)), list(map(len, split)))[lengths > 0]
    lengths = lengths[lengths > 0]
    markers = np.where(np.diff(document_of, prepend=-1) > 0, *tokenizer.bounds)
    ids = np.insert(tokens, np.cumsum(lengths) - lengths, markers)

    index = np.zeros(len(documents), INDEX)
    index["tokens"] = np.bincount(document_of, lengths, len(documents))
    index["sentences"] = np.bincount(document_of, minlength=len(documents))
    index["text"] = [text_checksum(document) for document in documents]
    index["stored"] = [zlib.crc32(part) for part in _slices(ids, index["tokens"] + index["sentences"])]
    index["content"] = [hashlib.sha256(part).digest()[:16] for part in _slices(tokens, index["tokens"])]
    return Encoded(ids, index, stats)


def _encode_sentences(
    tokenizer: Tokenizer, sentences: Sequence[str]
) -> tuple[NDArray, NDArray, TokenizerStats]:
    dtype = id_dtype(tokenizer.stored_size)
    tokens, lengths, stats = [np.empty(0, dtype)], [], TokenizerStats()
    for start in range(0, len(sentences), _SENTENCES_AT_ONCE):
        texts = sentences[start : start + _SENTENCES_AT_ONCE]
        encoded = tokenizer.encode_batch(texts)
        tokens.append(np.fromiter(itertools.chain.from_iterable(encoded), dtype))
        lengths += [len(ids) for ids in encoded]
        stats.add(TokenizerStats.measure(tokenizer, texts, encoded))
    return np.concatenate(tokens), np.array(lengths, np.int64), stats


def _slices(ids: NDArray, sizes: NDArray) -> list[memoryview]:
    view = ids.data
    return [view[start:stop] for start, stop in itertools.pairwise([0, *np.cumsum(sizes).tolist()])]
