"""A seeded sample of all the files, on which a tokenizer is trained or measured."""

import heapq
import random
from collections.abc import Iterator, Sequence
from typing import Any

from bert_jax.config import TextConfig, TokenizerConfig
from bert_jax.data.preparation.tokenizer_stats import TokenizerStats
from bert_jax.data.readers import ReadContext, Source, find_sources, read_documents
from bert_jax.progress import progress_bar
from bert_jax.tokenization import Tokenizer, train_tokenizer
from bert_jax.tokenization.training import cut_passages

_CHARACTERS_FOR_A_PIECE = 1000
_MIN_TRAINING_CHARACTERS = 10_000_000
_CHARACTERS_MEASURED = 1_000_000
_READ_FOR_EACH_KEPT = 64  # Bytes read for a character kept. Of larger data, only the files' starts are read.
_MAX_FILES_OPENED = 2000
_COST_OF_A_PASSAGE = 16  # In characters: it bounds the memory that very short lines take.


def train_tokenizer_on(
    sources: Sequence[Source], config: TokenizerConfig, text: TextConfig, seed: int, *, quiet: bool = True
) -> Tokenizer:
    characters = max(_MIN_TRAINING_CHARACTERS, _CHARACTERS_FOR_A_PIECE * config.vocab_size)
    context = ReadContext(text, len(sources), logged=None if quiet else set())
    return train_tokenizer(sample_passages(sources, context, characters, seed), config)


def measure_tokenizer(tokenizer: Tokenizer, sources: Sequence[str], text: TextConfig) -> dict[str, Any]:
    """The unknown rate, tokens a word and the worst characters, on a sample."""
    found = find_sources(sources)
    context = ReadContext(text, len(found), logged=set())
    passages = sample_passages(found, context, _CHARACTERS_MEASURED, seed=0)
    return TokenizerStats.measure(tokenizer, passages, tokenizer.encode_batch(passages)).summary()


def sample_passages(sources: Sequence[Source], context: ReadContext, characters: int, seed: int) -> list[str]:
    """A reservoir sample of about that many characters, in the order of the text."""
    generator = random.Random(seed)
    kept: list[tuple[float, int, str]] = []
    size, number, cutoff = 0, 0, 0.0
    for document in _documents_to_sample(sources, context, characters * _READ_FOR_EACH_KEPT, seed):
        for passage in cut_passages(document):
            if (priority := generator.random()) >= cutoff:
                heapq.heappush(kept, (priority, number := number + 1, passage))
                size += len(passage) + _COST_OF_A_PASSAGE
                while size > characters:
                    cutoff, _, dropped = heapq.heappop(kept)
                    size -= len(dropped) + _COST_OF_A_PASSAGE
    return [passage for _, _, passage in sorted(kept, key=lambda entry: entry[1])]


def _documents_to_sample(
    sources: Sequence[Source], context: ReadContext, budget: int, seed: int
) -> Iterator[str]:
    """Every document if the files fit in `budget` bytes. Otherwise a start of each, in proportion to size."""
    total = sum(source.size for source in sources)
    is_whole = total <= budget
    shares: list[tuple[Source, float]] = [(source, source.size) for source in sources]
    if not is_whole and len(sources) > _MAX_FILES_OPENED:
        # Opening every small file is slow, so some are drawn, and weighted to stand for the rest.
        draw = random.Random(seed).random
        chances = [min(1.0, max(budget, _MAX_FILES_OPENED * source.size) / total) for source in sources]
        shares = [(s, s.size / chance) for s, chance in zip(sources, chances, strict=True) if draw() < chance]
    with progress_bar("Sampling", min(total, budget), unit="B", unit_scale=True) as bar:
        if is_whole:
            context.on_bytes = bar.update
        for source, weight in shares:
            left = budget * weight / max(total, 1)
            for document in read_documents(source, context):
                yield document
                if not is_whole:
                    bar.update(len(document))
                    if (left := left - len(document)) <= 0:
                        break
