"""The interface of a fine-tuning task that trains a model for search."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_jax.config import Config
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.matches import Matches
from bert_jax.data.lexical import word_overlap
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.ranking import correlations
from bert_jax.tasks.task_spec import Examples, Metrics, TaskSpec
from bert_jax.tokenization import Tokenizer

RANKING, CORRELATION = ("ndcg_at_10", "mrr_at_10"), ("spearman", "pearson")


class SearchSpec(TaskSpec):
    """Its examples are made from `Matches`. A dev set is scored by ranking, or by correlation with scores."""

    metrics: tuple[str, ...] = (*RANKING, *CORRELATION)
    own_settings: tuple[str, ...] = ("task.hard_negatives", "task.miner")
    baseline_method = "matching words"
    lexical_baseline = True
    most_dev_queries = 1000  # When they are held out.
    learns_from_mismatches = False  # Whether it can train on a query that has only negatives.

    @staticmethod
    def head_fields(examples: Examples, tokenizer: Tokenizer) -> dict[str, Any]:
        return {}

    @staticmethod
    @abstractmethod
    def model_fields(config: Config, start: Pretrained, training: Matches) -> dict[str, Any]:
        """The fields of `Head` that follow from the starting model. It refuses data that it cannot use."""

    @staticmethod
    def usual_negatives(training: Matches) -> int:
        """How many are mined for each pair, unless task.hard_negatives is set."""
        return 0

    @abstractmethod
    def training_examples(self, training: Matches) -> list[Example]: ...

    @abstractmethod
    def dev_examples(self, dev: Matches, others: Sequence[str]) -> list[Example]:
        """`others` are more passages, of which it may take some as negatives."""

    @abstractmethod
    def baseline(self, examples: Examples) -> Metrics:
        """The dev scores of BM25, or for scored pairs of word overlap."""


def are_scored(examples: Examples) -> bool:
    return bool(examples) and isinstance(examples[0].label, float)


def overlap_correlations(pairs: Examples) -> Metrics:
    return correlations(np.array([x.label for x in pairs]), np.array([word_overlap(*x.parts) for x in pairs]))
