"""Writes a folder that transformers loads, and proves it by reading it back."""

import numpy as np
import safetensors.numpy

from bert_jax.errors import BertJaxError, InputError
from bert_jax.files import Path, PathLike, as_path, write_bytes, write_json, write_text
from bert_jax.interop.hf_config import model_type, to_hf_config
from bert_jax.interop.hf_weights import to_hf
from bert_jax.interop.loading import FACTS_FILE, FORMAT_VERSION, all_weights, load_model, read_hf_folder
from bert_jax.interop.model_card import model_card, public_history
from bert_jax.pretrained import Pretrained


def export(model: Pretrained | PathLike, out: PathLike, *, step: int | None = None) -> Path:
    """Writes safetensors, config, tokenizer and a model card into `out`: new, or an earlier export."""
    folder = as_path(out)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())) and not _is_export(folder):
        raise InputError(f"{folder} holds other files, which an export could overwrite. Choose a new --out.")
    if not isinstance(model, Pretrained) and as_path(model) == folder:
        raise InputError(f"{folder} is the model itself. Choose a new --out.")
    model = load_model(model, step=step)
    kind = model_type(model.config, model.pairs)
    architecture = _architecture(model, kind)
    history = public_history(model.history)
    facts = {"tokenizer_fingerprint": model.tokenizer.fingerprint, "pairs": model.pairs, "history": history}

    # Nothing loads a folder without config.json, so that goes first and comes back last.
    (folder / "config.json").unlink(missing_ok=True)
    write_json(folder / FACTS_FILE, {"format_version": FORMAT_VERSION} | facts)
    tensors = to_hf(model.params, all_weights(model.config, kind), kind)
    write_bytes(folder / "model.safetensors", safetensors.numpy.save(tensors, {"format": "pt"}))
    model.tokenizer.save(folder, max_length=model.config.max_positions, type_ids=kind == "bert")
    write_text(folder / "README.md", model_card(model, architecture, history))
    write_json(folder / "config.json", to_hf_config(model.config, kind, architecture, model.tokenizer))
    _verify(model, folder)
    return folder


def _is_export(folder: Path) -> bool:
    return folder.is_dir() and (folder / FACTS_FILE).exists() and not (folder / "_METADATA").exists()


def _architecture(model: Pretrained, kind: str) -> str:
    family = {"bert": "Bert", "modernbert": "ModernBert"}[kind]
    if "mlm.bias" not in model.params:
        return f"{family}Model"
    return f"{family}ForMaskedLM" if model.pairs == "none" else f"{family}ForPreTraining"


def _verify(model: Pretrained, folder: Path) -> None:
    written = read_hf_folder(folder, str(folder))
    wrong = [name for name, x in model.params.items() if not np.array_equal(x, written.params.get(name, ()))]
    if written.tokenizer.fingerprint != model.tokenizer.fingerprint:
        wrong.append("the tokenizer")
    if wrong:
        (folder / "config.json").unlink()
        raise BertJaxError(f"{wrong[0]} reads back differently from {folder}, so the export was withdrawn.")
