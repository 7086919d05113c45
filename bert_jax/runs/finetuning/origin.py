"""The models that a fine-tuning run comes from, and the check that they are still the same on resuming."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bert_jax.checkpoint import list_steps
from bert_jax.config.loading import settings_of
from bert_jax.errors import BertJaxError, InputError
from bert_jax.interop.loading import load_model, read_run
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs.finetuning.recipe import earlier_defaults
from bert_jax.runs.model_folders import model_fingerprint
from bert_jax.runs.resume_check import MODEL_FLAGS, different_run
from bert_jax.storage.files import PathLike, as_path

Model = Pretrained | PathLike


@dataclass(frozen=True)
class Origin:
    model: Pretrained  # That of --init, or the run's own if it is resumed from a checkpoint.
    preset: str | None = None  # Of a run from random weights.
    defaults: dict[str, Any] = field(default_factory=dict)  # Those that followed from --init.
    fingerprints: dict[str, str] = field(default_factory=dict)  # Of `init` and `task.miner`.


def loaded_fingerprint(model: Pretrained) -> str:
    """Of the weights, the tokenizer and all that the model declares, wherever it was loaded from."""
    declared = model.config, model.head, model.embedder, model.reranker, model.generation
    described = [part and part.model_dump_json(exclude_defaults=True) for part in declared]
    digest = hashlib.sha256(ascii((model.tokenizer.fingerprint, model.trained_length, described)).encode())
    for name in sorted(model.params):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(model.params[name]).data)
    return digest.hexdigest()[:32]


def open_origin(init: Model, settings: Mapping[str, Any], folders: Sequence[RunFolder]) -> Origin:
    """Runs that all have a checkpoint need only their own files, even if `init` has gone since."""
    begun = [folder for folder in folders if folder.exists() and folder.metadata().head]
    is_resumed = len(begun) == len(folders) and all(list_steps(folder.checkpoints) for folder in begun)
    models: dict[str, Model | None] = {"init": init, "task.miner": settings.get("task.miner")}
    if is_resumed:
        model = read_run(folders[0])
        if names_the_run(init, folders):
            models["init"] = None
    else:
        models["init"] = model = load_model(init)
    if not begun:
        return Origin(model, fingerprints={"init": loaded_fingerprint(model)})
    _check_unchanged(models, settings, begun, is_resumed=is_resumed)
    stored = begun[0].metadata()
    defaults = stored.model_defaults or earlier_defaults(begun[0].config())
    return Origin(model, defaults=defaults, fingerprints=stored.loaded_fingerprints)


def with_miner(origin: Origin, miner: str | None) -> Origin:
    """Adds the fingerprint of the model that has just mined a new run's negatives."""
    if not miner or origin.fingerprints.keys() != {"init"}:
        return origin
    with quietly():
        fingerprint = loaded_fingerprint(load_model(miner))
    return replace(origin, fingerprints=origin.fingerprints | {"task.miner": fingerprint})


def names_the_run(init: Model, folders: Sequence[RunFolder]) -> bool:
    """Whether --init is --out, which resumes a run without the model that it began from."""
    own = folders[0].path if len(folders) == 1 else folders[0].path.parent
    return not isinstance(init, Pretrained) and as_path(init) == own


def _check_unchanged(
    models: Mapping[str, Model | None],
    settings: Mapping[str, Any],
    begun: Sequence[RunFolder],
    *,
    is_resumed: bool,
) -> None:
    for key, given in models.items():
        known = [folder for folder in begun if key in folder.metadata().loaded_fingerprints]
        if not given or not known:
            continue
        if (model := _unless_gone(given, was_folder=key in known[0].metadata().model_fingerprints)) is None:
            continue
        fingerprint, flag = loaded_fingerprint(model), MODEL_FLAGS.get(key, key)
        for folder in (x for x in known if x.metadata().loaded_fingerprints[key] != fingerprint):
            if (old := settings_of(folder.config())[key]) != (name := settings[key]):
                raise different_run(folder, f"{flag} was {old} and is now {name}, which is another model")
            way_on = ", or give --out's folder as --init to go on with the run as it began"
            way_on *= is_resumed and key == "init"
            raise InputError(
                f"{flag} has changed since the run in {folder.path} began: {name} has other weights or "
                f"settings now. Choose another --out to train with it{way_on}."
            )


def _unless_gone(given: Model, *, was_folder: bool) -> Pretrained | None:
    if isinstance(given, Pretrained):
        return given
    if was_folder and not as_path(given).exists():  # Its name must not be looked up on the Hub.
        return None
    try:
        with quietly():
            return load_model(given)
    except BertJaxError:
        if model_fingerprint(os.fspath(given)):  # Its weights are there, so it has been edited.
            raise
        return None
