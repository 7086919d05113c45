"""What the training step and the loop need of a pretraining objective or a fine-tuning task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import jax

from bert_jax.arrays.batch import Seq2SeqBatch, Tokens
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.dropout import NO_DROPOUT, DropoutKeys
from bert_jax.model.weights import Params

Sums = dict[str, jax.Array]
Scores = dict[str, tuple[jax.Array, jax.Array]]


class Loss(ABC):
    """Each loss term is a sum over rows and a count, divided only once the whole batch is in."""

    model_def: ModelDef[Any]
    compute: ComputeConfig
    loss_weights: Mapping[str, float] = {}  # A term that is not listed has weight 1.
    frozen: tuple[str, ...] = ()  # Weights with these prefixes are never updated.

    @abstractmethod
    def batch_shapes(self, rows: int, seq_len: int) -> Any:
        """A batch with a `jax.ShapeDtypeStruct` for each array."""

    @abstractmethod
    def counts(self, batch: Any) -> Sums:
        """For each loss term, the number that its sum is divided by."""

    @abstractmethod
    def losses(self, params: Params, batch: Any, rng: DropoutKeys) -> Sums:
        """The sum of each loss term."""

    @abstractmethod
    def flops_per_row(self, seq_len: int) -> float:
        """The matmul work of the forward and backward passes."""

    def scores(self, params: Params, batch: Any) -> Scores:
        """Each held-out score as (sum, count)."""
        counts, losses = self.counts(batch), self.losses(params, batch, NO_DROPOUT)
        return {f"{name}_loss": (total, counts[name]) for name, total in losses.items()}

    def derived_scores(self, scores: Mapping[str, float]) -> dict[str, float]:
        """Those that follow from the means of `scores`, such as a baseline or a perplexity."""
        return {}

    def trainable(self, weights: Params) -> Params:
        return {name: weight for name, weight in weights.items() if not name.startswith(self.frozen)}

    def describe_scores(self, scores: Mapping[str, float]) -> str:
        """Held-out scores as one line of the log."""
        return ", ".join(f"{name} {x:.4g}" for name, x in scores.items() if not name.startswith("baseline_"))


class WholeBatchLoss(Loss):
    """A loss that compares rows with each other, as in-batch negatives do."""

    @abstractmethod
    def encode(self, params: Params, batch: Any, rng: DropoutKeys) -> Any:
        """Float arrays with a leading axis of rows. The step calls this on parts of the batch."""

    @abstractmethod
    def batch_losses(self, encoded: Any, batch: Any) -> Sums:
        """The sum of each loss term, given the rows of all devices and microbatches in their order."""

    def losses(self, params: Params, batch: Any, rng: DropoutKeys) -> Sums:
        return self.batch_losses(self.encode(params, batch, rng), batch)


def seq2seq_shapes(rows: int, source_length: int, target_length: int) -> Seq2SeqBatch:
    source, target = (jax.ShapeDtypeStruct((rows, n), "int32") for n in (source_length, target_length))
    weights = jax.ShapeDtypeStruct(target.shape, "float32")
    return Seq2SeqBatch(Tokens(*[source] * 4), Tokens(*[target] * 4), target, weights)
