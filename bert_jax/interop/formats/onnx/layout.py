"""The files of an ONNX export, where optimum, transformers.js and text-embeddings-inference look for them."""

import os

from bert_jax.config import ModelConfig
from bert_jax.errors import InputError
from bert_jax.interop.families import Family, Settings, exact_family, family_of
from bert_jax.interop.kinds import export_kind
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import Path, write_bytes
from bert_jax.storage.locate import ONNX_FILE, TOP_ONNX_FILE

# optimum-onnx runs on transformers 4, which lacks the first. transformers.js lacks the others.
_UNKNOWN_CLASSES = "EuroBert", "AlbertForTokenClassification", "ModernBertForQuestionAnswering"


def client_config(model: Pretrained) -> Settings:
    """Its config.json. Clients take the labels and sizes from it, and all else is in the graph.

    They refuse a class that they lack, so such a model is given to them as a BERT.
    """
    try:
        stored = _as_family(model, exact_family(model.config, model.pairs))
    except InputError:
        stored = {}
    if not stored or stored["architectures"][0].startswith(_UNKNOWN_CLASSES):
        stored = _as_family(model, family_of(ModelConfig()))
    return stored | {
        # text-embeddings-inference needs these names, which DistilBERT spells otherwise.
        "hidden_size": model.config.hidden_size,
        "num_hidden_layers": model.config.num_layers,
        # This only picks the file's name. Without it, a browser asks for model_quantized.onnx.
        "transformers.js_config": {"dtype": "fp32"},
    }


def _as_family(model: Pretrained, family: Family) -> Settings:
    kind = export_kind(model)
    return family.to_hf(model) | kind.config_fields | {"architectures": [kind.architecture(family)]}


def write_graph(content: bytes, folder: Path) -> None:
    """The file has a second name at the top of the folder, where programs that call onnxruntime open it."""
    write_bytes(folder / ONNX_FILE, content)
    try:
        os.link(folder / ONNX_FILE, folder / TOP_ONNX_FILE)
    except OSError:  # Some file systems have no hard links.
        write_bytes(folder / TOP_ONNX_FILE, content)
