"""Encodes each distinct word once. Most words repeat, and a lookup costs a tenth of what encoding does."""

from collections.abc import Callable, Sequence
from itertools import chain

from bert_jax.tokenization import patterns
from bert_jax.tokenization.spec import Spec, steps

MAX_CHARACTERS = 2_000_000  # Some 250,000 words, in 50 MB.

_SPLIT_AT_SPACES = {"BertPreTokenizer", "WhitespaceSplit", "Whitespace"}
_WITHIN_WORDS = {"BertNormalizer", "Lowercase", "StripAccents", "NFC", "NFD", "NFKC", "NFKD"}
_PATTERNS_WITHIN_WORDS = [{"Regex": p} for p in (patterns.INVISIBLE, patterns.ACCENTS, patterns.LONG_RUN)]


def words_are_independent(spec: Spec) -> bool:
    """Whether a text's ids are certain to be those of its space-separated words, one after another."""
    others = [step for step in steps(spec) if step["type"] not in _SPLIT_AT_SPACES]
    return (
        any(step["type"] in _SPLIT_AT_SPACES for step in steps(spec))
        and all(
            step["type"] in _WITHIN_WORDS or step.get("pattern") in _PATTERNS_WITHIN_WORDS for step in others
        )
        and all(token["special"] for token in spec["added_tokens"])
    )


class WordCache:
    def __init__(self, encode_batch: Callable[[Sequence[str]], list[list[int]]]) -> None:
        self._encode_batch = encode_batch
        self._ids: dict[str, tuple[int, ...]] = {}
        self._characters = 0

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        if self._characters > MAX_CHARACTERS:
            self._ids, self._characters = {}, 0  # A new dict: another thread may be reading the old one.
        ids, split = self._ids, [text.split(" ") for text in texts]
        missing = list(set(chain.from_iterable(split)).difference(ids))
        ids.update(zip(missing, map(tuple, self._encode_batch(missing)), strict=True))
        self._characters += sum(map(len, missing))
        return [list(chain.from_iterable(map(ids.__getitem__, words))) for words in split]
