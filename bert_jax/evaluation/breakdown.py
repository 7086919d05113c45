"""What lies behind a score: each class's scores, the confusion matrix and the most confident errors."""

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_jax.data.labelled.examples import Prediction, Predictions
from bert_jax.evaluation.calibration import accuracy_by_doubt
from bert_jax.evaluation.evaluator import Evaluator, Outcome, ratio

NO_CLASS = "(none)"
_MOST_DENSE_CLASSES = 100
_MOST_ERRORS = 20
_MOST_CHARACTERS = 2000


def breakdown(evaluator: Evaluator, labels: Sequence[str], predictions: Predictions) -> dict[str, Any]:
    """`errors`, and for a task with classes `per_class` and `confusion`, in the order of `labels`.

    A classifier also has `set_aside`: its accuracy as more and more of the doubtful inputs are left out.
    """
    pairs = list(zip(evaluator.examples, predictions, strict=True))
    counts = Counter(outcome for pair in pairs for outcome in evaluator.outcomes(*pair))
    order = {label: n for n, label in enumerate(labels)}
    seen = {name for outcome in counts for name in outcome if name is not None}
    classes = sorted(seen, key=lambda name: (order.get(name, len(order)), name))
    by_class = {"per_class": _per_class(counts, classes), "confusion": _confusion(counts, classes)}
    return (by_class if counts else {}) | {"errors": _errors(evaluator, pairs)} | _set_aside(evaluator, pairs)


def _set_aside(evaluator: Evaluator, pairs: list[tuple[Any, Prediction]]) -> dict[str, Any]:
    if not pairs or evaluator.doubt(pairs[0][1]) is None:
        return {}
    doubts = np.array([evaluator.doubt(prediction) for _, prediction in pairs])
    return {"set_aside": accuracy_by_doubt(doubts, np.array([evaluator.error(*x) is None for x in pairs]))}


def _per_class(counts: Counter[Outcome], classes: list[str]) -> dict[str, dict[str, float]]:
    true, predicted = Counter[str | None](), Counter[str | None]()
    for (gold, guess), count in counts.items():
        true[gold] += count
        predicted[guess] += count
    return {
        name: {
            "precision": ratio(counts[name, name], predicted[name]),
            "recall": ratio(counts[name, name], true[name]),
            "f1": ratio(2 * counts[name, name], true[name] + predicted[name]),
            "support": true[name],
        }
        for name in classes
    }


def _confusion(counts: Counter[Outcome], classes: list[str]) -> dict[str, dict[str, int]]:
    """`[true][predicted]`. With many classes it has no zeros, and so grows only with the examples."""
    names = [*classes, *[NO_CLASS] * any(None in outcome for outcome in counts)]
    zeros = dict.fromkeys(names, 0) if len(classes) <= _MOST_DENSE_CLASSES else {}
    matrix = {name: dict(zeros) for name in names}
    for (gold, guess), count in counts.items():
        matrix[gold or NO_CLASS][guess or NO_CLASS] = count
    return matrix


def _errors(evaluator: Evaluator, pairs: list[tuple[Any, Prediction]]) -> list[dict[str, Any]]:
    wrong = ((score, pair) for pair in pairs if (score := evaluator.error(*pair)) is not None)
    errors = []
    for score, (example, prediction) in heapq.nlargest(_MOST_ERRORS, wrong, key=lambda found: found[0]):
        parts, *answers = evaluator.in_words(list(example.parts), example.label, prediction)
        label, predicted = map(_shortened, answers)
        errors.append(
            {"location": example.location}
            | ({} if example.id is None else {"id": example.id})
            | {"text": list(map(_shortened, parts)), "label": label, "prediction": predicted}
            | {"score": float(score)}
        )
    return errors


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "..."
