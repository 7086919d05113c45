"""Exact match and F1: by words as in SQuAD, and by characters in scripts without spaces as in MLQA."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

from bert_jax.data.lexical import UNSPACED

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_UNSPACED = re.compile(f"[{UNSPACED}]")
_CHARACTER_OR_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


def answer_scores(gold: Sequence[str], predicted: str, context: str = "") -> tuple[float, float]:
    """Exact match and F1, against the nearest of the `gold` answers. With none, "" is right.

    The context tells the script, so that a Chinese name in an English passage is scored as in SQuAD.
    """
    sample = context or "".join(gold)
    split = _characters if 10 * len(_UNSPACED.findall(sample)) > len(sample) else _words
    given = split(predicted)
    answers = [units for units in map(split, gold) if units] or [[]]

    def f1(units: list[str]) -> float:
        shared = (Counter(units) & Counter(given)).total()
        return 2 * shared / (len(units) + len(given)) if units or given else 1.0

    return float(given in answers), max(map(f1, answers))


def _words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _characters(text: str) -> list[str]:
    """A number or a Latin word among the characters stays whole."""
    kept = (c for c in text.lower().translate(_WITHOUT_PUNCTUATION) if unicodedata.category(c)[0] != "P")
    return _CHARACTER_OR_WORD.findall("".join(kept))
