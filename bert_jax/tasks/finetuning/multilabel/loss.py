"""The loss of several labels: one binary cross-entropy for each."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import logit

from bert_jax.model.weights import Params
from bert_jax.tasks.parts.epochs import LabelledBatch
from bert_jax.tasks.parts.loss import TEMPERATURE, SlotLoss


class BinaryCrossEntropy(SlotLoss):
    def new_weights(self) -> Params:
        """The labels' log odds. From a bias of 0, the pooler saturates to lower all logits, and stalls."""
        if self.dataset.class_weights is not None:  # Class weights make the odds even.
            return {}
        chunks = self.dataset.data.labelled_chunks(self.dataset.train)
        shares = (sum(chunk.label for chunk in chunks) + 0.5) / (len(chunks) + 1)
        return {"head.output.bias": logit(shares).astype(np.float32)}

    def terms(self, outputs: jax.Array, labels: jax.Array) -> jax.Array:
        return optax.sigmoid_binary_cross_entropy(outputs, labels).mean(-1)

    def soft_terms(self, outputs: jax.Array, targets: jax.Array) -> jax.Array:
        return TEMPERATURE**2 * self.terms(outputs / TEMPERATURE, jax.nn.sigmoid(targets / TEMPERATURE))

    def weighted_terms(self, outputs: jax.Array, batch: LabelledBatch) -> jax.Array:
        if (weights := self.dataset.class_weights) is None:
            return self.terms(outputs, batch.labels)
        losses = optax.sigmoid_binary_cross_entropy(outputs, batch.labels)
        return (losses * jnp.where(batch.labels > 0, weights[1], weights[0])).mean(-1)
