"""From words or raw text to chunks. A word is tagged at its first piece, where it has the most context."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bert_jax.config.task import WordUnit
from bert_jax.data.labelled import word_units
from bert_jax.data.labelled.examples import UNLABELLED, Chunk, Chunks, Example, Outputs, text_capacity
from bert_jax.tasks.finetuning.tag.reading import RawText
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.words import Span


class Alignment(NamedTuple):
    """The words that one chunk tags."""

    first_pieces: np.ndarray
    spans: Sequence[Span]  # Their characters, in raw text.


def words_of(
    examples: Sequence[Example], unit: WordUnit, tokenizer: Tokenizer
) -> list[tuple[Sequence[str], list[Span]]]:
    """Each example's words, and where they are if it is raw text."""
    texts = [example.parts[0] for example in examples if isinstance(example.parts, RawText)]
    found = iter(word_units.split(texts, unit, tokenizer))

    def words(parts: tuple[str, ...]) -> tuple[Sequence[str], list[Span]]:
        if not isinstance(parts, RawText):
            return parts, []
        spans = next(found)
        return [parts[0][start:end] for start, end in spans], spans

    return [words(example.parts) for example in examples]


def word_chunks(
    words: list[list[int]], spans: list[Span], targets: np.ndarray, tokenizer: Tokenizer, seq_len: int
) -> list[Chunk]:
    """Each word is tagged in one chunk, and is only context in the chunks next to it."""
    capacity = text_capacity(tokenizer, seq_len, 1)
    if sum(map(len, words)) > capacity:
        words = [pieces[: max(capacity // 2, 1)] for pieces in words]  # So that any word fits with context.
    ids, edges = [id_ for pieces in words for id_ in pieces], np.cumsum([0, *map(len, words)])
    chunks: list[Chunk] = []
    done, context = 0, capacity // 4
    while done < len(words) or not chunks:
        first = min(edges.searchsorted(min(edges[done] - context, edges[-1] - capacity)), done)
        stop = edges.searchsorted(edges[first] + capacity, "right") - 1
        last = stop if stop == len(words) else max(edges.searchsorted(edges[stop] - context), done + 1)
        chunk = Chunk.of(tokenizer, ids[edges[first] : edges[stop]])
        first_pieces = edges[done:last] - edges[first] + len(tokenizer.input_start)
        chunk.alignment = Alignment(first_pieces, spans[done:last])
        chunk.label = np.full(len(chunk.ids), UNLABELLED, np.int32)
        if len(targets):
            chunk.label[chunk.alignment.first_pieces] = targets[done:last]
        chunks.append(chunk)
        done = last
    return chunks


def word_logits(chunks: Chunks, outputs: Outputs) -> np.ndarray:
    """A row for each word of one example, from the chunk that tags it."""
    pairs = zip(chunks, outputs, strict=True)
    return np.vstack([of_tokens[chunk.alignment.first_pieces] for chunk, of_tokens in pairs])
