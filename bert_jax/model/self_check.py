"""Checks the fused attention kernel against plain attention on the device that is about to train."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bert_jax.config import ModelConfig
from bert_jax.errors import InputError
from bert_jax.model.attention import attend
from bert_jax.model.dropout import Noise
from bert_jax.model.execution import Execution
from bert_jax.model.kernels.fused import fused_attend

_TOLERANCE = 0.03  # Of the relative error; rounding to bfloat16 accounts for a fifth of this.
_LONGEST_WITH_ALL_HEADS = 1024  # Plain attention needs memory for every score.


def check_kernel(config: ModelConfig, seq_len: int, execution: Execution) -> None:
    if not execution.fuses_attention(config, seq_len):
        return
    for reach in {None, config.local_window and config.local_window // 2}:
        error = _relative_error(config, seq_len, reach, dataclasses.replace(execution, mesh=None))
        if not error < _TOLERANCE:
            raise InputError(
                f"On this device the fused attention kernel is {error:.1%} off plain attention, so training "
                "would go wrong. Set speed.attention=plain, and please report the device and JAX's version."
            )


def _relative_error(config: ModelConfig, seq_len: int, reach: int | None, execution: Execution) -> float:
    """The worst among the output and the three gradients."""
    heads = config.num_heads if seq_len <= _LONGEST_WITH_ALL_HEADS else min(config.num_heads, 2)
    draws = np.random.default_rng(0).normal(size=(4, 1, seq_len, heads, config.head_size))
    segments = np.digitize(np.arange(seq_len), [0.1 * seq_len, 0.8 * seq_len])[None].astype(np.int32)
    noise = Noise(jnp.ones(1, jnp.uint32))

    def results(attention: Callable[..., jax.Array], execution: Execution) -> Any:
        def run(arrays: jax.Array) -> jax.Array:
            *inputs, pull = arrays.astype(execution.dtype)
            context, backward = jax.vjp(
                lambda *x: attention(*x, segments, reach, config.attention_dropout, noise, execution), *inputs
            )
            return jnp.stack([context, *backward(pull)]).reshape(4, -1).astype(jnp.float32)

        return np.asarray(jax.jit(run)(draws))

    exact = results(attend, Execution())
    errors = np.linalg.norm(results(fused_attend, execution) - exact, axis=1) / np.linalg.norm(exact, axis=1)
    return float(errors.max())
