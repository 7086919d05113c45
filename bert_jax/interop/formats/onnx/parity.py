"""Checks that onnxruntime gives the outputs of the JAX model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
from flax import nnx

from bert_jax.arrays.batch import Tokens
from bert_jax.distributed.devices import open_local_devices
from bert_jax.errors import BertJaxError
from bert_jax.interop.kinds import export_kind
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.embedder import EmbeddingModel
from bert_jax.model.encoder import EncoderAlone
from bert_jax.model.heads import Discriminator, PretrainingModel
from bert_jax.model.weights import Params
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.task import model_of

_TOLERANCE = 1e-4  # Of the largest output. Rounding alone stays ten times below it.
_PROMPT_LENGTH = 3


def check_parity(model: Pretrained, content: bytes) -> None:
    open_local_devices()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    tokens = _padded_rows(model)
    feed = {"input_ids": tokens.ids, "attention_mask": tokens.segment_ids, "token_type_ids": tokens.type_ids}
    feed["prompt_length"] = np.full(len(tokens.ids), _PROMPT_LENGTH)
    actual = session.run(None, {x.name: feed[x.name].astype(np.int64) for x in session.get_inputs()})
    for output, theirs, ours in zip(session.get_outputs(), actual, _expected(model, tokens), strict=True):
        real = tokens.segment_ids > 0 if "length" in output.shape else slice(None)
        if not (gap := abs(theirs - ours)[real].max()) <= _TOLERANCE * max(abs(ours[real]).max(), 1):
            raise BertJaxError(
                f"In onnxruntime, {output.name} is {gap:.2g} off the model's own, so nothing was exported. "
                "Please report this, with the model's config."
            )


def _padded_rows(model: Pretrained) -> Tokens:
    """Two rows, longer than any local window, of which one is partly padding."""
    config = model.config
    length = min(max(24, config.local_window or 0), config.max_positions)
    positions = np.tile(np.arange(length), (2, 1))
    ids = np.random.default_rng(0).integers(model.tokenizer.vocab_size, size=positions.shape)
    types = (positions > length // 3) & (config.type_vocab_size > 1)
    is_real = positions < [[length], [length // 2]]
    return Tokens(*(x.astype(np.int32) for x in (ids, types, is_real, positions)))


def _expected(model: Pretrained, tokens: Tokens) -> list[np.ndarray]:
    """The JAX model's outputs, in the order of the graph's."""
    config, compute = model.config, ComputeConfig()

    def outputs(params: Params, tokens: Tokens) -> list[jax.Array]:
        def bound(module: nnx.Module) -> Any:
            return ModelDef(module).bind(params)

        if model.head:
            task = model_of(model.head)
            logits = bound(task.network.module(config, compute))(tokens)
            logits = logits if task.per_token else logits[:, 0]
            return list(jnp.unstack(logits, axis=-1)) if len(task.hub.outputs) > 1 else [logits]
        hidden = bound(EncoderAlone(config, compute)).encoder(tokens)

        def vectors() -> jax.Array:
            head = bound(EmbeddingModel(config, model.vector_settings, compute)).embedder
            return head(hidden, tokens, _PROMPT_LENGTH)[:, 0]

        by_name = {"last_hidden_state": lambda: hidden, "sentence_embedding": vectors}
        states = [by_name[name]() for name in export_kind(model).onnx_states]
        if "rtd" in model.heads:
            return [bound(Discriminator(config, compute)).rtd(hidden), *states]
        if "mlm" in model.heads:
            return [bound(PretrainingModel(config, compute, pairs=False)).token_logits(hidden), *states]
        return states

    return list(jax.device_get(jax.jit(outputs)(model.params, tokens)))
