"""The folder that transformers reads and writes: config.json and safetensors weights."""

import dataclasses
import logging
from typing import Any

import numpy as np
import safetensors.numpy

from bert_jax.config import Head, ModelConfig
from bert_jax.errors import BertJaxError, InputError
from bert_jax.interop.common_files import FORMAT_VERSION, write_common_files
from bert_jax.interop.families import Family, config_from_hf, exact_family, family_of
from bert_jax.interop.formats.hf.generation import read_generation, write_generation
from bert_jax.interop.formats.hf.modules import encoder_folder, read_modules, without_modules, write_modules
from bert_jax.interop.formats.hf.usage import usage
from bert_jax.interop.formats.hf.weights import from_hf, read_tensors, to_hf
from bert_jax.model.definition import POSITIONS
from bert_jax.model.positions import sinusoids
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import Path, check_format, read_json, write_bytes, write_json
from bert_jax.storage.locate import METADATA_FILE
from bert_jax.tasks.finetuning import head_from_hf, spec_of
from bert_jax.tokenization import load_tokenizer

log = logging.getLogger(__name__)

FILES = CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
CHECKED = "the weights, the config and the tokenizer read back unchanged"
QUANTIZED: dict[str, Any] = {}


def write(model: Pretrained, folder: Path) -> None:
    family = exact_family(model.config, model.pairs)
    whole = _as_transformers_has_it(model, family)
    model = without_modules(whole)
    task = "ForMaskedLM" if "mlm" in model.heads else ""
    stored = family.to_hf(model) | {
        "tie_word_embeddings": model.config.lm_head != "untied",
        "dtype": "float32",
    }
    if model.config.generates:
        task = "ForCausalLM" if model.config.causal else "ForSeq2SeqLM"
        write_generation(model, folder)
    elif model.head:
        task, stored = spec_of(model.head).hf_class, stored | spec_of(model.head).to_hf()
    is_pretraining = "rtd" in model.heads or (task and model.pairs != "none")
    architecture = family.language_model or family.class_prefix + (
        "ForPreTraining" if is_pretraining else task or "Model"
    )
    unstated = _unstated(model, config_from_hf(stored, model.name))
    tensors = to_hf(model, family.position_offset(stored))

    library, advice, example = usage(model, f"AutoModel{task}")
    write_common_files(whole, folder, library, architecture, advice, example)
    if unstated:
        write_json(folder / METADATA_FILE, read_json(folder / METADATA_FILE) | {"unstated": unstated})
    write_bytes(folder / WEIGHTS_FILE, safetensors.numpy.save(tensors, {"format": "pt"}))
    write_json(folder / CONFIG_FILE, stored | {"architectures": [architecture]})
    _check(model, folder)
    write_modules(whole, folder)


def read(folder: Path, name: str) -> Pretrained:
    return read_modules(_read_encoder(encoder_folder(folder), name), folder)


def _read_encoder(folder: Path, name: str) -> Pretrained:
    stored = read_json(folder / CONFIG_FILE)
    config, tokenizer = config_from_hf(stored, name), load_tokenizer(folder)
    family, metadata = family_of(config), {}
    if (folder / METADATA_FILE).exists() and (metadata := read_json(folder / METADATA_FILE)):
        check_format(folder, metadata.get("format_version"), FORMAT_VERSION)
        if metadata.get("tokenizer_fingerprint") != tokenizer.fingerprint:
            log.warning("The tokenizer in %s has changed since the model was exported.", name)
        restored = config.model_copy(update=metadata.get("unstated", {}))
        config = config if config.differences(restored) else restored  # config.json may have been edited.
    if config.generates:  # It has the same layers, fine-tuned or not.
        head = Head.model_validate(metadata["head"]) if metadata.get("head") else None
    elif head := head_from_hf(stored, name, (metadata.get("head") or {}).get("task")):
        pooling = stored.get(family.pooling_key, "cls")
        shape = {"activation": family.heads[spec_of(head).head_kind].activation, "pooling": pooling}
        head = head.restored(metadata.get("head")).model_copy(update=shape)
    params = from_hf(read_tensors(folder, name), config, head, family.position_offset(stored), name)
    # Some fine-tuned BARTs have dropped the mask token's embedding, which is the last.
    is_spare = config.generates and tokenizer.roles.get("mask") == config.vocab_size
    if tokenizer.vocab_size - is_spare > (config.vocab_size or 0):
        raise InputError(
            f"The tokenizer of {name} has {tokenizer.vocab_size:,} entries and its model only "
            f"{config.vocab_size:,}. Check that both come from the same model."
        )
    if config.generates:
        model = Pretrained(name, config, params, tokenizer, ("lm",), metadata.get("history", {}), head)
        return dataclasses.replace(model, generation=read_generation(model, folder, stored))
    # `architectures` may name a head that the file lacks, so the weights decide.
    modules = {weight.partition(".")[0] for weight in params}
    heads = tuple(module for module in ("mlm", "rtd") if module in modules)
    if modules >= {"pooler", "nsp"} and (pairs := metadata.get("pairs", family.pairs)) != "none":
        heads += (pairs,)
    return Pretrained(name, config, params, tokenizer, heads, metadata.get("history", {}), head)


def _as_transformers_has_it(model: Pretrained, family: Family) -> Pretrained:
    config, params, heads = model.config, model.params, model.heads
    if config.positions == "sinusoidal" and not config.generates:
        params = params | {POSITIONS: sinusoids(config)}
        config = config.model_copy(update={"positions": "learned"})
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
    written = _read_encoder(folder, str(folder))
    rounding = 1e-6 if model.config.rms_norm else 0  # T5's files hold some weights at another scale.

    def is_same(x: np.ndarray, read: np.ndarray | None) -> bool:
        return read is not None and (np.array_equal(x, read) or np.allclose(x, read, rounding, rounding**2))

    wrong = [name for name, x in model.params.items() if not is_same(x, written.params.get(name))]
    if written.config.model_dump(exclude={"family"}) != model.config.model_dump(exclude={"family"}):
        wrong.append("the config")
    if written.head != model.head:
        wrong.append("the head")
    if wrong:
        raise BertJaxError(f"{wrong[0]} reads back differently, so nothing was exported.")
