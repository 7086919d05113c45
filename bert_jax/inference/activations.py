"""`activations`: every layer's hidden states and attention weights for one input."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from bert_jax.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.devices import open_devices
from bert_jax.downstream.examples import Window
from bert_jax.downstream.rows import Row, tokens_of
from bert_jax.errors import InputError
from bert_jax.files import PathLike
from bert_jax.interop.loading import load_model
from bert_jax.model.blueprint import Blueprint, Params
from bert_jax.model.encoder import EncoderAlone
from bert_jax.model.execution import Execution
from bert_jax.pretrained import Pretrained


@dataclass(frozen=True)
class Activations:
    tokens: list[str]
    hidden_states: np.ndarray  # [layers + 1, tokens, width]; the first is the embeddings.
    attentions: np.ndarray  # [layers, heads, queries, keys]


def activations(model: Pretrained | PathLike, text: str, second: str | None = None) -> Activations:
    """Of one text, which may hold [MASK], or of a pair."""
    open_devices()
    model = load_model(model)
    config, tokenizer = model.config, model.tokenizer
    window = Window.of(tokenizer, *(tokenizer.encode_masked(x) for x in (text, second) if x is not None))
    if (length := len(window.ids)) > config.max_positions:
        raise InputError(
            f"The text has {length:,} tokens and the model takes {config.max_positions:,}. Shorten it."
        )
    row = Row(length + -length % 64, [0])  # A few lengths serve every text.
    hidden, weights = _trace(
        config, model.params, tokens_of([row], [window], 1, typed=config.type_vocab_size > 1)
    )
    return Activations(
        [tokenizer.token(id_) for id_ in window.ids],
        np.asarray(hidden)[:, 0, :length],
        np.asarray(weights)[:, 0, :, :length, :length],
    )


@partial(jax.jit, static_argnums=0)
def _trace(config: ModelConfig, params: Params, tokens: Tokens) -> tuple[jax.Array, jax.Array]:
    encoder = Blueprint(EncoderAlone(config, Execution())).bind(params).encoder
    hidden, weights = encoder.trace(tokens)
    return jnp.stack(hidden), jnp.stack(weights)
