"""A task's loss, in training and on the dev set."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bert_jax.arrays.batch import Tokens, segment_slots
from bert_jax.config import Config
from bert_jax.data.labelled.examples import UNLABELLED, Chunks, Outputs, by_example
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.weights import Params
from bert_jax.sizing.workload import multiplications
from bert_jax.tasks.parts.data import Split
from bert_jax.tasks.parts.dataset import Dataset
from bert_jax.tasks.parts.epochs import LabelledBatch
from bert_jax.training.loss import Loss, Sums

TEMPERATURE = 2.0  # It softens a teacher's probabilities, as in Hinton et al. (2015).


class TaskLoss(Loss):
    def __init__(self, dataset: Dataset, config: Config, compute: ComputeConfig, epochs: Any) -> None:
        """`epochs` makes the training batches."""
        self.dataset, self.config, self.compute, self.epochs = dataset, config, compute, epochs
        self.model_def = ModelDef(dataset.model.network.module(config.model, compute))

    def new_weights(self) -> Params:
        """Weights of a new head that start from the training data, and not at random."""
        return {}

    def neutral_weights(self) -> Params:
        """Those of an added layer with which the model's outputs are still the starting model's."""
        return {}

    def fitted_weights(self, encode: Callable[[Chunks], Outputs]) -> Params:
        """Those of that layer, fitted to plain text. `encode` runs the starting model."""
        return {}

    def soft_terms(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        """How far each slot's outputs are from a teacher's. A task with a `transfer` part has this."""
        raise NotImplementedError

    @abstractmethod
    def dev_loss(
        self, dev: Split, outputs: Outputs, params: Params, after_batch: Callable[[], None]
    ) -> float:
        """`outputs` are those of the model's engine, for each chunk of `dev`."""


class WrappedLoss(TaskLoss):
    """Trains on other batches than a task's own loss does, and leaves the rest to that loss."""

    def __init__(self, loss: TaskLoss) -> None:
        super().__init__(loss.dataset, loss.config, loss.compute, loss.epochs)
        self._loss = loss

    def new_weights(self) -> Params:
        return self._loss.new_weights()

    def dev_loss(
        self, dev: Split, outputs: Outputs, params: Params, after_batch: Callable[[], None]
    ) -> float:
        return self._loss.dev_loss(dev, outputs, params, after_batch)

    def flops_per_row(self, seq_len: int) -> float:
        return self._loss.flops_per_row(seq_len)


class SlotLoss(TaskLoss):
    """A loss with one term for each labelled segment or token of a row."""

    @abstractmethod
    def terms(self, outputs: jax.Array, labels: jax.Array) -> jax.Array:
        """The loss of each slot, for any leading axes."""

    def weighted_terms(self, outputs: jax.Array, batch: LabelledBatch) -> jax.Array:
        """The terms of a training batch, with any class weights."""
        terms, weights = self.terms(outputs, batch.labels), self.dataset.class_weights
        return terms if weights is None else terms * jnp.asarray(weights)[batch.labels]

    def batch_shapes(self, rows: int, seq_len: int) -> LabelledBatch:
        return LabelledBatch(*shapes_of(rows, seq_len, self.dataset.data.label_format.zeros(rows, seq_len)))

    def counts(self, batch: LabelledBatch) -> Sums:
        return {self.dataset.model.head.task: batch.weights.sum()}

    def losses(self, params: Params, batch: LabelledBatch, rng: DropoutKeys) -> Sums:
        return self.sums(self.model_def.bind(params)(batch.tokens, rng), batch)

    def sums(self, outputs: jax.Array, batch: LabelledBatch) -> Sums:
        return {self.dataset.model.head.task: (self.weighted_terms(outputs, batch) * batch.weights).sum()}

    def dev_loss(
        self, dev: Split, outputs: Outputs, params: Params, after_batch: Callable[[], None]
    ) -> float:
        """The mean of `terms`, without class weights."""
        if len(chunks := self.dataset.data.labelled_chunks(dev)) < len(outputs):
            of_chunks = outputs
            outputs = [np.mean(x, 0) for x in by_example(lambda _: of_chunks, dev.chunks)]
        return float(np.mean(self._compiled_terms(*self.dev_slots(chunks, outputs))))

    def dev_slots(self, chunks: Chunks, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """The outputs and labels of all the labelled slots, along one axis."""
        form = self.dataset.data.label_format
        if not form.per_token:
            return np.stack(outputs), np.array([chunk.label for chunk in chunks], form.dtype)
        labels = np.concatenate([chunk.label for chunk in chunks])
        return np.concatenate(outputs)[labels != UNLABELLED], labels[labels != UNLABELLED]

    @cached_property
    def _compiled_terms(self) -> Callable[[np.ndarray, np.ndarray], jax.Array]:
        return jax.jit(self.terms)

    def flops_per_row(self, seq_len: int) -> float:
        model, head = self.config.model, self.model_def.bind(dict(self.model_def.weights)).head
        frozen = sum(name.startswith("encoder.layers.") for name in self.frozen) / model.distinct_layers
        share = segment_slots(seq_len) / seq_len if head.pooling == "cls" else 1
        return (6 - 4 * frozen) * seq_len * multiplications(model, seq_len, share)


class CrossEntropy(SlotLoss):
    def terms(self, outputs: jax.Array, labels: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, labels)

    def soft_terms(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        ours, theirs = (jax.nn.log_softmax(x / TEMPERATURE) for x in (outputs, targets))
        return TEMPERATURE**2 * (jnp.exp(theirs) * (theirs - ours)).sum(-1)


class SquaredError(SlotLoss):
    def terms(self, outputs: jax.Array, labels: jax.Array) -> jax.Array:
        return jnp.square((outputs[..., 0] - labels) / self.dataset.model.head.spread)

    def soft_terms(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return self.terms(outputs, targets[..., 0])


class RelevanceLoss(SlotLoss):
    def terms(self, outputs: jax.Array, labels: jax.Array) -> jax.Array:
        return optax.sigmoid_binary_cross_entropy(outputs[..., 0], labels)

    def soft_terms(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        """The limit of a high temperature, since a ranking also turns on logits that a sigmoid flattens."""
        return jnp.square(outputs - targets)[..., 0] / 8


def shapes_of(rows: int, seq_len: int, arrays: Iterable[np.ndarray]) -> list[Any]:
    """The shapes of a batch that has tokens, followed by these arrays."""
    tokens = Tokens(*[jax.ShapeDtypeStruct((rows, seq_len), "int32")] * 4)
    return [tokens, *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays)]
