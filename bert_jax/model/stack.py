"""Applies the layers in order: unrolled or scanned, keeping activations or computing them again."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from bert_jax.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.model.dropout import Noise
from bert_jax.model.execution import Execution


def run_layers(
    layers: Sequence[Any],
    x: jax.Array,
    tokens: Tokens,
    noise: Noise,
    config: ModelConfig,
    execution: Execution,
) -> jax.Array:
    def call(layer: Any, x: jax.Array, index: int | jax.Array) -> jax.Array:
        return layer(x, tokens, noise.at(index))

    apply = jax.checkpoint(call) if execution.remat else call

    # A scan needs equal bodies: whole periods of local and global layers, past pre-norm's odd first one.
    period = (config.local_window and config.global_every) or 1
    repeats = (len(layers) - (config.norm == "pre")) // period if execution.scan_layers else 0
    unrolled = len(layers) - repeats * period
    for index in range(unrolled):
        x = apply(layers[index], x, index)
    if not repeats:
        return x

    def run_period(x: jax.Array, inputs: tuple[Any, jax.Array]) -> tuple[jax.Array, None]:
        group, first = inputs
        for offset, layer in enumerate(group):
            x = apply(layer, x, first + offset)
        return x, None

    # Stacked here, and not in the state, so that checkpoints do not depend on this setting.
    starts = range(unrolled, len(layers), period)
    stacked = jax.tree.map(lambda *same: jnp.stack(same), *(layers[i : i + period] for i in starts))
    return jax.lax.scan(run_period, x, (stacked, jnp.array(starts)))[0]
