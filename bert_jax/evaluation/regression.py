"""Scores a number for each text."""

from functools import cached_property
from typing import Any

import numpy as np

from bert_jax.data.labelled.examples import Example, Examples, Prediction, Predictions
from bert_jax.evaluation.bag_of_words import linear_outputs
from bert_jax.evaluation.evaluator import InWords, LabelEvaluator, Metrics


class RegressionEvaluator(LabelEvaluator):
    """Correlations and the root mean squared error, in the labels' units. The baseline is their mean."""

    metrics = "pearson", "spearman"

    @cached_property
    def _gold(self) -> np.ndarray:
        return np.array([example.label for example in self.examples])

    def score(self, predictions: Predictions) -> Metrics:
        return regression_scores(self._gold, np.array([prediction["value"] for prediction in predictions]))

    def score_baseline(self) -> Metrics:
        return regression_scores(self._gold, np.full_like(self._gold, self._gold.mean()))

    def bag_of_words(self, train: Examples) -> Predictions:
        outputs = linear_outputs(train, self.examples, lambda example: example.label)
        return [{"value": value} for value in outputs[:, 0].tolist()]

    def error(self, example: Example, prediction: Prediction) -> float | None:
        return abs(prediction["value"] - example.label) or None

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> InWords:
        return parts, f"{label:.4g}", f"{prediction['value']:.4g}"


def regression_scores(gold: np.ndarray, predicted: np.ndarray) -> Metrics:
    found, rmse = correlations(gold, predicted), float(np.square(gold - predicted).mean() ** 0.5)
    return {"pearson": found["pearson"], "spearman": found["spearman"], "rmse": rmse}


def correlations(gold: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    if not (np.ptp(gold) and np.ptp(predicted)):
        return {"spearman": 0.0, "pearson": 0.0}
    pairs = {"spearman": (_ranks(gold), _ranks(predicted)), "pearson": (gold, predicted)}
    return {name: float(np.corrcoef(*pair)[0, 1]) for name, pair in pairs.items()}


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks. NaN has none."""
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return np.where(np.isnan(values), np.nan, (sizes.cumsum() - (sizes - 1) / 2)[groups])
