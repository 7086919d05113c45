"""Tells English from other text, so that no English model is proposed for another language."""

import re
from collections.abc import Sequence

from bert_jax.tokenization import Tokenizer

# Words such as `a`, `in` and `to` are left out, as they are common in other languages too.
_ENGLISH_WORDS = frozenset(
    (
        *("the", "of", "and", "that", "with", "for", "was", "were", "are", "this", "it", "you", "is"),
        *("not", "have", "has", "by", "from", "they", "she", "his", "her", "my", "but", "what", "which"),
    )
)
# A script without spaces has to count for its length, so an ideograph is a word, and so are 12 letters.
_WORD = re.compile(r"[\u2e80-\ud7ff]|[^\W\d_\u2e80-\ud7ff]{1,12}")
_WORDS_AT_ONCE = 40
_LEAST_IN_A_GROUP = 3  # English prose has about eight of those words in forty.
_LEAST_SHARE = 0.8  # Of the groups. A corpus that is a third in another language needs a model for that too.
_MOST_FOREIGN_PIECES = 0.1  # Multilingual vocabularies have several times this share.
_LEAST_CHARACTERS = 3.7  # For a token. An English vocabulary cuts other languages finer.
_PIECES_SAMPLED, _PASSAGES_SAMPLED = 2000, 200


def is_english(passages: Sequence[str]) -> bool:
    """Short passages are joined, since a single line often has none of the common words."""
    words = [word for passage in passages for word in _WORD.findall(passage.lower())]
    groups = [words[start : start + _WORDS_AT_ONCE] for start in range(0, len(words), _WORDS_AT_ONCE)]
    english = sum(
        sum(word in _ENGLISH_WORDS for word in group) * _WORDS_AT_ONCE >= _LEAST_IN_A_GROUP * len(group)
        for group in groups
    )
    return english >= _LEAST_SHARE * len(groups) > 0


def is_for_english(tokenizer: Tokenizer, passages: Sequence[str]) -> bool:
    """Whether its vocabulary was learned from English, and not from the language of the passages as well."""
    knows_words = all(len(ids) == 1 for ids in tokenizer.encode_words(sorted(_ENGLISH_WORDS)))
    ids = range(0, tokenizer.vocab_size, max(tokenizer.vocab_size // _PIECES_SAMPLED, 1))
    foreign = sum(not tokenizer.decode([id_]).isascii() for id_ in ids) / len(ids)
    some = passages[:_PASSAGES_SAMPLED]
    is_shattered = sum(map(len, some)) < _LEAST_CHARACTERS * sum(map(len, tokenizer.encode_batch(some)))
    return knows_words and foreign < _MOST_FOREIGN_PIECES and is_shattered
