"""Regression: a number for a text or a pair."""

from typing import Any

import numpy as np

from bert_jax.config import Head
from bert_jax.data.labelled.examples import Chunks, Example, Examples, Outputs, Prediction
from bert_jax.data.labelled.numbers import NumberReader
from bert_jax.errors import InputError
from bert_jax.evaluation.regression import RegressionEvaluator
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.parts.data import TaskData
from bert_jax.tasks.parts.epochs import LabelFormat
from bert_jax.tasks.parts.model import HubNames, TaskModel
from bert_jax.tasks.parts.transfer import Transfer
from bert_jax.tasks.task import Task
from bert_jax.tokenization import Tokenizer

_FAR_OFF = 1.5  # In standard deviations of the labels. Their mean, as an answer, is off by 1.


class NumberData(TaskData):
    reader = NumberReader
    label_format = LabelFormat(dtype="float32")

    @staticmethod
    def head_fields(examples: Examples, tokenizer: Tokenizer) -> dict[str, Any]:
        values = np.array([example.label for example in examples])
        if not np.ptp(values):
            raise InputError(f"Every training example has the label {values[0]:g}. Check task.label_column.")
        return {"mean": float(values.mean()), "spread": float(values.std())}

    @staticmethod
    def is_evident(examples: Examples) -> bool:
        values = {example.label for example in examples}
        return any(value % 1 for value in values) or 2 * len(values) > len(examples)


class Regressor(TaskModel):
    fixed_outputs = 1
    hub = HubNames(problem_type="regression", label="value")

    def keeps_output_layer(self, start: Pretrained) -> bool:
        return False  # An old output layer works in the standard units of its old labels.

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        return {"value": float(outputs[0][0])}

    @classmethod
    def accepts(cls, problem_type: str | None, labels: int) -> bool:
        return labels == 1 and problem_type != "multi_label_classification"


class NumberTransfer(Transfer):
    @classmethod
    def student_head(cls, head: Head, teacher: Head, widths: tuple[int, int]) -> Head:
        return head  # Its output layer is new, and works in the standard units of its own labels.

    def check_teacher(self, chunks: Chunks, targets: Outputs, teacher: str) -> None:
        pairs = np.array(
            [(x.label, y[0]) for x, y in zip(chunks, targets, strict=True) if x.label is not None]
        )
        if len(pairs) and np.sqrt(np.square(np.diff(pairs)).mean()) > _FAR_OFF * self.data.head.spread:
            ours, theirs = (f"{x.min():.3g} to {x.max():.3g}" for x in pairs.T)
            raise InputError(
                f"The labels of --train go from {ours}, and {teacher} gives the same examples {theirs}. "
                "Give labels in its units, or fine-tune it on them first."
            )


TASK = Task(
    data=NumberData,
    model=Regressor,
    loss_name="bert_jax.tasks.parts.loss:SquaredError",
    evaluator=RegressionEvaluator,
    transfer=NumberTransfer,
)
