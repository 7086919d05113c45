"""Classification: one label for a text or a pair."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from bert_jax.data.labelled.cells import BadRecordError, Record, without_zero_fraction
from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.examples import Chunks, Example
from bert_jax.data.labelled.labels import NO_LABEL, distinct_classes, ordered, unlabelled_marks
from bert_jax.data.labelled.reading import Data, Reader
from bert_jax.errors import InputError
from bert_jax.tasks.bag_of_words import linear_outputs
from bert_jax.tasks.finetuning.multilabel import holds_label_sets, indicator_columns
from bert_jax.tasks.task_spec import (
    Examples,
    Metrics,
    Outcome,
    Outputs,
    Prediction,
    TaskSpec,
    ratio,
    with_baseline,
)
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

_MOST_FRACTIONAL_CLASSES = 20
_MOST_UNIQUE_CLASSES = 20
_MOST_BAG_OF_WORDS_CLASSES = 1000
_USE_MULTILABEL = "For several labels on one text, use --task multilabel."


class ClassReader(Reader):
    def __call__(self, data: Data) -> Iterator[Example]:
        examples = super().__call__(data)
        return iter(self._with_labels(list(examples))) if self.labelled else examples

    def _with_labels(self, examples: list[Example]) -> list[Example]:
        settings, counts = self.config.task, Counter(example.label for example in examples)
        classes = self.labels or settings.labels or self.stored_labels
        is_set = settings.unlabelled is not None
        if not classes:
            _refuse_measurements(list(counts))
        listed = {
            label
            for label in counts
            if {label, without_zero_fraction(label)} & {*(settings.unlabelled or ())}
        }
        marks = listed if is_set else unlabelled_marks(counts, classes)
        for mark in sorted(marks):
            first = next(example.location for example in examples if example.label == mark)
            if len(marks) == len(counts):
                raise InputError(
                    f"{first}, and every other row has the label `{mark}`, which means that it has none. "
                    "Give a file with labels, or label this one with `bert-jax predict`."
                )
            keep = "" if is_set or classes else " If it is a class, set task.unlabelled=[]."
            log.warning(
                f"Left out {counts[mark]:,} of {len(examples):,} rows as unlabelled, since their label is "
                f"`{mark}`. The first: {first}.{keep}"
            )
        for mark in () if is_set or classes else sorted((counts.keys() - marks) & {*NO_LABEL}):
            log.warning(
                f"The label `{mark}`, of {counts[mark]:,} in {len(examples):,} rows, is read as a class. "
                f"If it marks rows with no label, set task.unlabelled={mark}."
            )
        return [example for example in examples if example.label not in marks]

    def find_labels(self, columns: Columns) -> list[str]:
        is_clear = columns.settings.label_column or columns.named("label", "class", "target")
        if is_clear or not (indicators := indicator_columns(columns, self.text_columns)):
            return super().find_labels(columns)
        try:
            found = super().find_labels(columns)
        except InputError as error:
            raise InputError(f"{error} {_USE_MULTILABEL}") from None
        if found[0] in indicators and not self.labels:
            log.warning(f"Of {len(indicators)} 0/1 columns, only `{found[0]}` is used. {_USE_MULTILABEL}")
        return found

    def label(self, record: Record, parts: tuple[str, ...]) -> Any:
        if isinstance(record.get(column := self.label_columns[0]), list | tuple):
            raise BadRecordError(f"holds a list in `{column}`. {_USE_MULTILABEL}")
        return super().label(record, parts)


def _refuse_measurements(labels: list[str]) -> None:
    fractions = sum(bool(re.fullmatch(r"-?\d*[.,]\d+", without_zero_fraction(x))) for x in labels)
    if fractions <= _MOST_FRACTIONAL_CLASSES:
        return
    if holds_label_sets(labels):
        raise InputError(f"The labels are {len(labels):,} lists of numbers. {_USE_MULTILABEL}")
    raise InputError(
        f"The labels are {len(labels):,} different numbers. Use --task regress, or, if they are codes of "
        "classes, list them in task.labels."
    )


class Classification(TaskSpec):
    reader = ClassReader
    metrics = "accuracy", "f1", "macro_f1", "matthews"
    problem_type = "single_label_classification"
    skips_unlabelled = True

    @staticmethod
    def head_fields(examples: Examples, tokenizer: Tokenizer) -> dict[str, Any]:
        labels = ordered(example.label for example in examples)
        if len(labels) < 2:
            raise InputError(
                f"Every training example has the label `{labels[0]}`. Add others, or check task.label_column."
            )
        if holds_label_sets(labels):
            log.warning(f"Each combination of labels counts as a class of its own. {_USE_MULTILABEL}")
        if len(labels) > max(len(examples) / 2, _MOST_UNIQUE_CLASSES):
            log.warning(
                f"There are {len(labels):,} different labels in {len(examples):,} examples, so this looks "
                "like an id column, from which nothing can be learned. Check task.label_column."
            )
        return {"labels": distinct_classes(example.label for example in examples)}

    @staticmethod
    def is_evident(examples: Examples) -> bool:
        labels = {without_zero_fraction(example.label) for example in examples}
        numbers = [label for label in labels if re.fullmatch(r"-?[\d.,]+", label)]
        are_few_integers = len(numbers) <= _MOST_UNIQUE_CLASSES and all(
            x.lstrip("-").isdigit() for x in numbers
        )
        return 2 * len(labels) <= len(examples) and not holds_label_sets(labels) and are_few_integers

    def target(self, example: Example) -> int:
        return self.label_ids.of(example.label, example.location)

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        scores = dict(zip(self.head.labels, softmax(outputs[0]).tolist(), strict=True))
        best = self.head.labels[outputs[0].argmax()]
        return {"label": best, "score": scores[best], "scores": scores}

    def predict_for_scoring(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        return {"label": self.head.labels[outputs[0].argmax()], "score": float(softmax(outputs[0]).max())}

    def score(self, examples: Examples, predictions: Sequence[Prediction]) -> Metrics:
        gold = np.array([self.target(example) for example in examples])
        predicted = np.array([self.label_ids[prediction["label"]] for prediction in predictions])
        # Always answering the commonest class is best for accuracy, and the second class for binary F1.
        answers = {np.bincount(gold).argmax(), 1}
        constants = [classification_scores(gold, np.full_like(gold, n), self.outputs) for n in answers]
        baseline = {name: max(scores[name] for scores in constants) for name in self.metrics}
        return with_baseline(classification_scores(gold, predicted, self.outputs), baseline)

    def bag_of_words(self, train: Examples, dev: Examples) -> list[Prediction] | None:
        if self.outputs > _MOST_BAG_OF_WORDS_CLASSES:
            return None
        outputs = linear_outputs(train, dev, lambda example: np.arange(self.outputs) == self.target(example))
        return [self.predict_for_scoring(example, [], [x]) for example, x in zip(dev, outputs, strict=True)]

    def outcomes(self, example: Example, prediction: Prediction) -> Iterable[Outcome]:
        return [(self.head.labels[self.target(example)], prediction["label"])]

    def error(self, example: Example, prediction: Prediction) -> float | None:
        return None if self.head.labels[self.target(example)] == prediction["label"] else prediction["score"]

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> tuple[list[str], str, str]:
        return (
            parts,
            self.head.labels[self.label_ids[label]] if label in self.label_ids else label,
            prediction["label"],
        )

    @classmethod
    def accepts(cls, problem_type: str | None, labels: int) -> bool:
        return labels > 1 and problem_type in (None, cls.problem_type)


def classification_scores(gold: np.ndarray, predicted: np.ndarray, classes: int) -> Metrics:
    """`f1` is that of the second class if there are two, and otherwise the mean over the classes."""
    samples = gold, predicted, gold[gold == predicted]
    true, chosen, right = (np.bincount(x, minlength=classes) * 1.0 for x in samples)
    f1, total = 2 * right / np.maximum(true + chosen, 1), float(len(gold))
    macro = float(f1[true + chosen > 0].mean())
    variances = (total**2 - true @ true) * (total**2 - chosen @ chosen)
    return {
        "accuracy": float(right.sum() / total),
        "f1": float(f1[1]) if classes == 2 else macro,
        "macro_f1": macro,
        "matthews": ratio(right.sum() * total - true @ chosen, float(variances**0.5)),
    }


SPEC = Classification
