"""What a model's files say of it, without loading it: its architecture and a fingerprint. Imports no JAX."""

import hashlib
import logging
import os
import re
from typing import Any

from bert_jax.config import ModelConfig
from bert_jax.config.sections import NOT_ARCHITECTURE
from bert_jax.errors import InputError
from bert_jax.interop.families import config_from_hf
from bert_jax.run_folder.folder import RunFolder, runs_in
from bert_jax.storage.files import Path, PathLike, as_path, is_remote, read_json
from bert_jax.storage.locate import locate, weight_files

log = logging.getLogger(__name__)

MODEL_FLAGS = {"init": "--init", "objective.teacher": "--teacher", "task.teacher": "--teacher"}
_CHECKSUMS = "bert_jax.json"  # In a checkpoint, of each of its arrays.


def split_step(model: PathLike) -> tuple[str, int | None]:
    """RUN@STEP as its two parts. A local folder may have such a name too."""
    name = os.fspath(model)
    match = re.fullmatch(r"(.+)@([0-9][0-9,_]{0,14})", name)
    if not match or os.path.isdir(name):
        return name, None
    return match[1], int(re.sub("[,_]", "", match[2]))


def read_model_config(source: str) -> tuple[ModelConfig, dict[str, Any]]:
    """A model's architecture, and the objective under which its heads go on training."""
    path = locate(source)
    if runs := runs_in(path):
        stored = runs[0].config()
        usual = {"kind": stored.model.usual_objective} if stored.task.name else {}
        return stored.model, stored.objective.head_settings | usual
    if not path.is_dir() or not (path / "config.json").exists():
        raise InputError(
            f"{source} is not a model: it has neither run.json nor config.json. "
            "Give a run folder, an exported folder or a Hub name."
        )
    config = config_from_hf(read_json(path / "config.json"), source)
    return config, {"kind": config.usual_objective}


def file_fingerprint(source: str | None) -> str | None:
    """The same for every copy of a folder's weights. None if `source` is no folder with weights."""
    if not source or not (files := _identifying_files(as_path(source))):
        return None
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            while block := file.read(2**24):
                digest.update(block)
    return digest.hexdigest()


def is_copy(folder: RunFolder, key: str, old: str | None, new: str | None) -> bool:
    """Whether the folder `new` is a copy of the model that the run knew as `old`."""
    if not old or not new or not (fingerprint := file_fingerprint(new)):
        return False
    metadata = folder.metadata()
    if known := metadata.model_fingerprints.get(key) or file_fingerprint(old):
        return fingerprint == known
    # Release 0.1.0 kept no fingerprint, and the old folder is gone. Its name and shape are all that is left.
    used = metadata.teacher.model if key != "init" and metadata.teacher else folder.config().model
    free = {*NOT_ARCHITECTURE, "max_positions", "family"}
    is_alike = not set(read_model_config(new)[0].differences(used)) - free
    if is_alike := is_alike and as_path(old).name == as_path(new).name:
        log.warning("%s is gone, so %s, which has its name and architecture, is taken for it.", old, new)
    return is_alike


def is_same_path(old: str | None, new: str | None) -> bool:
    """`runs/a`, `./runs/a/` and the absolute path name one model."""
    spellings = {x and (str(as_path(x)) if is_remote(x) or as_path(x).exists() else x) for x in (old, new)}
    return len(spellings) == 1


def names_the_run(model: str | None, folder: RunFolder) -> bool:
    """Whether --init is --out, which resumes a run without the model that it began from."""
    out = folder.path.parent if folder.path.name.startswith("seed-") else folder.path
    return model is not None and as_path(model) in (folder.path, out)


def _identifying_files(folder: Path) -> list[Path]:
    if not (runs := runs_in(folder)):
        return [file for file in weight_files(folder) if file.exists()] if folder.is_dir() else []
    for kept in (runs[0].best, runs[0].checkpoints):
        steps = [step for step in (kept.iterdir() if kept.exists() else ()) if step.name.isdigit()]
        if whole := [step for step in steps if (step / _CHECKSUMS).exists()]:
            return [max(whole, key=lambda step: int(step.name)) / _CHECKSUMS]
    return []
