"""A fine-tuning run's examples, with the task's parts that are bound to them."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bert_jax.config import Head
from bert_jax.config.task import DevSet
from bert_jax.data.labelled.examples import Examples, Prediction, Predictions
from bert_jax.data.labelled.labels import folded, listed
from bert_jax.evaluation.evaluator import WORD_MATCHING, Evaluator, Metrics
from bert_jax.evaluation.linear_model import Linear, fit_linear
from bert_jax.run_folder.folder import DATA_VERSION
from bert_jax.tasks.parts.data import Split, TaskData, labels_of
from bert_jax.tasks.parts.model import TaskModel
from bert_jax.tasks.parts.transfer import Transfer

log = logging.getLogger(__name__)

_SAMPLES = 6
_MOST_CLASSES_SHOWN = 50


@dataclass(frozen=True)
class Dataset:
    data: TaskData
    model: TaskModel
    evaluator: Evaluator
    train: Split
    dev: Split
    dev_set: DevSet
    metric: str
    class_weights: np.ndarray | None = None
    mined: Sequence[Sequence[int]] = ()
    unlabelled: bool = False  # Whether the training examples were made from plain text.
    data_version: int = DATA_VERSION
    # With cross-validation, each training example's fold. `dev` is then those whose fold is not -1.
    folds: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    transfer: Transfer | None = None  # What a teacher is to label.

    def dev_scores(self, predictions: Predictions) -> tuple[Metrics, dict[str, Any]]:
        """The scores, and the fields of the head that were fitted to get them if the dev set may choose."""
        may_fit = self.dev_set.folds and not (self.dev_set.too_small or self.data.config.task.keep_last)
        if self.dev_set.chooses or may_fit:
            return self.evaluator.tune(predictions, self.data.config.task)
        scores = self.evaluator(predictions)
        return {name: score for name, score in scores.items() if not name.startswith("best_")}, {}

    def tuned_head(self, scores: Metrics, fields: dict[str, Any]) -> Head:
        """The head with all that `dev_scores` fitted."""
        return self.model.head.tuned({f"eval_{name}": score for name, score in scores.items()}, fields)

    def evaluator_for(self, head: Head, examples: Examples) -> Evaluator:
        return self.evaluator.for_head(head, examples, self.data.label_ids)

    @cached_property
    def bag_of_words(self) -> Metrics:
        """The dev scores of word counts alone. Empty for a task that has no such baseline."""
        if self.evaluator.baseline == WORD_MATCHING:
            return self.evaluator.baseline_scores

        def predict(trained: np.ndarray, scored: np.ndarray) -> Predictions | None:
            is_part, examples = len(scored) < len(self.dev.examples), self.dev.rows(scored).examples
            evaluator = self.evaluator_for(self.model.head, examples) if is_part else self.evaluator
            return evaluator.bag_of_words(self.train.rows(trained).examples)

        return self.baseline_scores(predict)

    def splits(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows of `train` that a model learns from, and the rows of `dev` that it is then scored on."""
        if not self.dev_set.folds:
            yield self.train.all_rows, self.dev.all_rows
        for fold in range(self.dev_set.folds):
            yield np.flatnonzero(self.folds != fold), np.flatnonzero(self.folds[self.folds >= 0] == fold)

    def baseline_scores(self, predict: Callable[[np.ndarray, np.ndarray], Predictions | None]) -> Metrics:
        """The dev scores of another method, which learns and predicts on each of `splits`."""
        found: dict[int, Prediction] = {}
        for trained, scored in self.splits():
            if (predictions := predict(trained, scored)) is None:
                return {}
            found |= zip(scored.tolist(), predictions, strict=True)
        scores = self.dev_scores([found[row] for row in sorted(found)])[0]
        return {name: score for name, score in scores.items() if not name.startswith("baseline_")}

    def fit_linear(
        self, vectors: np.ndarray, rows: np.ndarray, scale: float, *, soft: bool = False
    ) -> Linear:
        """`vectors` are those of these rows of `train`, and `scale` is their usual length."""
        targets = np.array([self.train.chunks[row][0].label for row in rows])
        return fit_linear(
            vectors, targets, self.model.outputs, scale, balanced=self.class_weights is not None, soft=soft
        )

    def sampled(self, train: int, dev: int) -> "Dataset":
        """A copy with at most so many examples. Dev examples that refer to each other all stay."""
        some = self.dev.some(dev) if self.data.independent_examples else self.dev
        evaluator = self.evaluator_for(self.model.head, some.examples)
        return replace(self, train=self.train.some(train), dev=some, evaluator=evaluator)

    def samples(self) -> list[dict[str, Any]]:
        """A few dev examples, for the report."""
        labelled = [example for example in self.dev.examples if example.label is not None]
        some = labelled[:: max(len(labelled) // _SAMPLES, 1)][:_SAMPLES]
        return [{"parts": example.parts, "label": example.label} for example in some]

    def show_classes(self) -> None:
        labels, weights = self.model.head.labels, self.class_weights
        trained, scored = (
            Counter(n for example in split.examples for n in self.data.classes_of(example))
            for split in (self.train, self.dev)
        )
        rows = [["number", "train", "dev", "weight", "class"]]
        for n, label in enumerate(labels[:_MOST_CLASSES_SHOWN]):
            weight = "" if weights is None else f"{weights[..., n].flat[-1]:.3g}"
            rows.append([str(n), f"{trained[n]:,}", f"{scored[n]:,}", weight, label])
        numbers = range(3 if weights is None else 4)
        lines = ["".join(f"{row[n]:>10}" for n in numbers) + f"  {row[-1]}" for row in rows]
        rest = [f"    and {len(labels) - _MOST_CLASSES_SHOWN:,} more"] * (len(labels) > _MOST_CLASSES_SHOWN)
        log.info("\n".join([f"{len(labels):,} classes:", *lines, *rest]))
        if unseen := [label for n, label in enumerate(labels) if not trained[n]]:
            log.warning(f"These classes have no training example, and cannot be learned: {listed(unseen)}.")
        spellings = defaultdict(list)
        for label in sorted({label for example in self.train.examples for label in labels_of(example)}):
            spellings[folded(label), self.data.label_ids.get(label)].append(f"`{label}`")
        if merged := [" = ".join(alike) for alike in spellings.values() if len(alike) > 1]:
            log.warning(
                f"These labels are read as spellings of one class: {listed(merged)}. "
                "To keep them apart, list all classes in task.labels."
            )
