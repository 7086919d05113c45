"""What the four kinds of fine-tuning have in common."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_softmax

from bert_jax.config import Head, TaskConfig
from bert_jax.downstream.examples import UNLABELLED, Example, Window
from bert_jax.downstream.reading import Reader
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

Prediction = dict[str, Any]


class Problem(ABC):
    def __init__(self, head: Head, tokenizer: Tokenizer, seq_len: int) -> None:
        self.head, self.tokenizer, self.seq_len = head, tokenizer, seq_len
        self.truncated = 0

    reader: ClassVar[type[Reader]]

    @classmethod
    def read(cls, settings: TaskConfig, head: Head | None, *, labelled: bool) -> Reader:
        return cls.reader(settings, head.columns if head else (), labelled=labelled)

    @staticmethod
    @abstractmethod
    def describe(examples: Sequence[Example], tokenizer: Tokenizer) -> dict[str, Any]:
        """The fields of the head that these training examples ask for."""

    @property
    @abstractmethod
    def metrics(self) -> tuple[str, ...]:
        """Those by which the best epoch can be chosen. The first is the default."""

    @abstractmethod
    def cut(self, examples: Sequence[Example]) -> list[list[Window]]:
        """The windows of each example."""

    @abstractmethod
    def predict(
        self, example: Example, windows: Sequence[Window], outputs: Sequence[np.ndarray]
    ) -> Prediction:
        """From the model's outputs for the example's windows."""

    @abstractmethod
    def score(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> dict[str, float]:
        """Each metric, and as `baseline_*` what a model that ignores its input gets."""

    def loss(self, windows: Sequence[Window], outputs: Sequence[np.ndarray]) -> float:
        """As in training."""
        labels, logits = np.hstack([window.label for window in windows]), np.vstack(outputs)
        known = np.flatnonzero(labels != UNLABELLED)
        return float(-log_softmax(logits[known], axis=1)[np.arange(len(known)), labels[known]].mean())

    def report_truncation(self, inputs: int, what: str) -> None:
        report_truncation(self.truncated, inputs, what, self.seq_len)
        self.truncated = 0


def report_truncation(truncated: int, inputs: int, what: str, seq_len: int) -> None:
    if truncated:
        log.warning(
            f"{truncated:,} of the {inputs:,} {what} were truncated to fit {seq_len} tokens (data.seq_len)."
        )


def with_baseline(scores: dict[str, float], baseline: dict[str, float]) -> dict[str, float]:
    return scores | {f"baseline_{name}": score for name, score in baseline.items()}
