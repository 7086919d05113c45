"""Scores a model on pairs of texts, each with a number that says how alike they are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bert_jax.config import Head
from bert_jax.data.labelled.examples import Example, Examples, Prediction, Predictions
from bert_jax.data.labelled.labels import LabelIds
from bert_jax.data.lexical import word_overlap
from bert_jax.evaluation.evaluator import WORD_MATCHING, Evaluator, InWords, Metrics
from bert_jax.evaluation.regression import correlations


@dataclass(frozen=True, slots=True)
class Judged(Example):
    """A query and a passage for a cross-encoder."""

    relevance: float = 0.0  # Its label as a probability.


class PairEvaluator(Evaluator):
    """The base of the protocols for search, whose baselines match words. They do not depend on a head."""

    baseline = WORD_MATCHING

    @classmethod
    def for_head(cls, head: Head, examples: Examples, label_ids: LabelIds | None = None) -> Evaluator:
        return SimilarityEvaluator(examples) if are_scored(examples) else cls(examples)

    def error(self, example: Example, prediction: Prediction) -> float | None:
        miss = abs(prediction["relevance"] - example.relevance) if isinstance(example, Judged) else 0
        return miss if miss > 0.5 else None

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> InWords:
        gold = f"{label:.4g}" if isinstance(label, int | float) else "a match"
        return parts, gold, f"{prediction['relevance']:.3f}"


class SimilarityEvaluator(PairEvaluator):
    """The correlation of the labels with the model's `relevance`: a cosine, or a cross-encoder's score.

    The baseline is the cosine between the two texts' sets of words.
    """

    metrics = "spearman", "pearson"

    def score(self, predictions: Predictions) -> Metrics:
        gold = np.array([example.label for example in self.examples])
        return correlations(gold, np.array([prediction["relevance"] for prediction in predictions]))

    def score_baseline(self) -> Metrics:
        return self.score([{"relevance": word_overlap(*example.parts)} for example in self.examples])


def are_scored(examples: Examples) -> bool:
    return bool(examples) and isinstance(examples[0].label, float)
