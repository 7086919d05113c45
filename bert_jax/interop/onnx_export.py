"""Makes a model's ONNX file, and proves it by running it in onnxruntime beside the JAX model."""

import importlib.util

import jax
import numpy as np

from bert_jax.batch import Tokens
from bert_jax.devices import open_devices
from bert_jax.errors import BertJaxError, InputError
from bert_jax.model.blueprint import Blueprint, Params
from bert_jax.model.encoder import EncoderAlone
from bert_jax.model.execution import Execution
from bert_jax.model.heads import Discriminator, PretrainingModel
from bert_jax.model.task_head import FineTunedModel
from bert_jax.pretrained import Pretrained

_MOST_BYTES = 2**31 - 2**24  # Protocol Buffers' limit, less room for the graph.
_TOLERANCE = 1e-4  # Of the largest output. Rounding alone stays ten times below it.


def checked_onnx(model: Pretrained) -> bytes:
    if not all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime")):
        raise InputError("ONNX needs two more packages. Install them with: pip install 'bert-jax[onnx]'")
    if 4 * model.parameters > _MOST_BYTES:
        raise InputError(f"{model.name} is over the 2 GB that an ONNX file holds. Use --format hf.")
    import onnxruntime

    from bert_jax.interop.onnx_graph import onnx_model

    content = onnx_model(model).SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    tokens = _padded_rows(model)
    feed = {"input_ids": tokens.ids, "attention_mask": tokens.segment_ids, "token_type_ids": tokens.type_ids}
    actual = session.run(None, {x.name: feed[x.name].astype(np.int64) for x in session.get_inputs()})
    for output, theirs, ours in zip(session.get_outputs(), actual, _expected(model, tokens), strict=True):
        real = tokens.segment_ids > 0 if "length" in output.shape else slice(None)
        if not (gap := abs(theirs - ours)[real].max()) <= _TOLERANCE * max(abs(ours[real]).max(), 1):
            raise BertJaxError(
                f"In onnxruntime, {output.name} is {gap:.2g} off the model's own, so nothing was exported. "
                "Please report this, with the model's config."
            )
    return content


def _padded_rows(model: Pretrained) -> Tokens:
    """Two rows, longer than any local window, of which one is partly padding."""
    config = model.config
    length = min(max(24, config.local_window or 0), config.max_positions)
    positions = np.tile(np.arange(length), (2, 1))
    ids = np.random.default_rng(0).integers(model.tokenizer.vocab_size, size=positions.shape)
    types = (positions > length // 3) & (config.type_vocab_size > 1)
    return Tokens(
        *(x.astype(np.int32) for x in (ids, types, positions < [[length], [length // 2]], positions))
    )


def _expected(model: Pretrained, tokens: Tokens) -> list[np.ndarray]:
    def outputs(params: Params, tokens: Tokens) -> list[jax.Array]:
        if head := model.head:
            logits = Blueprint(FineTunedModel(model.config, head, Execution())).bind(params)(tokens)
            if head.task == "qa":
                return [logits[..., 0], logits[..., 1]]
            return [logits if head.per_token else logits[:, 0]]
        hidden = Blueprint(EncoderAlone(model.config, Execution())).bind(params).encoder(tokens)
        if "rtd.output.bias" in params:
            return [Blueprint(Discriminator(model.config, Execution())).bind(params).rtd(hidden), hidden]
        if "mlm.bias" in params:
            bound = Blueprint(PretrainingModel(model.config, Execution(), pairs=False)).bind(params)
            return [bound.token_logits(hidden, tokens.positions), hidden]
        return [hidden]

    open_devices()
    return list(jax.device_get(jax.jit(outputs)(model.params, tokens)))
