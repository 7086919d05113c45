"""Loss functions, each a weighted sum."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bert_jax.batch import Targets
from bert_jax.hashing import fold
from bert_jax.model.execution import Execution

Features = Float[Array, "batch slots embed"]

_FLATTENING = 0.75


class Sample(NamedTuple):
    """Some distinct entries of the vocabulary, and the log of the chance that each had of being drawn."""

    ids: Int[Array, " samples"]
    log_chances: Float[Array, " samples"]


def sample_vocabulary(log_frequencies: Float[Array, " vocab"], count: int, key: jax.Array) -> Sample:
    """Priority sampling, under which a sum over the sample, each term over its chance, is unbiased."""
    weights = _FLATTENING * jax.lax.stop_gradient(log_frequencies)
    uniform = ((fold(key, jnp.arange(len(weights), dtype=jnp.uint32)) >> 8) + 1) / 2**24
    priorities, ids = jax.lax.top_k(weights - jnp.log(uniform), count + 1)
    return Sample(ids[:-1], jnp.minimum(weights[ids[:-1]] - priorities[-1], 0))


def cross_entropy(logits: Float[Array, "batch slots classes"], targets: Targets) -> jax.Array:
    is_label = targets.labels[..., None] == jnp.arange(logits.shape[-1])
    losses = jax.nn.logsumexp(logits, -1) - jnp.where(is_label, logits, 0).sum(-1)
    return (losses * targets.weights).sum()


def vocabulary_cross_entropy(
    features: Features,
    table: Float[Array, "vocab embed"],
    bias: Float[Array, " vocab"],
    targets: Targets,
    execution: Execution,
    sample: Sample | None = None,
) -> jax.Array:
    """`cross_entropy` of `features @ table.T + bias`, in a third of the passes over those logits.

    With a `sample`, its entries stand for all those other than the label.
    """
    table = execution.constrain(table, None, None)
    rows = table[targets.labels].astype(execution.dtype).astype(jnp.float32)  # Rounded as in the matmul.
    label_logits = (features * rows).sum(-1) + bias[targets.labels]
    flat = features.reshape(-1, features.shape[-1])
    if sample is None:
        log_totals = _log_total(execution, flat, table, bias, None).reshape(label_logits.shape)
    else:
        is_label = targets.labels.reshape(-1, 1) == sample.ids
        others = _log_total(
            execution, flat, table[sample.ids], bias[sample.ids] - sample.log_chances, is_label
        )
        log_totals = jnp.logaddexp(others.reshape(label_logits.shape), label_logits)
    return ((log_totals - label_logits) * targets.weights).sum()


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _log_total(
    execution: Execution, features: jax.Array, table: jax.Array, bias: jax.Array, left_out: jax.Array | None
) -> jax.Array:
    return _log_total_forward(execution, features, table, bias, left_out)[0]


def _log_total_forward(
    execution: Execution, features: jax.Array, table: jax.Array, bias: jax.Array, left_out: jax.Array | None
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    products = execution.constrain(execution.einsum("ne,ve->nv", features, table, wide=True), "rows", None)
    ceiling = products.max(-1) + bias.max()
    odds = jnp.exp(products + bias - ceiling[:, None])
    if left_out is not None:
        odds = jnp.where(left_out, 0, odds)
    totals = odds.sum(-1)
    return jnp.log(totals) + ceiling, (features, table, odds.astype(execution.dtype), totals)


def _log_total_backward(
    execution: Execution, saved: tuple[jax.Array, ...], pull: jax.Array
) -> tuple[jax.Array | None, ...]:
    """The softmax is `odds / totals`; the division is done on the small side of each matmul."""
    features, table, odds, totals = saved
    scale = (pull / totals)[:, None]
    d_features = execution.einsum("nv,ve->ne", odds, table, wide=True) * scale
    scaled = jnp.concatenate([features * scale, scale], axis=1)
    # Without the barrier, XLA would rather transpose `odds` than this far smaller result.
    both = jax.lax.optimization_barrier(execution.einsum("en,nv->ev", scaled.T, odds, wide=True))
    return d_features.astype(features.dtype), both[:-1].T, both[-1], None


_log_total.defvjp(_log_total_forward, _log_total_backward)
