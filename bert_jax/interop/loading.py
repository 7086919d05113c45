"""Opens any model that users can name: a run, an export or a Hub model."""

import logging
import os

import ml_dtypes
import numpy as np
import safetensors

from bert_jax.config import Head, ModelConfig
from bert_jax.errors import InputError
from bert_jax.files import Path, PathLike, check_format, read_json
from bert_jax.interop.families import Family
from bert_jax.interop.hf_config import from_hf_config, from_hf_head, unused_positions
from bert_jax.interop.hf_weights import Tensors, from_hf
from bert_jax.locate import locate
from bert_jax.model.blueprint import POSITIONS, Blueprint, Weight
from bert_jax.model.execution import Execution
from bert_jax.model.heads import Discriminator, PretrainingModel
from bert_jax.model.task_head import FineTunedModel
from bert_jax.pretrained import Pretrained, read_run
from bert_jax.run_folder import runs_in
from bert_jax.tokenization import load_tokenizer

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
FACTS_FILE = "bert_jax.json"  # Beside an export: what transformers' own files have no place for.
ONNX_FILE = "model.onnx"
_ONLY_IN_OUR_FACTS = ("seq_len", "columns", "max_answer_tokens", "no_answer_threshold")
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16, "I64": "<i8", "I32": "<i4"}


def load_model(model: Pretrained | PathLike, *, step: int | None = None) -> Pretrained:
    """A run folder (its newest whole checkpoint, best epoch, or `step`), an exported folder or a Hub name."""
    if not isinstance(model, Pretrained):
        path = locate(model, weights=True)
        if runs := runs_in(path):
            return read_run(runs[0], step)
    if step is not None:
        raise InputError("Only a run folder has steps to choose from. Leave --step out.")
    return model if isinstance(model, Pretrained) else read_hf_folder(path, os.fspath(model))


def read_hf_folder(folder: Path, name: str) -> Pretrained:
    if folder.is_dir() and (folder / ONNX_FILE).exists() and not (folder / "config.json").exists():
        raise InputError(
            f"{name} is an ONNX export, which is for onnxruntime. Give the model that it came from."
        )
    if not folder.is_dir() or not (folder / "config.json").exists():
        raise InputError(
            f"{name} is not a model: it has neither run.json nor config.json. "
            "Give a run folder, an exported folder or a Hub name."
        )
    stored = read_json(folder / "config.json")
    config, family = from_hf_config(stored, name)
    head = from_hf_head(stored, family, name)
    skipped = unused_positions(stored, family)
    weights = all_weights(config, family, head, skipped)
    params, unused = from_hf(_read_tensors(folder, name), weights, family, head, name)
    if skipped:
        params[POSITIONS] = params[POSITIONS][skipped:]
    if unused:
        log.warning(
            "These weights of %s belong to another task and are not used: %s.", name, ", ".join(unused)
        )
    tokenizer = load_tokenizer(folder)
    if tokenizer.vocab_size > (config.vocab_size or 0):
        raise InputError(
            f"The tokenizer of {name} has {tokenizer.vocab_size:,} entries and its model only "
            f"{config.vocab_size:,}. Check that both come from the same model."
        )
    facts = read_json(folder / FACTS_FILE) if (folder / FACTS_FILE).exists() else {}
    if facts:
        check_format(folder, facts.get("format_version"), FORMAT_VERSION)
        if facts.get("tokenizer_fingerprint") != tokenizer.fingerprint:
            log.warning("The tokenizer in %s has changed since the model was exported.", name)
    pairs = (
        facts.get("pairs", family.pairs) if "nsp.kernel" in params and "pooler.kernel" in params else "none"
    )
    if head and (known := facts.get("head")) and known["task"] == head.task:
        head = Head(**head.model_dump() | {key: known[key] for key in _ONLY_IN_OUR_FACTS})
    return Pretrained(name, config, params, tokenizer, pairs, facts.get("history", {}), head)


def all_weights(config: ModelConfig, family: Family, head: Head | None, skipped: int) -> dict[str, Weight]:
    """The encoder's and those of `head`, or of every pretraining head that this type of model can have."""
    config = config.model_copy(update={"max_positions": skipped + config.max_positions})
    if head:
        return Blueprint(FineTunedModel(config, head, Execution())).weights
    weights = Blueprint(PretrainingModel(config, Execution(), pairs=family.has_pair_head)).weights
    return (
        weights | Blueprint(Discriminator(config, Execution())).weights
        if "rtd.dense" in family.pretraining
        else weights
    )


def _read_tensors(folder: Path, name: str) -> Tensors:
    files = [
        path for path in folder.iterdir() if path.name.startswith("model") and path.suffix == ".safetensors"
    ]
    if not files:
        raise InputError(
            f"{name} has no model.safetensors. If it has only pytorch_model.bin, "
            "load it in transformers and call save_pretrained to convert it."
        )
    tensors = {}
    for path in files:
        try:
            for key, view in safetensors.deserialize(path.read_bytes()):
                tensors[key] = np.frombuffer(view["data"], _DTYPES[view["dtype"]]).reshape(view["shape"])
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is damaged ({error}). Download or export the model again.") from error
        except KeyError as error:
            raise InputError(f"{path} holds {error} weights. Use a copy that is not quantised.") from error
    return tensors
