"""Applies the layers in order: unrolled or scanned, with or without rematerialization."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from bert_jax.config import ModelConfig
from bert_jax.model.attention.multi_head import LayerInputs
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.layers import Hidden, Indices


def run_layers(
    layers: Sequence[Any], x: Hidden, inputs: LayerInputs, config: ModelConfig, compute: ComputeConfig
) -> Hidden:
    """Each layer gets different dropout keys, and only the last layer gets `inputs.at`."""

    def call(layer: Any, x: Hidden, index: int | jax.Array, at: Indices | None = None) -> Hidden:
        return layer(x, inputs._replace(rng=inputs.rng.at(index), at=at))

    apply = jax.checkpoint(call) if compute.remat else call
    if inputs.at is not None:
        x = run_layers(layers[:-1], x, inputs._replace(at=None), config, compute)
        return apply(layers[-1], x, len(layers) - 1, inputs.at)

    # A scan needs equal bodies: whole periods of local and global layers, and the same windows in each.
    period = (config.local_window and config.global_every) or 1
    first_differs = config.norm == "pre" or config.convolution_size is not None
    scans = compute.scan_layers and config.layer_windows is None
    repeats = max(len(layers) - first_differs, 0) // period if scans else 0
    unrolled = len(layers) - repeats * period
    for index in range(unrolled):
        x = apply(layers[index], x, index)
    if not repeats:
        return x

    def run_period(x: Hidden, scanned: tuple[Any, jax.Array]) -> tuple[Hidden, None]:
        group, first = scanned
        for offset, layer in enumerate(group):
            x = apply(layer, x, first + offset)
        return x, None

    # Stacked here, and not in the state, so that checkpoints do not depend on this setting.
    starts = range(unrolled, len(layers), period)
    stacked = jax.tree.map(lambda *same: jnp.stack(same), *(layers[i : i + period] for i in starts))
    return jax.lax.scan(run_period, x, (stacked, jnp.array(starts)))[0]
