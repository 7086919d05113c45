"""The loss of texts of several chunks, on the mean of their chunks' logits."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from bert_jax.data.labelled.examples import Outputs
from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.weights import Params
from bert_jax.tasks.parts.data import Split
from bert_jax.tasks.parts.epochs import LabelledBatch
from bert_jax.tasks.parts.long_texts import PooledBatch, PooledEpochs
from bert_jax.tasks.parts.loss import SlotLoss, TaskLoss
from bert_jax.training.loss import Sums, WholeBatchLoss


class PooledLoss(TaskLoss, WholeBatchLoss):
    """A task's loss on the pooled logits. The chunks of one text may be in any rows of the batch."""

    def __init__(self, loss: SlotLoss) -> None:
        super().__init__(loss.dataset, loss.config, loss.compute, loss.epochs)
        self._loss = loss

    def new_weights(self) -> Params:
        return self._loss.new_weights()

    def batch_shapes(self, rows: int, seq_len: int) -> PooledBatch:
        shapes = self._loss.batch_shapes(rows, seq_len)
        return PooledBatch(*shapes, jax.ShapeDtypeStruct(shapes.weights.shape, "int32"))

    def counts(self, batch: PooledBatch) -> Sums:
        return self._loss.counts(LabelledBatch(*batch[:3]))

    def encode(self, params: Params, batch: PooledBatch, rng: DropoutKeys) -> Any:
        return self.model_def.bind(params)(batch.tokens, rng)

    def batch_losses(self, encoded: jax.Array, batch: PooledBatch) -> Sums:
        firsts, logits = batch.firsts.ravel(), jax.lax.collapse(encoded, 0, 2)
        totals, chunks = (
            jax.ops.segment_sum(x, firsts, len(firsts)) for x in (logits, jnp.ones(len(firsts)))
        )
        pooled = (totals / jnp.maximum(chunks, 1)[:, None]).reshape(encoded.shape)
        return self._loss.sums(pooled, LabelledBatch(*batch[:3]))

    def dev_loss(
        self, dev: Split, outputs: Outputs, params: Params, after_batch: Callable[[], None]
    ) -> float:
        return self._loss.dev_loss(dev, outputs, params, after_batch)

    def flops_per_row(self, seq_len: int) -> float:
        return self._loss.flops_per_row(seq_len)


def pooled_if_long(loss: TaskLoss) -> TaskLoss:
    return PooledLoss(loss) if isinstance(loss.epochs, PooledEpochs) and isinstance(loss, SlotLoss) else loss
