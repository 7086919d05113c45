"""Fits a trained model's tokenizer to a text: by dropping pieces, and by adding characters and words."""

import itertools
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from bert_jax.config import TextConfig
from bert_jax.data.corpus import is_corpus
from bert_jax.data.preparation.sampling import sample_passages
from bert_jax.data.readers import ReadContext, Source, find_sources, read_documents
from bert_jax.errors import InputError
from bert_jax.progress import progress_bar
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization import spec as specs
from bert_jax.tokenization.merging import with_merges
from bert_jax.tokenization.round_trip import lacking_characters, with_characters
from bert_jax.tokenization.trimming import piece_counts, trimmed

_SAMPLED_CHARACTERS = 20_000_000
_DOCUMENTS_AT_ONCE = 256
_COVERAGE = 0.999  # Of the tokens. In a large text, stray foreign words would otherwise keep every piece.
_LEAST_CHARACTER_COUNT = 2
_LEAST_SEEN = 300  # How often training has to show a new piece.
_LEAST_CONTEXTS = 30  # How often the text has to hold it, as more passes only repeat the same contexts.


def trimmed_to(tokenizer: Tokenizer, paths: Sequence[str], text: TextConfig) -> Tokenizer:
    """It reads all the text, so that every word there is split as before."""
    sources = _text_sources(paths)
    context = ReadContext(text, len(sources))
    documents = (document for source in sources for document in read_documents(source, context))
    used: set[int] = set()
    with progress_bar("Reading", sum(source.size for source in sources), unit="B", unit_scale=True) as bar:
        context.on_bytes = bar.update
        while some := list(itertools.islice(documents, _DOCUMENTS_AT_ONCE)):
            texts = [line for document in some for line in document.splitlines()]
            if tokenizer.is_byte_level:  # A word has other pieces after a space than at the start of a text.
                words = {word for text in texts for word in text.split()}
                texts += [*some, *words, *(f" {word}" for word in words)]
            used.update(*tokenizer.encode_batch(texts))
    if not used:
        raise InputError("There is no text to trim the vocabulary to. Check the path, and text.field.")
    return trimmed(tokenizer, used)


def fitted_to(tokenizer: Tokenizer, passages: Sequence[str], training_tokens: float) -> Tokenizer:
    """Adds the characters that it lacks and the words that `training_tokens` can teach, and then trims it."""
    words = _words(passages, " " if tokenizer.is_byte_level else "")
    tokenizer = _composing(tokenizer, words)
    lacking = lacking_characters(
        tokenizer, [word for word, n in words.items() for _ in range(min(n, _LEAST_CHARACTER_COUNT))]
    )
    if characters := [c for c, count in lacking.most_common() if count >= _LEAST_CHARACTER_COUNT]:
        tokenizer = with_characters(tokenizer, characters)
    counts = piece_counts(tokenizer, words)
    if training_tokens:
        least_count = max(math.ceil(_LEAST_SEEN * counts.sum() / training_tokens), _LEAST_CONTEXTS)
        tokenizer = with_merges(tokenizer, words, least_count)
        counts = piece_counts(tokenizer, words)
    # A text that was sampled in part has other rare pieces too, which then fall back to shorter ones.
    rarest_first = np.lexsort((-np.arange(len(counts)), counts))
    is_needed = np.cumsum(counts[rarest_first]) > (1 - _COVERAGE) * counts.sum()
    return trimmed(tokenizer, rarest_first[is_needed].tolist(), all_scripts=False)


def passages_of(paths: Sequence[str], text: TextConfig) -> list[str]:
    """A sample of the text, or all of a small one."""
    sources = _text_sources(paths)
    passages = sample_passages(
        sources, ReadContext(text, len(sources), logged=set()), _SAMPLED_CHARACTERS, seed=0
    )
    if not passages:
        raise InputError("--data holds no text. Check the path, and text.field if the files have columns.")
    return passages


def prepared_error(path: str) -> InputError:
    return InputError(
        f"{path} is a prepared corpus, whose ids would change with the vocabulary. Give its text instead, or "
        "adapt with --set adapt.vocabulary=keep."
    )


def _text_sources(paths: Sequence[str]) -> list[Source]:
    if prepared := [path for path in paths if is_corpus(path)]:
        raise prepared_error(prepared[0])
    return find_sources(paths, quiet=True)


def _words(passages: Sequence[str], space: str) -> Counter[str]:
    """Each distinct word is encoded once. All but a passage's first have the `space` before them."""
    return Counter(space * (n > 0) + word for text in passages for n, word in enumerate(text.split()))


def _composing(tokenizer: Tokenizer, words: Iterable[str]) -> Tokenizer:
    """Where accents are stored apart from their letters, one word would otherwise have several spellings."""
    others = [word for word in words if not unicodedata.is_normalized("NFC", word)]
    composed = [unicodedata.normalize("NFC", word) for word in others]
    if tokenizer.encode_batch(others) == tokenizer.encode_batch(composed):
        return tokenizer
    return tokenizer.with_spec(specs.with_composition(tokenizer.spec()))
