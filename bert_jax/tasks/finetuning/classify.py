"""Classification: one label for a text or a pair."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from bert_jax.arrays.probabilities import softmax
from bert_jax.data.labelled.cells import BadRecordError, Record, without_zero_fraction
from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.examples import Example, Examples, Prediction
from bert_jax.data.labelled.labels import NO_LABEL, distinct_classes, ordered, unlabelled_marks
from bert_jax.data.labelled.reading import Reader
from bert_jax.data.readers import Data
from bert_jax.errors import InputError
from bert_jax.evaluation.classification import ClassificationEvaluator, doubt_of_one_class
from bert_jax.tasks.finetuning.multilabel.reading import holds_label_sets, indicator_columns
from bert_jax.tasks.parts.classes import CLASS_KEYS, ClassesData, ClassesModel, one_class
from bert_jax.tasks.parts.model import HubNames
from bert_jax.tasks.parts.transfer import Transfer
from bert_jax.tasks.task import Task, TaskSettings
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

_MOST_FRACTIONAL_CLASSES = 20
_MOST_UNIQUE_CLASSES = 20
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
        named = set(settings.unlabelled or ())
        listed = {label for label in counts if {label, without_zero_fraction(label)} & named}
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


class ClassData(ClassesData):
    reader = ClassReader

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
        are_integers = all(number.lstrip("-").isdigit() for number in numbers)
        are_few_integers = are_integers and len(numbers) <= _MOST_UNIQUE_CLASSES
        return 2 * len(labels) <= len(examples) and not holds_label_sets(labels) and are_few_integers

    def target(self, example: Example) -> int:
        return self.label_ids.of(example.label, example.location)


class Classifier(ClassesModel):
    hub = HubNames(problem_type="single_label_classification")

    def from_logits(self, logits: np.ndarray) -> Prediction:
        return one_class(self.head.labels, logits)

    def in_brief(self, logits: np.ndarray) -> Prediction:
        return {"label": self.head.labels[logits.argmax()], "score": float(softmax(logits).max())}

    def doubt(self, prediction: Prediction) -> float:
        return doubt_of_one_class(prediction)

    @classmethod
    def accepts(cls, problem_type: str | None, labels: int) -> bool:
        return labels > 1 and problem_type in (None, cls.hub.problem_type)


TASK = Task(
    settings=TaskSettings(keys=("task.unlabelled", *CLASS_KEYS)),
    data=ClassData,
    model=Classifier,
    loss_name="bert_jax.tasks.parts.loss:CrossEntropy",
    evaluator=ClassificationEvaluator,
    transfer=Transfer,
)
