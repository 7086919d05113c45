"""Scores weights that are being trained on a dataset's dev set."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bert_jax.config import Head
from bert_jax.data.labelled.examples import Prediction, by_example
from bert_jax.distributed import hosts
from bert_jax.evaluation.breakdown import breakdown
from bert_jax.evaluation.interval import interval
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.weights import Params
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
    def __init__(self, loss: TaskLoss, compute: ComputeConfig, logits: np.ndarray | None = None) -> None:
        """With cross-validation, its `logits` for the dev examples take the place of the model's."""
        self._loss, self._dataset, self._logits = loss, loss.dataset, logits
        self.engine = loss.dataset.model.network.engine(
            loss.config.model, compute, loss.dataset.data.tokenizer
        )

    def __call__(self, params: Params, after_batch: Callable[[], None]) -> DevResult:
        predictions, loss = self._predict(self._dataset.model, params, after_batch)
        if not predictions:
            return DevResult({"loss": np.nan}, {}, [])
        scores, tuned = self._dataset.dev_scores(predictions)
        result = DevResult({"loss": loss} | scores, tuned, predictions)
        if self._logits is None:
            return result
        dataset, head = self._dataset, self._dataset.tuned_head(result.scores, tuned)
        low, high = interval(
            partial(dataset.evaluator_for, head),
            dataset.dev.examples,
            self._rescaled(result, head),
            dataset.metric,
        )
        return result._replace(scores=result.scores | {"interval_low": low, "interval_high": high})

    def breakdown(self, result: DevResult, params: Params, after_batch: Callable[[], None]) -> dict[str, Any]:
        """The breakdown for the model as `load_model` will give it, with all that was fitted."""
        dataset, head = self._dataset, self._dataset.tuned_head(result.scores, result.tuned)
        if "logits" not in result.predictions[0] and hosts.on_leader(lambda: head != dataset.model.head):
            predictions = self._predict(model_of(head), params, after_batch)[0]
        else:
            predictions = self._rescaled(result, head)
        return breakdown(dataset.evaluator_for(head, dataset.dev.examples), head.labels, predictions)

    def _rescaled(self, result: DevResult, head: Head) -> list[Prediction]:
        """A classifier's predictions under another calibration, without running it again."""
        if "logits" not in result.predictions[0]:
            return result.predictions
        model, pairs = model_of(head), zip(self._dataset.dev.examples, result.predictions, strict=True)
        return [model.predict_for_scoring(x, [], [y["logits"] * head.spread + head.mean]) for x, y in pairs]

    def _predict(
        self, model: TaskModel, params: Params, after_batch: Callable[[], None]
    ) -> tuple[list[Prediction], float]:
        """The predictions and the loss. There are no predictions if an output or the loss is not finite."""
        dev, size = self._dataset.dev, max(_OUTPUTS_AT_ONCE // max(model.outputs, 1), 1)
        predictions, loss = list[Prediction](), 0.0
        for start in range(0, len(dev.examples), size):
            part = Split(dev.examples[start : start + size], dev.chunks[start : start + size])
            if self._logits is None:
                outputs = by_example(lambda chunks: self.engine(params, chunks, after_batch), part.chunks)
            else:
                outputs = [
                    [x] * len(chunks) for x, chunks in zip(self._logits[start:], part.chunks, strict=False)
                ]
            flat = [x for of_example in outputs for x in of_example]
            if not all(np.isfinite(x).all() for x in flat):
                return [], np.nan
            predictions += map(model.predict_for_scoring, part.examples, part.chunks, outputs)
            share = len(part.examples) / len(dev.examples)
            loss += share * self._loss.dev_loss(part, flat, params, after_batch)
        return predictions if np.isfinite(loss) else [], loss
