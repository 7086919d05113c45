"""Writes a folder that transformers or onnxruntime loads, and proves it before it can be loaded."""

import dataclasses
import logging

import numpy as np
import safetensors.numpy

from bert_jax.errors import BertJaxError, InputError
from bert_jax.files import Path, PathLike, as_path, write_bytes, write_json, write_text
from bert_jax.interop.families import Family, exact_family
from bert_jax.interop.hf_config import TASK_CLASSES, to_hf_config, to_hf_head, unused_positions
from bert_jax.interop.hf_weights import to_hf
from bert_jax.interop.loading import (
    FACTS_FILE,
    FORMAT_VERSION,
    ONNX_FILE,
    all_weights,
    load_model,
    read_hf_folder,
)
from bert_jax.interop.model_card import model_card, public_history
from bert_jax.interop.onnx_export import checked_onnx
from bert_jax.model.blueprint import POSITIONS
from bert_jax.model.positions import sinusoids
from bert_jax.pretrained import Pretrained

log = logging.getLogger(__name__)


def export(
    model: Pretrained | PathLike,
    out: PathLike,
    *,
    format: str = "hf",
    step: int | None = None,
    generator: bool = False,
) -> Path:
    """Writes the model, as "hf" or "onnx", with its tokenizer into `out`: new, or an earlier export.

    Of an ELECTRA run it writes the discriminator, or if asked the `generator`.
    """
    folder = as_path(out)
    if format not in ("hf", "onnx"):
        raise InputError(f"The format is {format!r}, but it should be hf or onnx.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())) and not _is_export(folder):
        raise InputError(f"{folder} holds other files, which an export could overwrite. Choose a new --out.")
    if (folder / ("model.safetensors" if format == "onnx" else ONNX_FILE)).exists():
        raise InputError(f"{folder} holds an export in the other format. Choose a new --out.")
    if not isinstance(model, Pretrained) and as_path(model) == folder:
        raise InputError(f"{folder} is the model itself. Choose a new --out.")
    model = load_model(model, step=step)
    if (chosen := model.generator if generator else model) is None:
        raise InputError(
            f"{model.name} is not an ELECTRA run, so it has no generator. Leave --generator out."
        )
    (_write_onnx if format == "onnx" else _write_hf)(_in_the_labels_units(chosen), folder)
    return folder


def _write_hf(model: Pretrained, folder: Path) -> None:
    family = exact_family(model.config, model.pairs)
    model = _as_transformers_has_it(model, family)
    architecture = _architecture(model, family)
    # Nothing loads a folder without config.json, so that goes first and comes back last.
    (folder / "config.json").unlink(missing_ok=True)
    _write_companions(model, folder, architecture)
    stored, params = to_hf_config(model.config, family, architecture, model.tokenizer), dict(model.params)
    if skipped := unused_positions(stored, family):
        params[POSITIONS] = np.pad(params[POSITIONS], ((skipped, 0), (0, 0)))
    tensors = to_hf(params, all_weights(model.config, family, model.head, skipped), family.names(model.head))
    write_bytes(folder / "model.safetensors", safetensors.numpy.save(tensors, {"format": "pt"}))
    write_json(folder / "config.json", stored | (to_hf_head(model.head, family) if model.head else {}))
    _verify(model, folder)


def _write_onnx(model: Pretrained, folder: Path) -> None:
    content = checked_onnx(model)
    (folder / ONNX_FILE).unlink(missing_ok=True)
    _write_companions(model, folder, None)
    write_bytes(folder / ONNX_FILE, content)


def _write_companions(model: Pretrained, folder: Path, architecture: str | None) -> None:
    history = public_history(model.history)
    facts = {
        "format_version": FORMAT_VERSION,
        "tokenizer_fingerprint": model.tokenizer.fingerprint,
        "pairs": model.pairs,
        "head": model.head and model.head.model_dump(mode="json"),
        "history": history,
    }
    write_json(folder / FACTS_FILE, facts)
    config = model.config
    model.tokenizer.save(folder, max_length=config.max_positions, type_ids=config.type_vocab_size > 1)
    write_text(folder / "README.md", model_card(model, architecture, history))


def _is_export(folder: Path) -> bool:
    return folder.is_dir() and (folder / FACTS_FILE).exists() and not (folder / "_METADATA").exists()


def _in_the_labels_units(model: Pretrained) -> Pretrained:
    """Other libraries know nothing of a regression's mean and spread, so its output layer takes them in."""
    head, params = model.head, model.params
    if head is None:
        return model
    output = {
        "head.output.kernel": params["head.output.kernel"] * head.spread,
        "head.output.bias": params["head.output.bias"] * head.spread + head.mean,
    }
    plain = head.model_copy(update={"mean": 0.0, "spread": 1.0})
    return dataclasses.replace(model, params=params | output, head=plain)


def _as_transformers_has_it(model: Pretrained, family: Family) -> Pretrained:
    config, params = model.config, model.params
    if config.positions == "sinusoidal":
        config, params = (
            config.model_copy(update={"positions": "learned"}),
            params | {POSITIONS: sinusoids(config)},
        )
    if "rtd.output.bias" in params and "rtd.output" not in family.pretraining:
        log.warning(
            "%s in transformers has no discriminator head, so only the encoder is exported.",
            family.model_type,
        )
        params = {name: x for name, x in params.items() if not name.startswith("rtd.")}
    return dataclasses.replace(model, config=config, params=params)


def _architecture(model: Pretrained, family: Family) -> str:
    if model.head:
        return family.class_prefix + TASK_CLASSES[model.head.task]
    if "mlm.bias" not in model.params:
        return family.class_prefix + ("ForPreTraining" if "rtd.output.bias" in model.params else "Model")
    return family.class_prefix + ("ForMaskedLM" if model.pairs == "none" else "ForPreTraining")


def _verify(model: Pretrained, folder: Path) -> None:
    written = read_hf_folder(folder, str(folder))
    wrong = [name for name, x in model.params.items() if not np.array_equal(x, written.params.get(name, ()))]
    if written.tokenizer.fingerprint != model.tokenizer.fingerprint:
        wrong.append("the tokenizer")
    if written.head != model.head:
        wrong.append("the head")
    if wrong:
        (folder / "config.json").unlink()
        raise BertJaxError(f"{wrong[0]} reads back differently from {folder}, so the export was withdrawn.")
