"""What every evaluator does: it holds labelled examples, and scores a model's predictions for them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from bert_jax.config import Head, TaskConfig
from bert_jax.data.labelled.examples import Example, Examples, Prediction, Predictions
from bert_jax.data.labelled.labels import LabelIds

Metrics = dict[str, float]
Outcome = tuple[str | None, str | None]  # A true class and the predicted one. None is no class.
InWords = tuple[list[str], str, str]  # An input's texts, its label and the prediction.


class Baseline(NamedTuple):
    """What an evaluator's `baseline_*` scores come from."""

    name: str  # Its row in a comparison.
    method: str  # For messages, as in "no better than ignoring the input".


CONSTANT_ANSWER = Baseline("constant answer", "ignoring the input")
WORD_MATCHING = Baseline("bag of words", "matching words")


class Evaluator(ABC):
    """`finetune`, `evaluate`, probes and `compare` all score with these. Each docstring states a protocol."""

    metrics: tuple[str, ...]  # The metrics that can choose the best epoch. The first is the default.
    baseline: ClassVar[Baseline] = CONSTANT_ANSWER

    def __init__(self, examples: Examples) -> None:
        self.examples = examples

    @classmethod
    @abstractmethod
    def for_head(cls, head: Head, examples: Examples, label_ids: LabelIds | None = None) -> "Evaluator":
        """The evaluator for a fine-tuned model. `label_ids` reads the labels as the examples spell them."""

    @property
    def size(self) -> int:
        """The number of things that a score is a mean over."""
        return len(self.examples)

    def __call__(self, predictions: Predictions) -> Metrics:
        """Each metric, and its baseline as `baseline_*`. There is one prediction for each example."""
        return self.with_baseline(self.score(predictions))

    @abstractmethod
    def score(self, predictions: Predictions) -> Metrics: ...

    @abstractmethod
    def score_baseline(self) -> Metrics:
        """The same metrics for the method that `baseline` names."""

    @cached_property
    def baseline_scores(self) -> Metrics:
        return self.score_baseline()

    def with_baseline(self, scores: Metrics) -> Metrics:
        return scores | {f"baseline_{name}": score for name, score in self.baseline_scores.items()}

    def tune(self, predictions: Predictions, settings: TaskConfig) -> tuple[Metrics, dict[str, Any]]:
        """The scores with any thresholds fitted to these examples, and the `Head` fields that hold them."""
        return self(predictions), {}

    def bag_of_words(self, train: Examples) -> Predictions | None:
        """What word counts alone predict, when they are fitted to `train`."""
        return None

    def outcomes(self, example: Example, prediction: Prediction) -> Iterable[Outcome]:
        """What the confusion matrix counts for one example."""
        return ()

    def error(self, example: Example, prediction: Prediction) -> float | None:
        """None if the prediction is right. Otherwise how confident or far off it was, which ranks errors."""
        return None

    def doubt(self, prediction: Prediction) -> float | None:
        """As `predict --out` gives it, if the task has such a measure."""
        return None

    @abstractmethod
    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> InWords:
        """One example, as the report shows it."""


class LabelEvaluator(Evaluator):
    """Compares each prediction with its example's label."""

    def __init__(self, head: Head, examples: Examples, label_ids: LabelIds | None = None) -> None:
        super().__init__(examples)
        self.head, self.label_ids = head, LabelIds(head.labels) if label_ids is None else label_ids

    @classmethod
    def for_head(cls, head: Head, examples: Examples, label_ids: LabelIds | None = None) -> Evaluator:
        return cls(head, examples, label_ids)

    def class_name(self, label: str) -> str:
        """The model's name for a label that a file gives as a number or in another case."""
        return self.head.labels[self.label_ids[label]] if label in self.label_ids else label


def ratio(part: float, whole: float) -> float:
    """A score that is undefined counts as 0."""
    return float(part / whole) if whole else 0.0
