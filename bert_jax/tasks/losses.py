"""Loss functions, each a weighted sum."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bert_jax.batch import Targets


def cross_entropy(logits: Float[Array, "batch slots classes"], targets: Targets) -> jax.Array:
    is_label = targets.labels[..., None] == jnp.arange(logits.shape[-1])
    losses = jax.nn.logsumexp(logits, -1) - jnp.where(is_label, logits, 0).sum(-1)
    return (losses * targets.weights).sum()
