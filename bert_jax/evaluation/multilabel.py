"""Scores any number of labels for each text, and fits their thresholds."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bert_jax.arrays.probabilities import sigmoid
from bert_jax.config import Head, TaskConfig
from bert_jax.config.task import LEAST_DEV_EXAMPLES
from bert_jax.data.labelled.examples import Example, Examples, Prediction, Predictions
from bert_jax.data.labelled.labels import LabelIds
from bert_jax.errors import InputError
from bert_jax.evaluation.bag_of_words import linear_outputs
from bert_jax.evaluation.calibration import calibration_error, platt_scaling
from bert_jax.evaluation.evaluator import InWords, LabelEvaluator, Metrics, Outcome, ratio

DEFAULT_THRESHOLD = 0.5
_SWEEPS = 3
_LEAST_POSITIVES = 10  # A label that is rarer in the dev set gets the threshold that suits all labels.


class MultiLabelEvaluator(LabelEvaluator):
    """A label is predicted where its probability is above its threshold. F1 is as in scikit-learn.

    The baseline is the best fixed set of labels for each metric. `ece` is the calibration error over the
    probabilities of all labels.
    """

    metrics = "micro_f1", "macro_f1"

    def __init__(self, head: Head, examples: Examples, label_ids: LabelIds | None = None) -> None:
        super().__init__(head, examples, label_ids)
        self._thresholds = thresholds_of(head)
        self._gold = np.array([self._target(example) for example in examples])

    def score(self, predictions: Predictions) -> Metrics:
        return self._scores(_probabilities(predictions), self._thresholds)

    def score_baseline(self) -> Metrics:
        return constant_scores(self._gold)

    def tune(self, predictions: Predictions, settings: TaskConfig) -> tuple[Metrics, dict[str, Any]]:
        probabilities, fields = _probabilities(predictions), dict[str, Any]()
        if "logits" in predictions[0] and self.size >= LEAST_DEV_EXAMPLES:
            logits = np.stack([prediction["logits"] for prediction in predictions]).astype(float)
            scale, offset = platt_scaling(logits, self._gold)
            probabilities, fields = sigmoid(scale * logits + offset), {"spread": scale, "mean": offset}
        thresholds = tune_thresholds(self._gold, probabilities)
        scores = self._scores(probabilities, np.array(thresholds))
        return self.with_baseline(scores), fields | {"thresholds": thresholds}

    def bag_of_words(self, train: Examples) -> Predictions:
        outputs = linear_outputs(train, self.examples, self._target).clip(1e-6, 1 - 1e-6)
        return [{"probabilities": row} for row in outputs]

    def outcomes(self, example: Example, prediction: Prediction) -> Iterable[Outcome]:
        """One label was taken for another only where just one is missed, and just one is wrong."""
        gold = {self.head.labels[n] for n in np.flatnonzero(self._target(example))}
        predicted = set(prediction["labels"])
        missed, wrong = sorted(gold - predicted), sorted(predicted - gold)
        yield from ((name, name) for name in sorted(gold & predicted))
        if len(missed) == len(wrong) == 1:
            yield missed[0], wrong[0]
        else:
            yield from (*((name, None) for name in missed), *((None, name) for name in wrong))

    def error(self, example: Example, prediction: Prediction) -> float | None:
        """The highest probability that the model gave to the wrong side of a label that it got wrong."""
        gold, probabilities = self._target(example), prediction["probabilities"]
        wrong = abs(gold - probabilities)[gold != (probabilities > self._thresholds)]
        return float(wrong.max()) if len(wrong) else None

    def doubt(self, prediction: Prediction) -> float:
        return doubt_of(prediction["probabilities"], self._thresholds)

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> InWords:
        gold = map(self.class_name, label)
        return parts, ", ".join(gold) or "(no labels)", ", ".join(prediction["labels"]) or "(no labels)"

    def _scores(self, probabilities: np.ndarray, thresholds: np.ndarray) -> Metrics:
        ece = calibration_error(probabilities.ravel(), self._gold.ravel())
        return f1_scores(self._gold, probabilities > thresholds) | {"ece": ece}

    def _target(self, example: Example) -> np.ndarray:
        return multi_hot(example, self.label_ids, len(self.head.labels))


def multi_hot(example: Example, label_ids: LabelIds, classes: int) -> np.ndarray:
    target = np.zeros(classes, bool)
    target[[label_ids.of(label, example.location) for label in example.label]] = True
    return target


def doubt_of(probabilities: np.ndarray, thresholds: np.ndarray) -> float:
    """The chance that some label is on the wrong side of its threshold, if the labels are independent."""
    return 1 - float(np.where(probabilities > thresholds, probabilities, 1 - probabilities).prod())


def thresholds_of(head: Head) -> np.ndarray:
    if head.thresholds and len(head.thresholds) != len(head.labels):
        raise InputError(
            f"The model has {len(head.labels)} labels, and its bert_jax.json has {len(head.thresholds)} "
            f"thresholds. Give each label one, or remove them all to use {DEFAULT_THRESHOLD}."
        )
    return np.array(head.thresholds or [DEFAULT_THRESHOLD] * len(head.labels))


def _probabilities(predictions: Predictions) -> np.ndarray:
    return np.stack([prediction["probabilities"] for prediction in predictions])


def f1_scores(gold: np.ndarray, predicted: np.ndarray) -> Metrics:
    """As scikit-learn's: a label that is never true and never predicted has an F1 of 0."""
    doubled, total = 2 * (gold & predicted).sum(0), gold.sum(0) + predicted.sum(0)
    macro = float(np.mean(doubled / np.maximum(total, 1)))
    return {"micro_f1": ratio(doubled.sum(), total.sum()), "macro_f1": macro}


