"""Inputs in a model's own language, for when there is no text at hand."""

import numpy as np

from bert_jax.data.labelled.examples import Chunk
from bert_jax.pretrained import Pretrained
from bert_jax.tokenization import Tokenizer

_SEARCHED_PIECES, _MOST_WORDS = 30_000, 8000
_SHORTEST, _LONGEST = 4, 32  # In words.
_FRAME = 5  # The most tokens that a pair has beside its words.


def random_sentences(model: Pretrained, count: int, seed: int) -> list[Chunk]:
    """Words of the vocabulary, drawn by Zipf's law. Uniform ids would be mostly rare fragments.

    For a model with a head, every other input is a pair whose texts share words, so that it looks related.
    """
    tokenizer, rng = model.tokenizer, np.random.default_rng(seed)
    words = _common_words(tokenizer, model.config.vocab_size or tokenizer.vocab_size)
    weights = 1 / (np.arange(len(words)) + 10)
    stop = [x for x in tokenizer.encode(".")[-1:] if x not in tokenizer.special_ids]
    room = max(model.config.max_positions - _FRAME, 1)
    takes_pairs = model.head is not None and len(model.head.columns) != 1

    def sentence(number: int) -> Chunk:
        drawn = rng.choice(words, rng.integers(_SHORTEST, _LONGEST), p=weights / weights.sum()).tolist()
        if not takes_pairs or number % 2:
            return Chunk.of(tokenizer, (drawn + stop)[-room:])
        first = drawn[: rng.integers(2, len(drawn))][: room // 3]
        return Chunk.of(tokenizer, first, (drawn + stop)[: room - len(first)])

    return [sentence(number) for number in range(count)]


def _common_words(tokenizer: Tokenizer, rows: int) -> list[int]:
    """A vocabulary lists its alphabet, and then its longer pieces roughly from the commonest down."""
    special = {*tokenizer.special_ids}
    ids = [x for x in range(min(tokenizer.vocab_size, rows, _SEARCHED_PIECES)) if x not in special]
    texts = {x: tokenizer.decode([x]).strip() for x in ids if not tokenizer.continues_word[x]}
    words = [x for x, text in texts.items() if text[:1].isalpha()]
    longer = [x for x in words if len(texts[x]) > 1]
    # In a Chinese vocabulary, the single characters are the words.
    return (longer if 2 * len(longer) > len(words) else words or ids)[:_MOST_WORDS]
