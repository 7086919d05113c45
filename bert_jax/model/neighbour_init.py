"""Starts each attention head looking at a nearby token, which a model otherwise takes long to find.

With rotary positions, a query and a key that are the same for all tokens give a score that depends on
distance alone. So every embedding gets one shared direction, and the query and key weights read it.
"""

import numpy as np

from bert_jax.config import ModelConfig
from bert_jax.errors import InputError
from bert_jax.model.weights import TOKENS, Params

_SHARED = 0.5  # The length of the shared part of an embedding, relative to the rest of it.
_PEAK_SCORE = 7.0
_SLOWEST_TURN = 0.05  # Radians a token. Slower pairs tell neighbours apart too little, and stay for content.


def look_at_neighbours(params: Params, config: ModelConfig) -> Params:
    """Fresh weights whose heads favour the tokens at +1, -1, +2, -2, ...; or if causal -1, -2, ..."""
    if config.key_value_heads:
        raise InputError("train.neighbour_init does not take model.key_value_heads. Turn one of them off.")
    direction = np.resize([1.0, -1.0], config.hidden_size)  # Its mean is zero, so that norms keep it.
    after_norm = config.hidden_size * _SHARED / np.hypot(1, _SHARED)
    changes = {TOKENS: direction * _SHARED * params[TOKENS].std()}
    for layer in range(config.distinct_layers):
        theta = config.theta(local=config.is_local(layer))
        changes[f"encoder.layers.{layer}.attention.qkv.kernel"] = np.multiply.outer(
            direction / after_norm, _query_key_value(config, theta)
        )
    return params | {name: (params[name] + change).astype(np.float32) for name, change in changes.items()}


def _query_key_value(config: ModelConfig, theta: float) -> np.ndarray:
    """Each query is its key, turned ahead by the head's offset."""
    half, heads = config.head_size // 2, np.arange(config.num_heads)
    turns = theta ** -(np.arange(half) / half)
    used = turns > _SLOWEST_TURN
    lengths = used * np.sqrt(_PEAK_SCORE * config.head_size**0.5 / used.sum())

    def turned(offsets: np.ndarray) -> np.ndarray:
        angles = np.outer(offsets, turns)
        return np.concatenate([lengths * np.cos(angles), lengths * np.sin(angles)], axis=1).ravel()

    offsets = -1 - heads if config.causal else (heads // 2 + 1) * (-1) ** heads
    return np.stack([turned(offsets), turned(0 * heads), np.zeros(config.attention_width)])
