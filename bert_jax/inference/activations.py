"""Every layer's hidden states and attention weights for one input."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from bert_jax.arrays.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.data.labelled.examples import Chunk
from bert_jax.data.labelled.packing import Row, tokens_of
from bert_jax.distributed.devices import open_local_devices
from bert_jax.errors import InputError
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.encoder import EncoderAlone
from bert_jax.model.weights import Params
from bert_jax.pretrained import Pretrained


@dataclass(frozen=True)
class Activations:
    tokens: list[str]
    hidden_states: np.ndarray  # [layers + 1, tokens, width]; the first is the embeddings.
    attentions: np.ndarray  # [layers, heads, queries, keys]


def trace(model: Pretrained, parts: tuple[str, ...]) -> Activations:
    open_local_devices()
    config, tokenizer = model.config, model.tokenizer
    chunk = Chunk.of(tokenizer, *map(tokenizer.encode_masked, parts))
    if (length := len(chunk.ids)) > config.max_positions:
        raise InputError(
            f"The text has {length:,} tokens and the model takes {config.max_positions:,}. Shorten it."
        )
    if config.block_size and length + -length % 64 > config.longest_dense:
        raise InputError(
            f"In rows over {config.longest_dense:,} tokens, {model.name} has no full matrix of attention. "
            "Shorten the text."
        )
    row = Row(length + -length % 64, [0])  # A few lengths serve every text.
    hidden, weights = _trace(
        config, model.params, tokens_of([row], [chunk], 1, typed=config.type_vocab_size > 1)
    )
    return Activations(
        [tokenizer.token(id_) for id_ in chunk.ids],
        np.asarray(hidden)[:, 0, :length],
        np.asarray(weights)[:, 0, :, :length, :length],
    )


@partial(jax.jit, static_argnums=0)
def _trace(config: ModelConfig, params: Params, tokens: Tokens) -> tuple[jax.Array, jax.Array]:
    encoder = ModelDef(EncoderAlone(config, ComputeConfig())).bind(params).encoder
    hidden, weights = encoder.trace(tokens)
    return jnp.stack(hidden), jnp.stack(weights)
