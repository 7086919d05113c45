"""The folder that transformers reads and writes: config.json and safetensors weights."""

import dataclasses
import logging
from typing import Any

import numpy as np
import safetensors.numpy

from bert_jax.config import ModelConfig
from bert_jax.errors import BertJaxError, InputError
from bert_jax.interop.common_files import FORMAT_VERSION, write_common_files
from bert_jax.interop.families import Family, config_from_hf, exact_family, family_of
from bert_jax.interop.formats.hf.weights import from_hf, to_hf
from bert_jax.interop.kinds import export_kind
from bert_jax.interop.sentence_modules import encoder_folder, unless_unsupported, without_modules
from bert_jax.interop.weight_files import read_tensors
from bert_jax.model.sinusoids import sinusoids
from bert_jax.model.weights import POSITIONS
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import Path, check_format, read_json, write_bytes, write_json
from bert_jax.storage.locate import METADATA_FILE
from bert_jax.tokenization import load_tokenizer

log = logging.getLogger(__name__)

FILES = CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
CHECKED = "the weights, the config and the tokenizer read back unchanged"
QUANTIZED: dict[str, Any] = {}


def write(model: Pretrained, folder: Path) -> None:
    family = exact_family(model.config, model.pairs)
    whole = _as_transformers_has_it(model, family)
    model, kind = without_modules(whole), export_kind(whole)
    architecture, is_tied = kind.architecture(family), model.config.lm_head != "untied"
    stored = family.to_hf(model) | {"tie_word_embeddings": is_tied, "dtype": "float32"} | kind.config_fields
    unstated = _unstated(model, config_from_hf(stored, model.name))
    tensors = to_hf(model, family.position_offset(stored))

    write_common_files(whole, folder, architecture, kind.usage, {"unstated": unstated} if unstated else {})
    write_bytes(folder / WEIGHTS_FILE, safetensors.numpy.save(tensors, {"format": "pt"}))
    write_json(folder / CONFIG_FILE, stored | {"architectures": [architecture]})
    kind.write_declarations(folder)
    _check(model, folder)


def read(folder: Path, name: str) -> Pretrained:
    model = _read_without_modules(encoder_folder(folder), name)
    return unless_unsupported(model, export_kind(model).read_modules, folder)


def _read_without_modules(folder: Path, name: str) -> Pretrained:
    stored = read_json(folder / CONFIG_FILE)
    config, tokenizer = config_from_hf(stored, name), load_tokenizer(folder)
    offset, metadata = family_of(config).position_offset(stored), {}
    if (folder / METADATA_FILE).exists() and (metadata := read_json(folder / METADATA_FILE)):
        check_format(folder, metadata.get("format_version"), FORMAT_VERSION)
        if metadata.get("tokenizer_fingerprint") != tokenizer.fingerprint:
            log.warning("The tokenizer in %s has changed since the model was exported.", name)
        restored = config.model_copy(update=metadata.get("unstated", {}))
        config = config if config.differences(restored) else restored  # config.json may have been edited.
    model = Pretrained(name, config, {}, tokenizer, history=metadata.get("history", {}))
    model = dataclasses.replace(model, head=export_kind(model).read_head(stored, metadata))
    kind, params = export_kind(model), from_hf(read_tensors(folder, name), model, offset)
    if tokenizer.vocab_size - kind.spare_pieces > (config.vocab_size or 0):
        raise InputError(
            f"The tokenizer of {name} has {tokenizer.vocab_size:,} entries and its model only "
            f"{config.vocab_size:,}. Check that both come from the same model."
        )
    return kind.with_weights(params, folder, stored, metadata)


def _as_transformers_has_it(model: Pretrained, family: Family) -> Pretrained:
    config, params, heads = family.exported_config(model.config), model.params, model.heads
    if config.positions != model.config.positions:
        params = params | {POSITIONS: sinusoids(model.config)}
    if "rtd" in heads and "rtd.output" not in family.pretraining:
        log.warning("%s has no discriminator head, so only the encoder is exported.", family.name)
        params, heads = {name: x for name, x in params.items() if not name.startswith("rtd.")}, ()
    return dataclasses.replace(model, config=config, params=params, heads=heads)


def _unstated(model: Pretrained, read: ModelConfig) -> dict[str, Any]:
    """The fields that config.json has no key for, such as T5's second dropout. None may change an output."""
    if wrong := model.config.differences(read):
        raise InputError(
            f"transformers has no architecture for this model: its {read.family} would have "
            f"model.{wrong[0]}={getattr(read, wrong[0])}, and not {getattr(model.config, wrong[0])}."
        )
    return {name: value for name, value in model.config if name != "family" and value != getattr(read, name)}


def _check(model: Pretrained, folder: Path) -> None:
    written = _read_without_modules(folder, str(folder))
    rounding = family_of(model.config).rounding

    def is_same(x: np.ndarray, read: np.ndarray | None) -> bool:
        return read is not None and (np.array_equal(x, read) or np.allclose(x, read, rounding, rounding**2))

    wrong = [name for name, x in model.params.items() if not is_same(x, written.params.get(name))]
    if written.config.model_dump(exclude={"family"}) != model.config.model_dump(exclude={"family"}):
        wrong.append("the config")
    if written.head != model.head:
        wrong.append("the head")
    if wrong:
        raise BertJaxError(f"{wrong[0]} reads back differently, so nothing was exported.")
