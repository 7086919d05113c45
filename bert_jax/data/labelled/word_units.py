"""What a tagger's training data took for a word. Raw text is split the same way."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from bert_jax.config.task import WordUnit
from bert_jax.data.lexical import UNSPACED, UNSPACED_CHARACTER
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.words import Span

_MARKS = "[\u0300-\u036f\u3099\u309a\ufe0f]*"  # They are part of one character where text is composed.
_CHARACTER = re.compile(f".{_MARKS}", re.DOTALL)
_CHARACTER_OR_RUN = re.compile(f"[{UNSPACED}]{_MARKS}|[^{UNSPACED}]+")
_MOST_LONGER = 0.02  # Data in characters has a few longer words by mistake.


def word_unit(words: Iterable[str]) -> WordUnit:
    counts = Counter(words)
    unspaced = Counter({word: n for word, n in counts.items() if UNSPACED_CHARACTER.search(word)})
    others = Counter({word: n for word, n in (counts - unspaced).items() if any(map(str.isalnum, word))})

    def are_characters(some: Counter[str]) -> bool:
        longer = sum(n for word, n in some.items() if not _CHARACTER.fullmatch(word))
        return bool(some) and longer <= _MOST_LONGER * some.total()

    is_unspaced = 10 * unspaced.total() > counts.total()
    if is_unspaced and not are_characters(unspaced):
        return "unspaced_word"
    if are_characters(others):
        return "character_or_space" if " " in counts else "character"
    return "unspaced_character" if is_unspaced else "word"


def split(texts: Sequence[str], unit: WordUnit, tokenizer: Tokenizer) -> list[list[Span]]:
    """The characters of each word of each text."""
    if unit in ("character", "character_or_space"):
        keeps_spaces = unit == "character_or_space"
        return [
            [x.span() for x in _CHARACTER.finditer(text) if keeps_spaces or not x[0].isspace()]
            for text in texts
        ]
    found = tokenizer.split_words(texts, by_piece=unit == "unspaced_word")
    if unit != "unspaced_character":
        return found
    return [
        [x.span() for word in words for x in _CHARACTER_OR_RUN.finditer(text, *word)]
        for text, words in zip(texts, found, strict=True)
    ]


def joined(words: Sequence[str], unit: WordUnit) -> str:
    """The text of some words, with spaces only where their script has them."""
    if unit in ("character", "character_or_space") and all(map(_CHARACTER.fullmatch, words)):
        return "".join(words)

    def gap(before: str, after: str) -> str:
        edges = before[-1:] + after[:1]
        return "" if UNSPACED_CHARACTER.search(edges) or " " in edges else " "

    return "".join([*words[:1], *(gap(before, after) + after for before, after in pairwise(words))])
