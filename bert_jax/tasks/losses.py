"""Loss functions, each a weighted sum."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bert_jax.batch import Targets
from bert_jax.model.execution import Execution

Features = Float[Array, "batch slots embed"]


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
) -> jax.Array:
    """`cross_entropy` of `features @ table.T + bias`, in a third of the passes over those logits."""
    table = execution.constrain(table, None, None)
    rows = table[targets.labels].astype(execution.dtype).astype(jnp.float32)  # Rounded as in the matmul.
    label_logits = (features * rows).sum(-1) + bias[targets.labels]
    flat = features.reshape(-1, features.shape[-1])
    log_totals = _log_total(execution, flat, table, bias).reshape(label_logits.shape)
    return ((log_totals - label_logits) * targets.weights).sum()


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _log_total(execution: Execution, features: jax.Array, table: jax.Array, bias: jax.Array) -> jax.Array:
    return _log_total_forward(execution, features, table, bias)[0]


def _log_total_forward(
    execution: Execution, features: jax.Array, table: jax.Array, bias: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    products = execution.constrain(execution.einsum("ne,ve->nv", features, table, wide=True), "rows", None)
    ceiling = products.max(-1) + bias.max()
    odds = jnp.exp(products + bias - ceiling[:, None])
    totals = odds.sum(-1)
    return jnp.log(totals) + ceiling, (features, table, odds.astype(execution.dtype), totals)


def _log_total_backward(
    execution: Execution, saved: tuple[jax.Array, ...], pull: jax.Array
) -> tuple[jax.Array, ...]:
    """The softmax is `odds / totals`; the division is done on the small side of each matmul."""
    features, table, odds, totals = saved
    scale = (pull / totals)[:, None]
    d_features = execution.einsum("nv,ve->ne", odds, table, wide=True) * scale
    scaled = jnp.concatenate([features * scale, scale], axis=1)
    # Without the barrier, XLA would rather transpose `odds` than this far smaller result.
    both = jax.lax.optimization_barrier(execution.einsum("en,nv->ev", scaled.T, odds, wide=True))
    return d_features.astype(features.dtype), both[:-1].T, both[-1]


_log_total.defvjp(_log_total_forward, _log_total_backward)