def constant_scores(gold: np.ndarray) -> Metrics:
    """The best of any fixed answer: the few commonest labels for micro F1, and all labels for macro F1."""
    counts = np.sort(gold.sum(0))[::-1]
    micro = 2 * counts.cumsum() / (counts.sum() + len(gold) * np.arange(1, len(counts) + 1))
    return f1_scores(gold, np.ones_like(gold)) | {"micro_f1": float(micro.max())}


def tune_thresholds(gold: np.ndarray, probabilities: np.ndarray) -> tuple[float, ...]:
    """Coordinate ascent on the sum of micro and macro F1, from the best threshold for all labels at once.

    Tuned for its F1 alone, a label that the model has not learned would go to most texts, and ruin micro F1.
    """
    labels, positives = gold.shape[1], gold.sum(0)
    if not gold.any():
        return (DEFAULT_THRESHOLD,) * labels
    options, right, chosen = _candidates(gold.ravel(), probabilities.ravel())
    thresholds = np.full(labels, options[(right / (chosen + positives.sum())).argmax()])
    predicted = probabilities > thresholds
    all_right, all_chosen = (gold & predicted).sum(0), predicted.sum(0)
    for n in np.tile(np.flatnonzero(positives >= _LEAST_POSITIVES), _SWEEPS):
        options, right, chosen = _candidates(gold[:, n], probabilities[:, n])
        all_right[n] = all_chosen[n] = 0
        micro = (all_right.sum() + right) / (all_chosen.sum() + chosen + positives.sum())
        best = (micro + right / (chosen + positives[n]) / labels).argmax()
        thresholds[n], all_right[n], all_chosen[n] = options[best], right[best], chosen[best]
    return tuple(thresholds.tolist())


def _candidates(gold: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Thresholds halfway between the probabilities, with the true and all positives above each."""
    negated, index = np.unique(-probabilities, return_inverse=True)
    edges = np.concatenate([[1], -negated, [0]])
    right, chosen = (np.append(0, np.bincount(index, weights).cumsum()) for weights in (gold, None))
    return (edges[:-1] + edges[1:]) / 2, right, chosen
