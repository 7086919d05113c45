"""The standard scores. One that is undefined, such as a correlation with a constant, is 0."""

import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ENTITY_TAG = re.compile(r"([BIESLU])(?:-(.+))?")


def classification_scores(gold: np.ndarray, guessed: np.ndarray, classes: int) -> dict[str, float]:
    """`f1` is that of the second class if there are two, and otherwise the mean over the classes."""
    true, said, right = (
        np.bincount(x, minlength=classes) * 1.0 for x in (gold, guessed, gold[gold == guessed])
    )
    f1, total = 2 * right / np.maximum(true + said, 1), float(len(gold))
    macro = float(f1[true + said > 0].mean())
    spreads = (total**2 - true @ true) * (total**2 - said @ said)
    return {
        "accuracy": float(right.sum() / total),
        "f1": float(f1[1]) if classes == 2 else macro,
        "macro_f1": macro,
        "matthews": _ratio(right.sum() * total - true @ said, float(spreads**0.5)),
    }


def regression_scores(gold: np.ndarray, guessed: np.ndarray) -> dict[str, float]:
    from scipy.stats import rankdata  # A second to import, which predicting need not wait for.

    return {
        "pearson": _correlation(gold, guessed),
        "spearman": _correlation(rankdata(gold), rankdata(guessed)),
        "rmse": float(np.square(gold - guessed).mean() ** 0.5),
    }


def answer_scores(gold: Sequence[str], guessed: str) -> tuple[float, float]:
    """SQuAD's exact match and F1, against the nearest of the `gold` answers. With none, "" is right."""
    said = _answer_words(guessed)
    answers = [words for words in map(_answer_words, gold) if words] or [[]]

    def f1(words: list[str]) -> float:
        shared = (Counter(words) & Counter(said)).total()
        return 2 * shared / (len(words) + len(said)) if words or said else 1.0

    return float(said in answers), max(map(f1, answers))


def entity_scores(gold: Sequence[Sequence[str]], guessed: Sequence[Sequence[str]]) -> dict[str, float]:
    true, said = (
        {(n, *span) for n, tags in enumerate(side) for span in entities(tags)} for side in (gold, guessed)
    )
    right = len(true & said)
    return {
        "f1": _ratio(2 * right, len(true) + len(said)),
        "precision": _ratio(right, len(said)),
        "recall": _ratio(right, len(true)),
    }


def entities(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """(type, first word, one past the last) in IOB1, BIO, BIOES or BILOU, as leniently as CoNLL's scorer."""
    start, open_kind = 0, None
    for index, tag in enumerate([*tags, "O"]):
        mark, kind = split_tag(tag)
        if open_kind is not None and (kind != open_kind or mark in "BSU"):
            yield open_kind, start, index
            open_kind = None
        if kind is not None and open_kind is None:
            start, open_kind = index, kind
        if kind is not None and mark in "ESLU":
            yield kind, start, index + 1
            open_kind = None


def split_tag(tag: str) -> tuple[str, str | None]:
    """`B-PER` as B and PER. The type is None outside an entity."""
    match = _ENTITY_TAG.fullmatch(tag)
    return (match[1], match[2] or "") if match else ("O", None)


def _answer_words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _correlation(x: np.ndarray, y: np.ndarray) -> float:
    return float(np.corrcoef(x, y)[0, 1]) if np.ptp(x) and np.ptp(y) else 0.0


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
