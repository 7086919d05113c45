"""Poisson regression: a count for each text.

This is an example of a task in one file. Copied into bert_jax/tasks/finetuning/, it is `--task count`.
For its ONNX exports to predict without JAX, the loss would go in a file of its own.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bert_jax.data.labelled.examples import Chunks, Example, Outputs, Prediction, Predictions
from bert_jax.data.labelled.numbers import NumberReader
from bert_jax.evaluation.evaluator import InWords, LabelEvaluator, Metrics
from bert_jax.tasks.parts.data import TaskData
from bert_jax.tasks.parts.epochs import LabelFormat
from bert_jax.tasks.parts.loss import SlotLoss
from bert_jax.tasks.parts.model import HubNames, TaskModel
from bert_jax.tasks.task import Task


class CountData(TaskData):
    reader = NumberReader
    label_format = LabelFormat(dtype="float32")


class CountModel(TaskModel):
    """Its one output is the logarithm of the expected count."""

    fixed_outputs = 1
    hub = HubNames(label="log_count")

    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        return {"count": round(math.exp(outputs[0][0]))}


class PoissonLoss(SlotLoss):
    def terms(self, outputs: jax.Array, labels: jax.Array) -> jax.Array:
        return jnp.exp(outputs[..., 0]) - labels * outputs[..., 0]


class CountEvaluator(LabelEvaluator):
    """`exact` is the share of counts that are right. The baseline always answers the median."""

    metrics = ("exact",)

    def score(self, predictions: Predictions) -> Metrics:
        pairs = zip(self.examples, predictions, strict=True)
        return {"exact": float(np.mean([example.label == found["count"] for example, found in pairs]))}

    def score_baseline(self) -> Metrics:
        median = np.quantile([example.label for example in self.examples], 0.5, method="lower")
        return self.score([{"count": median}] * len(self.examples))

    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> InWords:
        return parts, f"{label:g} times", f"{prediction['count']} times"


TASK = Task(data=CountData, model=CountModel, loss_name=f"{__name__}:PoissonLoss", evaluator=CountEvaluator)
