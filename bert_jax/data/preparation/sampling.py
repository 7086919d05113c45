"""A seeded sample of all the files, on which a tokenizer is trained or judged."""

import heapq
import random
from collections.abc import Iterator, Sequence
from typing import Any

from bert_jax.config import TextConfig, TokenizerConfig
from bert_jax.data.preparation.fit import Fit
from bert_jax.data.readers import Reading, Source, find_sources, read_documents
from bert_jax.files import path_list
from bert_jax.progress import progress_bar
from bert_jax.tokenization import Tokenizer, train_tokenizer
from bert_jax.tokenization.training import cut_passages

_CHARACTERS_FOR_A_PIECE = 1000
_LEAST_TO_TRAIN_ON = 10_000_000
_TO_JUDGE_ON = 1_000_000
_READ_FOR_EACH_KEPT = 64  # Past this many stored bytes for a character kept, only files' starts are read.
_MAX_FILES_SKIMMED = 2000
_COST_OF_A_PASSAGE = 16  # In characters: it bounds the memory that very short lines take.


def train_tokenizer_on(
    sources: Sequence[str], config: TokenizerConfig, text: TextConfig, seed: int
) -> Tokenizer:
    return train_on_sources(find_sources(path_list(sources), quiet=True), config, text, seed)


def train_on_sources(
    sources: Sequence[Source], config: TokenizerConfig, text: TextConfig, seed: int, *, quiet: bool = True
) -> Tokenizer:
    characters = max(_LEAST_TO_TRAIN_ON, _CHARACTERS_FOR_A_PIECE * config.vocab_size)
    reading = Reading(text, len(sources), said=None if quiet else set())
    return train_tokenizer(sample_passages(sources, reading, characters, seed), config)


def tokenizer_fit(tokenizer: Tokenizer, sources: Sequence[str], text: TextConfig) -> dict[str, Any]:
    """The unknown rate, tokens a word and the worst characters, on a sample. A manifest's `fit` is alike."""
    found = find_sources(path_list(sources))
    passages = sample_passages(found, Reading(text, len(found), said=set()), _TO_JUDGE_ON, seed=0)
    return Fit.measure(tokenizer, passages, tokenizer.encode_batch(passages)).facts()


def sample_passages(sources: Sequence[Source], reading: Reading, characters: int, seed: int) -> list[str]:
    """About that many characters, in the order of the text. Each passage read has the same chance."""
    generator = random.Random(seed)
    kept: list[tuple[float, int, str]] = []
    size, number, cutoff = 0, 0, 0.0
    for document in _skim(sources, reading, characters * _READ_FOR_EACH_KEPT, random.Random(seed)):
        for passage in cut_passages(document):
            if (lot := generator.random()) >= cutoff:
                heapq.heappush(kept, (lot, number := number + 1, passage))
                size += len(passage) + _COST_OF_A_PASSAGE
                while size > characters:
                    cutoff, _, dropped = heapq.heappop(kept)
                    size -= len(dropped) + _COST_OF_A_PASSAGE
    return [passage for _, _, passage in sorted(kept, key=lambda entry: entry[1])]


def _skim(
    sources: Sequence[Source], reading: Reading, budget: int, generator: random.Random
) -> Iterator[str]:
    """Every document if the files are within `budget` bytes, and otherwise the start of each, by its size."""
    total = sum(source.size for source in sources)
    is_whole = total <= budget
    if not is_whole and len(sources) > _MAX_FILES_SKIMMED:
        # Many small files are better left out than all opened. Large ones keep their weight.
        chances = [min(1.0, max(budget, _MAX_FILES_SKIMMED * source.size) / total) for source in sources]
        shares = [(s, s.size / p) for s, p in zip(sources, chances, strict=True) if generator.random() < p]
    else:
        shares = [(source, source.size) for source in sources]
    with progress_bar("Sampling", min(total, budget), unit="B", unit_scale=True) as bar:
        if is_whole:
            reading.on_bytes = bar.update
        for source, weight in shares:
            left = budget * weight / max(total, 1)
            for document in read_documents(source, reading):
                yield document
                if not is_whole:
                    bar.update(len(document))
                    if (left := left - len(document)) <= 0:
                        break
