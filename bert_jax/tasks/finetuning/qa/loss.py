"""The loss of an answer's span."""

import jax
import jax.numpy as jnp
import numpy as np

from bert_jax.data.labelled.examples import (
    Chunks,
    Outputs,
)
from bert_jax.model.task_head import segment_masks
from bert_jax.tasks.parts.epochs import LabelledBatch
from bert_jax.tasks.parts.loss import CrossEntropy

_MASKED = -1e30


class SpanLoss(CrossEntropy):
    """The mean of the start's and the end's cross-entropy, each over the tokens of one chunk."""

    def weighted_terms(self, outputs: jax.Array, batch: LabelledBatch) -> jax.Array:
        in_chunk = segment_masks(batch.tokens)[..., None]
        is_label = in_chunk & (batch.tokens.positions[:, None, :, None] == batch.labels[:, :, None, :])
        log_probabilities = jax.nn.log_softmax(jnp.where(in_chunk, outputs[:, None], _MASKED), axis=2)
        return -jnp.where(is_label, log_probabilities, 0).sum(2).mean(-1)

    def dev_slots(self, chunks: Chunks, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """A start and an end are each a choice among the chunk's tokens."""
        logits = np.full((len(chunks), 2, max(map(len, outputs))), _MASKED, np.float32)
        for row, of_chunk in zip(logits, outputs, strict=True):
            row[:, : len(of_chunk)] = of_chunk.T
        return logits, np.array([chunk.label for chunk in chunks], np.int32)
