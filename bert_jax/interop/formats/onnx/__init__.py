"""An ONNX file, which is run in onnxruntime beside the JAX model before it is written."""

import dataclasses
import hashlib
import logging
from functools import partial
from typing import Any

from pydantic import BaseModel

from bert_jax.config import Head, ModelConfig
from bert_jax.config.embedder import EmbedderConfig, RerankerConfig
from bert_jax.data.labelled.examples import Chunks
from bert_jax.errors import InputError
from bert_jax.interop.client_examples import for_onnx
from bert_jax.interop.common_files import FORMAT_VERSION, write_common_files
from bert_jax.interop.formats.onnx.layout import client_config, write_graph
from bert_jax.interop.kinds import export_kind
from bert_jax.interop.sentence_modules import set_length
from bert_jax.interop.usage import Usage
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import Path, check_format, read_json, write_json
from bert_jax.storage.locate import METADATA_FILE, ONNX_FILES, TOP_ONNX_FILE
from bert_jax.tasks.kinds import require_encoder
from bert_jax.tokenization import Tokenizer, load_tokenizer

log = logging.getLogger(__name__)

FILES = TOP_ONNX_FILE, "config.json"
CHECKED = "in float32, onnxruntime gives our outputs"

_MOST_BYTES = 2**31 - 2**24  # Protocol Buffers' limit, less room for the graph.
_INT8_NOTE = " Its weights and products are in int8. Any scores from its training are from before that."


def write(model: Pretrained, folder: Path, inputs: Chunks = (), *, int8: bool = False) -> None:
    require_encoder(model, "export --format onnx")
    if unusual := model.config.beyond_onnx:
        raise InputError(
            f"An ONNX export cannot compute the model.{unusual[0]} of {model.name}. Use --format hf."
        )
    if 4 * model.parameters > _MOST_BYTES:
        raise InputError(f"{model.name} is over the 2 GB that an ONNX file holds. Use --format hf.")
    from bert_jax.interop.formats.onnx.graph import onnx_model
    from bert_jax.interop.formats.onnx.int8 import quantized
    from bert_jax.interop.formats.onnx.nodes import Nodes
    from bert_jax.interop.formats.onnx.parity import check_parity

    content = onnx_model(model, Nodes()).SerializeToString()
    check_parity(model, content)
    measured = {}
    if int8:
        content, measured["drift"] = quantized(model, inputs)
    embedder = model.vector_settings
    if embedder.lowercase:
        model = dataclasses.replace(model, tokenizer=_lowercasing(model.tokenizer))
    kind = export_kind(model)
    examples = for_onnx(model, kind.served)
    usage = Usage("onnx", "Run it with onnxruntime." + _INT8_NOTE * int8, examples)
    reranker = kind.reranker_settings
    described = {"model": model.config, "reranker": reranker, "sha256": _checksum(content)}
    write_common_files(model, folder, "ONNX", usage, described | measured)
    set_length(folder, embedder.seq_len)
    write_json(folder / "config.json", client_config(model))
    kind.write_declarations(folder)
    write_graph(content, folder)


QUANTIZED = {"int8": partial(write, int8=True)}


class _Declared(BaseModel):
    """The fields of `Pretrained` that the metadata holds under the same names."""

    history: dict[str, Any]
    head: Head | None
    embedder: EmbedderConfig | None
    reranker: RerankerConfig | None


def read(folder: Path, name: str) -> Pretrained:
    stored = read_json(folder / METADATA_FILE) if (folder / METADATA_FILE).exists() else {}
    if "model" not in stored:
        raise InputError(
            f"{name} is an ONNX export that does not describe its model, so it is only for onnxruntime. "
            "Give the model that it came from, or export that again."
        )
    check_format(folder, stored.get("format_version"), FORMAT_VERSION)
    for file in (file for file in ONNX_FILES if (folder / file).exists()):  # Clients may open either.
        if _checksum(content := (folder / file).read_bytes()) != stored["sha256"]:
            raise InputError(f"{file} of {name} has changed since it was exported. Export it again.")
    config, declared = ModelConfig.model_validate(stored["model"]), _Declared.model_validate(stored)
    heads = ("mlm",) * ("mlm" in stored.get("heads", ()))  # No other pretraining head can be scored in it.
    return Pretrained(name, config, {}, load_tokenizer(folder), heads, onnx=content, **dict(declared))


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _lowercasing(tokenizer: Tokenizer) -> Tokenizer:
    spec = tokenizer.spec()
    steps = [{"type": "Lowercase"}, *filter(None, [spec["normalizer"]])]
    return tokenizer.with_spec(spec | {"normalizer": {"type": "Sequence", "normalizers": steps}})
