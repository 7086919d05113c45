"""How far a score on few examples may be from the score on many."""

from collections.abc import Callable

import numpy as np

from bert_jax.data.labelled.examples import Examples, Predictions
from bert_jax.evaluation.evaluator import Evaluator

_RESAMPLES = 200


def interval(
    evaluator_for: Callable[[Examples], Evaluator], examples: Examples, predictions: Predictions, metric: str
) -> tuple[float, float]:
    """The 95% interval: Wilson's for accuracy, which is wide even if all are right, or a bootstrap's."""
    from scipy.stats import binomtest  # It is slow to import.

    def score(rows: np.ndarray) -> float:
        return evaluator_for([examples[n] for n in rows]).score([predictions[n] for n in rows])[metric]

    size = len(examples)
    if metric == "accuracy":
        low, high = binomtest(round(score(np.arange(size)) * size), size).proportion_ci(method="wilson")
    else:
        resamples = np.random.default_rng(0).integers(size, size=(_RESAMPLES, size))
        low, high = np.quantile(list(map(score, resamples)), [0.025, 0.975])
    return float(low), float(high)
