"""Scores the answers to questions."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bert_jax.arrays.probabilities import sigmoid
from bert_jax.config import TaskConfig
from bert_jax.data.labelled.examples import Example, Examples, Prediction, Predictions
from bert_jax.data.lexical import UNSPACED, UNSPACED_CHARACTER, WORD
from bert_jax.evaluation.bag_of_words import inverse_document_frequency, words_of
from bert_jax.evaluation.evaluator import InWords, LabelEvaluator, Metrics

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_CHARACTER_OR_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_RADIUS, _ANSWER_WORDS = 12, 3  # The baseline's reach around the question's words, and its longest answer.


class AnswerEvaluator(LabelEvaluator):
    """Exact match and F1 against the nearest of a question's answers, and "" is right where it has none.

    They count words as in SQuAD, and characters in scripts without spaces as in MLQA. Where some questions
    have no answer, `best_*` are the scores at the threshold that suits these examples best. The baseline is
    the better of never answering and answering with the whole context.
    """

    metrics = "f1", "exact_match"

    def __call__(self, predictions: Predictions) -> Metrics:
        at_best = self._at_best_threshold(predictions)
        return super().__call__(predictions) | {f"best_{name}": score for name, score in at_best.items()}

    def score(self, predictions: Predictions) -> Metrics:
        return _named(self._scores(prediction["answer"] for prediction in predictions).mean(0))

    def score_baseline(self) -> Metrics:
        everything = self._scores(example.parts[1] for example in self.examples)
        return _named(np.maximum(self._abstaining.mean(0), everything.mean(0)))

    def tune(self, predictions: Predictions, settings: TaskConfig) -> tuple[Metrics, dict[str, Any]]:
        """The threshold is reported, and stored, as one of the scores."""
        is_free = self.head.no_answer_threshold is not None and settings.no_answer_threshold is None
        return super().__call__(predictions) | (self._at_best_threshold(predictions) if is_free else {}), {}

    def bag_of_words(self, train: Examples) -> Predictions:
        threshold = self.head.no_answer_threshold
        return [abstained(guess, threshold) for guess in overlap_answers(train, self.examples)]

    def error(self, example: Example, prediction: Prediction) -> float | None:
        """The probability of an answer that is no exact match, or of wrongly giving none."""
        if _scores(example, prediction["answer"])[0]:
            return None
        if "best_guess" in prediction:
            return float(sigmoid(prediction["no_answer_margin"] - (self.head.no_answer_threshold or 0)))
        return float(prediction["score"])

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> InWords:
        answer = label[0][0] if label else "(no answer)"
        return parts, answer, prediction["answer"] or "(no answer)"

    @cached_property
    def _abstaining(self) -> np.ndarray:
        return self._scores([""] * len(self.examples))

    def _scores(self, answers: Iterable[str]) -> np.ndarray:
        return np.array([_scores(*pair) for pair in zip(self.examples, answers, strict=True)])

    def _at_best_threshold(self, predictions: Predictions) -> Metrics:
        if all(example.label for example in self.examples):
            return {}
        answering = self._scores(x.get("best_guess", x)["answer"] for x in predictions)
        margins = np.array([prediction["no_answer_margin"] for prediction in predictions])
        threshold = best_threshold(margins, answering[:, 1] - self._abstaining[:, 1])
        at_best = np.where((margins > threshold)[:, None], self._abstaining, answering).mean(0)
        return _named(at_best) | {"no_answer_threshold": threshold}


def abstained(guess: Prediction, threshold: float | None) -> Prediction:
    """The guess, or no answer if the model prefers none to it by more than the threshold."""
    if threshold is None or (margin := guess["no_answer_margin"]) <= threshold:
        return guess
    best = {key: value for key, value in guess.items() if key != "no_answer_margin"}
    return {"answer": "", "no_answer_margin": margin, "best_guess": best}


def _named(means: np.ndarray) -> Metrics:
    return {"exact_match": float(means[0]), "f1": float(means[1])}


def _scores(example: Example, answer: str) -> tuple[float, float]:
    return answer_scores([gold.text for gold in example.label], answer, example.parts[1])


def best_threshold(margins: np.ndarray, gains: np.ndarray) -> float:
    """The margin up to which answering gains the most, halfway between two that were seen."""
    values, index = np.unique(margins, return_inverse=True)
    totals = np.cumsum([0, *np.bincount(index, gains)])
    edges = [values[0] - 1, *(values[:-1] + values[1:]) / 2, values[-1] + 1]
    return float(edges[int(totals.argmax())])


def answer_scores(gold: Sequence[str], predicted: str, context: str = "") -> tuple[float, float]:
    """Exact match and F1, against the nearest of the `gold` answers. With none, "" is right.

    The context tells the script, so that a Chinese name in an English passage is scored as in SQuAD.
    """
    sample = context or "".join(gold)
    split = _characters if 10 * len(UNSPACED_CHARACTER.findall(sample)) > len(sample) else _words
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


def overlap_answers(train: Examples, dev: Examples) -> list[Prediction]:
    """Answers with the rare words of the context that are nearest to the question's, and are not in it."""
    idf = inverse_document_frequency(map(words_of, {example.parts[1] for example in train}))
    return [_answer(example.parts[0], example.parts[1], idf) for example in dev]


def _answer(question: str, context: str, idf: Callable[[str], float]) -> Prediction:
    if not (found := list(WORD.finditer(context))):
        return {"answer": "", "no_answer_margin": 0.0}
    asked, words = set(words_of(question)), [match[0].casefold() for match in found]
    rarity = np.array([(idf(word) - 1) * word[0].isalnum() for word in words])
    is_asked = np.array([word in asked for word in words])
    nearness = np.convolve(rarity * is_asked, np.bartlett(2 * _RADIUS + 1))[_RADIUS:-_RADIUS]
    values = nearness * rarity * ~is_asked
    first = int(np.convolve(values, np.ones(_ANSWER_WORDS))[_ANSWER_WORDS - 1 :].argmax())
    chosen = values[first : first + _ANSWER_WORDS]
    start, end = first + np.flatnonzero(chosen >= chosen.max() / 4)[[0, -1]]
    return {"answer": context[found[start].start() : found[end].end()], "no_answer_margin": -chosen.sum()}
