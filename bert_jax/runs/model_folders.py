"""What a model's files say of it, without loading it: its architecture and a fingerprint. Imports no JAX."""

import hashlib
from typing import Any

from bert_jax.config import ModelConfig
from bert_jax.errors import InputError
from bert_jax.interop.families import config_from_hf
from bert_jax.run_folder.folder import runs_in
from bert_jax.storage.files import Path, as_path, read_json
from bert_jax.storage.locate import locate, weight_files

_CHECKSUMS = "bert_jax.json"  # In a checkpoint, of each of its arrays.
# An export's config, tokenizer, pooling, prompts and generation settings.
_DECLARING = "config*.json", "*_config.json", "?_*/config.json", "modules.json", "tokenizer.json", "vocab.*"


def read_model_config(source: str) -> tuple[ModelConfig, dict[str, Any]]:
    """A model's architecture, and the objective under which its heads go on training."""
    path = locate(source)
    if runs := runs_in(path):
        stored = runs[0].config()
        is_tuned_writer = stored.task.name and stored.model.generates
        return stored.model, {
            "kind": stored.model.usual_objective
        } if is_tuned_writer else stored.objective.head_settings
    if not path.is_dir() or not (path / "config.json").exists():
        raise InputError(
            f"{source} is not a model: it has neither run.json nor config.json. "
            "Give a run folder, an exported folder or a Hub name."
        )
    config = config_from_hf(read_json(path / "config.json"), source)
    return config, {"kind": config.usual_objective} if config.generates else {}


def model_fingerprint(source: str | None) -> str | None:
    """The same for every copy of a folder's weights. None if `source` is no folder with weights."""
    return _digest(_identifying_files(as_path(source))) if source else None


def declarations_fingerprint(source: str | None) -> str | None:
    """Of what an exported folder declares beside its weights. None if `source` is no such folder."""
    if not source or not (folder := as_path(source)).is_dir():
        return None
    return _digest(sorted({file for pattern in _DECLARING for file in folder.glob(pattern)}, key=str))


def _digest(files: list[Path]) -> str | None:
    if not files:
        return None
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            while block := file.read(2**24):
                digest.update(block)
    return digest.hexdigest()


def _identifying_files(folder: Path) -> list[Path]:
    if not (runs := runs_in(folder)):
        return [file for file in weight_files(folder) if file.exists()] if folder.is_dir() else []
    for kept in (runs[0].best, runs[0].checkpoints):
        steps = [step for step in (kept.iterdir() if kept.exists() else ()) if step.name.isdigit()]
        if whole := [step for step in steps if (step / _CHECKSUMS).exists()]:
            return [max(whole, key=lambda step: int(step.name)) / _CHECKSUMS]
    return []
