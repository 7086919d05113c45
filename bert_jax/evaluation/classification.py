"""Scores one class for each text."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bert_jax.arrays.probabilities import softmax
from bert_jax.config import Head, TaskConfig
from bert_jax.config.task import LEAST_DEV_EXAMPLES
from bert_jax.data.labelled.examples import Example, Examples, Prediction, Predictions
from bert_jax.data.labelled.labels import LabelIds
from bert_jax.evaluation.bag_of_words import linear_outputs
from bert_jax.evaluation.calibration import calibration_error, temperature_scale
from bert_jax.evaluation.evaluator import InWords, LabelEvaluator, Metrics, Outcome, ratio

_MOST_BAG_OF_WORDS_CLASSES = 1000


class ClassificationEvaluator(LabelEvaluator):
    """The class with the highest probability is the prediction.

    `macro_f1` is the mean over the classes that are true or predicted at least once. With two classes, `f1`
    is that of the second. The baseline is the best constant answer for each metric. `ece` is the
    calibration error of the predicted class's probability.
    """

    metrics: tuple[str, ...] = "accuracy", "f1", "macro_f1", "matthews"

    def __init__(self, head: Head, examples: Examples, label_ids: LabelIds | None = None) -> None:
        super().__init__(head, examples, label_ids)
        self._classes = len(head.labels)
        self._gold = np.array([self._class_of(example) for example in examples], int)
        self.metrics = tuple(name for name in self.metrics if name != "f1" or self._classes == 2)

    def score(self, predictions: Predictions) -> Metrics:
        predicted = np.array([self.label_ids[prediction["label"]] for prediction in predictions])
        scores = classification_scores(self._gold, predicted, self._classes)
        if "score" not in predictions[0]:
            return scores
        confidences = np.array([prediction["score"] for prediction in predictions])
        return scores | {"ece": calibration_error(confidences, predicted == self._gold)}

    def tune(self, predictions: Predictions, settings: TaskConfig) -> tuple[Metrics, dict[str, Any]]:
        if "logits" not in predictions[0] or self.size < LEAST_DEV_EXAMPLES:
            return super().tune(predictions, settings)
        logits = np.stack([prediction["logits"] for prediction in predictions])
        confidences = softmax((scale := temperature_scale(logits, self._gold)) * logits, axis=1).max(1)
        scaled = [x | {"score": float(y)} for x, y in zip(predictions, confidences, strict=True)]
        return self(scaled), {"spread": scale}

    def score_baseline(self) -> Metrics:
        # Always answering the commonest class is best for accuracy, and the second class for binary F1.
        answers = (np.full_like(self._gold, n) for n in {np.bincount(self._gold).argmax(), 1})
        constants = [classification_scores(self._gold, answer, self._classes) for answer in answers]
        return {name: max(scores[name] for scores in constants) for name in self.metrics}

    def bag_of_words(self, train: Examples) -> Predictions | None:
        if self._classes > _MOST_BAG_OF_WORDS_CLASSES:
            return None
        classes = np.arange(self._classes)
        outputs = linear_outputs(train, self.examples, lambda example: classes == self._class_of(example))
        return [{"label": self.head.labels[n]} for n in outputs.argmax(1)]

    def outcomes(self, example: Example, prediction: Prediction) -> Iterable[Outcome]:
        return [(self.class_name(example.label), prediction["label"])]

    def error(self, example: Example, prediction: Prediction) -> float | None:
        return None if self.class_name(example.label) == prediction["label"] else prediction["score"]

    def doubt(self, prediction: Prediction) -> float:
        return doubt_of_one_class(prediction)

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> InWords:
        return parts, self.class_name(label), prediction["label"]

    def _class_of(self, example: Example) -> int:
        return self.label_ids.of(example.label, example.location)


def doubt_of_one_class(prediction: Prediction) -> float:
    """The chance that the predicted class is wrong."""
    return 1 - float(prediction["score"])


def classification_scores(gold: np.ndarray, predicted: np.ndarray, classes: int) -> Metrics:
    samples = gold, predicted, gold[gold == predicted]
    true, chosen, right = (np.bincount(x, minlength=classes) * 1.0 for x in samples)
    f1, total = 2 * right / np.maximum(true + chosen, 1), float(len(gold))
    variances = (total**2 - true @ true) * (total**2 - chosen @ chosen)
    return {
        "accuracy": float(right.sum() / total),
        **({"f1": float(f1[1])} if classes == 2 else {}),
        "macro_f1": float(f1[true + chosen > 0].mean()),
        "matthews": ratio(right.sum() * total - true @ chosen, float(variances**0.5)),
    }
