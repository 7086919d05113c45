"""The loss of texts of several chunks, on the mean of their chunks' logits."""

from typing import Any

import jax
import jax.numpy as jnp

from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.weights import Params
from bert_jax.tasks.parts.epochs import LabelledBatch
from bert_jax.tasks.parts.long_texts import PooledBatch, PooledEpochs
from bert_jax.tasks.parts.loss import SlotLoss, TaskLoss, WrappedLoss
from bert_jax.training.loss import Sums, WholeBatchLoss


class PooledLoss(WrappedLoss, WholeBatchLoss):
    """A task's loss on the pooled logits. The chunks of one text may be in any rows of the batch."""

    _loss: SlotLoss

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


def pooled_if_long(loss: TaskLoss) -> TaskLoss:
    return PooledLoss(loss) if isinstance(loss.epochs, PooledEpochs) and isinstance(loss, SlotLoss) else loss
