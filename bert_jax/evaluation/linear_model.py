"""Logistic regression on vectors: a classifier's first head, and the baseline that training has to beat."""

import warnings
from typing import Any, NamedTuple

import numpy as np

_INVERSE_PENALTY = 10.0  # For vectors of length 1.
_NEVER = -10.0  # The logit of a class that has no example.


class Linear(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.kernel + self.bias


def fit_linear(
    vectors: np.ndarray,
    targets: np.ndarray,
    classes: int,
    scale: float,
    *,
    balanced: bool,
    soft: bool = False,
) -> Linear:
    """`targets` has a class for each vector, or a 0 or 1 for each label. `scale` is their usual length.

    `soft` lowers the logits of classes, for a head that an encoder will train against. A sharp head is
    satisfied after a few steps, while a soft one goes on drawing each class together.
    """
    centre = vectors.mean(0, dtype=float)
    inputs = (vectors - centre) / (scale := max(scale, 1e-6))
    kernel, bias = np.zeros((vectors.shape[1], classes)), np.full(classes, _NEVER)
    if targets.ndim == 2:
        for n, column in enumerate(targets.T):
            if column.all():
                bias[n] = -_NEVER
            elif column.any():  # Unweighted, the penalty would keep a rare label below 0.5 for every text.
                fitted = _fitted(inputs, column, balanced=True)
                kernel[:, n], bias[n] = fitted.coef_[0], fitted.intercept_[0]
    elif len(seen := np.unique(targets)) == 1:
        bias[seen] = 0
    else:
        fitted = _fitted(inputs, targets, balanced=balanced)
        sides = np.array([-0.5, 0.5]) if len(seen) == 2 else 1  # With two classes there is one logit.
        kernel[:, seen], bias[seen] = fitted.coef_.T * sides, fitted.intercept_ * sides
        if soft and (sharpness := np.linalg.norm(kernel[:, seen], axis=0).mean() / np.sqrt(len(seen))) > 1:
            kernel[:, seen], bias[seen] = kernel[:, seen] / sharpness, bias[seen] / sharpness
    return Linear((kernel / scale).astype(np.float32), (bias - centre @ kernel / scale).astype(np.float32))


def _fitted(inputs: np.ndarray, targets: np.ndarray, *, balanced: bool) -> Any:
    from sklearn.linear_model import LogisticRegression  # It takes a second to import.

    model = LogisticRegression(
        C=_INVERSE_PENALTY, class_weight="balanced" if balanced else None, max_iter=200
    )
    with warnings.catch_warnings(action="ignore"):  # It takes many classes with few examples for a mistake.
        return model.fit(inputs, targets)
