"""Multi-label classification: any number of labels for a text or pair, each with its own sigmoid."""

import logging
from typing import Any

import numpy as np

from bert_jax.arrays.probabilities import sigmoid
from bert_jax.config import Config, Head
from bert_jax.data.labelled.examples import Chunks, Example, Examples, Prediction
from bert_jax.data.labelled.labels import distinct_classes
from bert_jax.errors import InputError
from bert_jax.evaluation.multilabel import MultiLabelEvaluator, doubt_of, multi_hot, thresholds_of
from bert_jax.tasks.finetuning.multilabel.reading import LabelSetReader
from bert_jax.tasks.parts.classes import CLASS_KEYS, ClassesData, ClassesModel
from bert_jax.tasks.parts.epochs import LabelFormat
from bert_jax.tasks.parts.model import HubNames
from bert_jax.tasks.parts.transfer import Transfer
from bert_jax.tasks.task import Task, TaskSettings
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)


class LabelSetData(ClassesData):
    reader = LabelSetReader

    def __init__(self, head: Head, config: Config, tokenizer: Tokenizer) -> None:
        super().__init__(head, config, tokenizer)
        self.label_format = LabelFormat((len(head.labels),), "float32")

    @staticmethod
    def head_fields(examples: Examples, tokenizer: Tokenizer) -> dict[str, Any]:
        if len({example.label for example in examples}) < 2:
            raise InputError("Every training example has the same labels. Check task.label_column.")
        if all(len(example.label) == 1 for example in examples):
            log.warning(
                "Every training example has exactly one label, for which --task classify is better. "
                "If a cell holds several, put commas between them."
            )
        return {"labels": distinct_classes(label for example in examples for label in example.label)}

    @staticmethod
    def is_evident(examples: Examples) -> bool:
        return any(len(example.label) > 1 for example in examples)

    def target(self, example: Example) -> np.ndarray:
        return multi_hot(example, self.label_ids, len(self.head.labels))

    def class_weights(self, chunks: Chunks) -> np.ndarray:
        """[2, labels]. Each label is a separate problem, with two classes: absent and present."""
        present = sum(chunk.label for chunk in chunks)
        counts = np.stack([len(chunks) - present, present])
        return (len(chunks) / np.count_nonzero(counts, axis=0) / np.maximum(counts, 1)).astype(np.float32)


class MultiLabelClassifier(ClassesModel):
    hub = HubNames(problem_type="multi_label_classification")

    def __init__(self, head: Head) -> None:
        super().__init__(head)
        self.thresholds = thresholds_of(head)

    def from_logits(self, logits: np.ndarray) -> Prediction:
        brief = self.in_brief(logits)
        scores = dict(zip(self.head.labels, brief["probabilities"].tolist(), strict=True))
        return {"labels": brief["labels"], "scores": scores}

    def in_brief(self, logits: np.ndarray) -> Prediction:
        probabilities = sigmoid(logits.astype(float))
        chosen = sorted(np.flatnonzero(probabilities > self.thresholds), key=lambda n: -probabilities[n])
        return {"labels": [self.head.labels[n] for n in chosen], "probabilities": probabilities}

    def doubt(self, prediction: Prediction) -> float:
        return doubt_of(np.array(list(prediction["scores"].values())), self.thresholds)

    @classmethod
    def accepts(cls, problem_type: str | None, labels: int) -> bool:
        return problem_type == cls.hub.problem_type

    def card(self) -> dict[str, str | tuple[str, ...]]:
        return super().card() | {"Thresholds, in that order": ", ".join(f"{x:.4g}" for x in self.thresholds)}


TASK = Task(
    settings=TaskSettings(keys=CLASS_KEYS),
    data=LabelSetData,
    model=MultiLabelClassifier,
    loss_name="bert_jax.tasks.finetuning.multilabel.loss:BinaryCrossEntropy",
    evaluator=MultiLabelEvaluator,
    transfer=Transfer,
)
