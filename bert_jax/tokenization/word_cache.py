"""Encodes each distinct word once. Most words repeat, and looking one up is cheaper than encoding it."""

from array import array
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import cast

from bert_jax.tokenization import patterns
from bert_jax.tokenization.spec import Spec, steps

MAX_CHARACTERS = 2_000_000  # Some 250,000 words.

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
        self._ids: dict[str, bytes] = {}  # Packed ids: one object to fetch for a word, not one for each id.
        self._characters = 0

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        if self._characters > MAX_CHARACTERS:
            self._ids, self._characters = {}, 0  # A new dict: another thread may be reading the old one.
        known, words = self._ids, " ".join(texts).split(" ")
        found = list(map(known.get, words))
        if None in found:
            gaps = [index for index, ids in enumerate(found) if ids is None]
            missing = list({words[index] for index in gaps})
            for word, ids in zip(missing, self._encode_batch(missing), strict=True):
                known[word] = array("I", ids).tobytes()
            self._characters += sum(map(len, missing))
            for index in gaps:
                found[index] = known[words[index]]
        whole = cast(list[bytes], found)
        bounds = accumulate((text.count(" ") + 1 for text in texts), initial=0)
        return [array("I", b"".join(whole[start:stop])).tolist() for start, stop in pairwise(bounds)]
