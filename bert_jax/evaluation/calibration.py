"""How far probabilities can be taken at their word, and the scaling of logits that improves that."""

import numpy as np

from bert_jax.arrays.probabilities import log_softmax, sigmoid

_BINS = 15  # As in Guo et al. (2017).
_SCALES = 0.05, 20.0
_SHARES_SET_ASIDE = 0.0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7


def calibration_error(probabilities: np.ndarray, happened: np.ndarray) -> float:
    """ECE: over bins of equal width, the mean gap between probability and frequency."""
    bins = np.ceil(probabilities * _BINS).astype(int)
    return float(abs(np.bincount(bins, probabilities - happened)).sum() / len(bins))


def temperature_scale(logits: np.ndarray, gold: np.ndarray) -> float:
    """The factor on the logits with the least cross-entropy.

    As in Platt (1999) the targets are smoothed, so that a few right answers do not lead to certainty.
    """
    from scipy.optimize import minimize_scalar  # It is slow to import, and `predict` has no use for it.

    smoothing = 2 / (len(gold) + 2)

    def loss(scale: float) -> float:
        logs = log_softmax(scale * logits.astype(float), axis=1)
        return float(-(1 - smoothing) * logs[np.arange(len(gold)), gold].mean() - smoothing * logs.mean())

    return float(minimize_scalar(loss, bounds=_SCALES).x)


def platt_scaling(logits: np.ndarray, gold: np.ndarray) -> tuple[float, float]:
    """One factor and one offset for the logits of all labels (Platt 1999)."""
    from scipy.optimize import minimize

    logits, positives = logits.astype(float), gold.sum()
    targets = np.where(gold, (positives + 1) / (positives + 2), 1 / (gold.size - positives + 2))

    def loss(line: np.ndarray) -> tuple[float, list[float]]:
        errors = sigmoid(scaled := line[0] * logits + line[1]) - targets
        return (np.logaddexp(0, scaled) - targets * scaled).sum(), [(errors * logits).sum(), errors.sum()]

    scale, offset = minimize(loss, [1.0, 0.0], jac=True, bounds=[_SCALES, (None, None)]).x
    return float(scale), float(offset)


def accuracy_by_doubt(doubts: np.ndarray, right: np.ndarray) -> list[dict[str, float]]:
    """The accuracy on what is left as the most doubtful are set aside, and the highest doubt that is left."""
    order = np.argsort(doubts, kind="stable")
    counts = dict.fromkeys(len(order) - int(share * len(order)) for share in _SHARES_SET_ASIDE)
    return [
        {
            "share": 1 - count / len(order),
            "accuracy": float(right[order[:count]].mean()),
            "doubt": float(doubts[order[count - 1]]),
        }
        for count in counts
    ]
