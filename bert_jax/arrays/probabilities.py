"""From logits to probabilities. SciPy has the same, but would be a third of the install for inference."""

import numpy as np
from numpy.typing import ArrayLike


def softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def log_softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    shifted = logits - logits.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def sigmoid(logits: ArrayLike) -> np.ndarray:
    with np.errstate(over="ignore"):  # Infinity gives the right answer, 0.
        return 1 / (1 + np.exp(np.negative(logits)))
