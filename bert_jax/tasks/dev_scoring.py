"""Scores weights that are being trained on a dataset's dev set."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bert_jax.data.labelled.examples import Prediction, by_example
from bert_jax.distributed import hosts
from bert_jax.evaluation.breakdown import breakdown
from bert_jax.model.definition import Params
from bert_jax.tasks.parts.data import Split
from bert_jax.tasks.parts.loss import TaskLoss
from bert_jax.tasks.parts.model import TaskModel
from bert_jax.tasks.task import model_of

_OUTPUTS_AT_ONCE = 2**24  # With very many classes, the dev set is scored in parts.


class DevResult(NamedTuple):
    scores: dict[str, float]  # If the model's outputs are not finite, only a `loss` of NaN.
    tuned: dict[str, Any]  # The fields of the head that were fitted to get these scores.
    predictions: list[Prediction]  # Made with the head as it was before that fitting.


class DevScorer:
    def __init__(self, loss: TaskLoss) -> None:
        self._loss, self._dataset = loss, loss.dataset
        self._engine = loss.dataset.model.engine(loss.config.model, loss.compute, loss.dataset.data.tokenizer)

    def __call__(self, params: Params, after_batch: Callable[[], None]) -> DevResult:
        predictions, loss = self._predict(self._dataset.model, params, after_batch)
        if not predictions:
            return DevResult({"loss": np.nan}, {}, [])
        scores, tuned = self._dataset.dev_scores(predictions)
        return DevResult({"loss": loss} | scores, tuned, predictions)

    def breakdown(self, result: DevResult, params: Params, after_batch: Callable[[], None]) -> dict[str, Any]:
        """The breakdown for the model as `load_model` will give it, with the fitted thresholds."""
        dataset, predictions = self._dataset, result.predictions
        scores = {f"eval_{name}": score for name, score in result.scores.items()}
        head = dataset.model.head.tuned(scores, result.tuned)
        if hosts.on_leader(lambda: head != dataset.model.head):
            predictions = self._predict(model_of(head), params, after_batch)[0]
        return breakdown(dataset.evaluator_for(head, dataset.dev.examples), head.labels, predictions)

    def _predict(
        self, model: TaskModel, params: Params, after_batch: Callable[[], None]
    ) -> tuple[list[Prediction], float]:
        """The predictions and the loss. There are no predictions if an output or the loss is not finite."""
        dev, size = self._dataset.dev, max(_OUTPUTS_AT_ONCE // max(model.outputs, 1), 1)
        predictions, loss = list[Prediction](), 0.0
        for start in range(0, len(dev.examples), size):
            part = Split(dev.examples[start : start + size], dev.chunks[start : start + size])
            outputs = by_example(lambda chunks: self._engine(params, chunks, after_batch), part.chunks)
            flat = [x for of_example in outputs for x in of_example]
            if not all(np.isfinite(x).all() for x in flat):
                return [], np.nan
            predictions += map(model.predict_for_scoring, part.examples, part.chunks, outputs)
            share = len(part.examples) / len(dev.examples)
            loss += share * self._loss.dev_loss(part, flat, params, after_batch)
        return predictions if np.isfinite(loss) else [], loss
