"""A last layer that gives every token the mean of all, so that a head on [CLS] reads the mean vector.

The classifiers of transformers read only [CLS], and an embedder's quality is in the mean of its tokens. With
this layer, a classifier on that mean is an ordinary model in every library that loads one.
"""

import numpy as np

from bert_jax.config import ModelConfig
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.encoder import EncoderAlone
from bert_jax.model.weights import Params

_GAIN = 100.0  # The mean drowns out the residual connection, and still fits in float16.


def can_pool(config: ModelConfig) -> bool:
    """Attention has to be uniform where queries are zero, and the layer has to end with a norm."""
    is_uniform = (config.is_disentangled or not config.has_position_bias) and not config.local_window
    is_plain = not (config.shared_layers or config.block_size or config.key_value_heads)
    return is_uniform and is_plain and config.norm == "post" and config.attention_width == config.hidden_size


def last_layer(config: ModelConfig) -> str:
    """The prefix of its weights' names."""
    return f"encoder.layers.{config.num_layers - 1}."


def pooling_weights(config: ModelConfig) -> Params:
    """For the last layer of `config`. Its values pass unchanged, and its feed-forward adds nothing."""
    at, identity = last_layer(config), np.eye(config.hidden_size, dtype=np.float32)
    shapes = ModelDef(EncoderAlone(config, ComputeConfig())).weights
    weights = {
        name: np.full(x.shape, x.mean, np.float32) for name, x in shapes.items() if name.startswith(at)
    }
    weights[f"{at}attention.qkv.kernel"][:, 2] = identity
    return weights | {f"{at}attention.output.kernel": _GAIN * identity}
