"""Whether a config continues the run in a folder. Imports no JAX, so the launcher can ask first."""

import logging
from collections.abc import Collection
from typing import Any

from bert_jax.config import Config, load_config
from bert_jax.config.loading import flatten, preset_changes, settings_of
from bert_jax.errors import InputError
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs.model_folders import declarations_fingerprint, model_fingerprint, read_model_config
from bert_jax.runs.resolve import NOT_ARCHITECTURE
from bert_jax.storage.files import as_path, is_remote

log = logging.getLogger(__name__)

_MAY_CHANGE = (
    # These change how a run is monitored or computed, but not what it learns.
    *("eval.", "checkpoint.", "mesh.", "speed."),
    *("train.microbatches", "train.log_every", "train.max_skipped", "train.stall_minutes"),
    # What these lead to is compared by its fingerprint.
    *("data.paths", "data.eval_paths", "tokenizer.source", "text."),
    *("task.text_column", "task.second_column", "task.label_column"),
)
MODEL_FLAGS = {"init": "--init", "objective.teacher": "--teacher"}


def check_continues(folder: RunFolder, config: Config, typed: Collection[str] = ()) -> Config:
    """Refuses a folder with another run. Returns `config` with what the run has settled.

    `typed` are the keys that the command itself sets, which are never taken from the run.
    """
    if not folder.exists() or not folder.metadata().started:
        return config
    stored = folder.config()
    if stored.task.name != config.task.name:
        raise different_run(folder, f"it is for {stored.task.name or 'pretraining'}")
    old, new = settings_of(stored), settings_of(config)
    differing = [key for key in old if old[key] != new[key]]
    kept = _from_models(stored, config, typed)
    if not config.task.name and (candidates := {*differing} - kept - {*typed}):
        kept |= _from_earlier_preset({key: (old[key], new[key]) for key in candidates})
    ignored = (*_MAY_CHANGE, *MODEL_FLAGS, *(() if config.task.name else ["train.steps"]))
    changes = [key for key in differing if key not in kept and not key.startswith(ignored)]
    renamed = [key for key in MODEL_FLAGS if _resolved_path(old[key]) != _resolved_path(new[key])]
    renamed = [key for key in renamed if key not in kept]
    if "init" in renamed and _resolved_path(config.init) == str(folder.path):
        renamed.remove("init")
    changes += [key for key in renamed if not _is_same_model(folder, key, old[key], new[key])]
    if changes:
        raise different_run(
            folder, "; ".join(f"{MODEL_FLAGS.get(k, k)} was {old[k]} and is now {new[k]}" for k in changes)
        )
    # The phases are given again because a data.seq_len alone would drop them.
    settled = {*kept, *MODEL_FLAGS, "train.phases"} - {*renamed}
    return load_config(config, {key: old[key] for key in settled})


def model_fingerprints(config: Config) -> dict[str, str]:
    settings = settings_of(config)
    found = {key: model_fingerprint(settings[key]) for key in (*MODEL_FLAGS, "task.miner")}
    found |= {f"{key}.declarations": declarations_fingerprint(settings[key]) for key in MODEL_FLAGS}
    return {key: fingerprint for key, fingerprint in found.items() if fingerprint}


def check_models(folder: RunFolder, config: Config, *, is_finished: bool) -> None:
    """For a run with a checkpoint: whether the folders of its models still hold what it began from."""
    metadata, settings = folder.metadata(), settings_of(config)
    if not metadata.loaded_fingerprints:  # With those, `finetune` has compared the loaded models already.
        old, new = metadata.model_fingerprints, model_fingerprints(config)
        changed = {key.removesuffix(".declarations") for key in old.keys() & new if old[key] != new[key]}
        for key, flag in MODEL_FLAGS.items():
            if key in changed and _resolved_path(settings[key]) != str(folder.path):
                report_change(folder, f"{flag} {settings[key]}", is_finished=is_finished)
    if is_finished:
        log.info(f"The run in {folder.path} is finished already, so nothing is trained.")


def report_change(folder: RunFolder, what: str, *, is_finished: bool) -> None:
    """A finished run would pass its old scores off as new. A long run that was stopped must still resume."""
    if is_finished:
        raise InputError(
            f"{what} has changed since the run in {folder.path} began, and that run is finished, so its "
            "scores are those of the earlier version. Choose another --out to train with the new one."
        )
    log.warning(f"{what} has changed since this run began. Its steps so far come from the earlier version.")


def different_run(folder: RunFolder, what: str) -> InputError:
    return InputError(
        f"{folder.path} holds a different run: {what}. Give the same settings to resume it, or choose "
        "another --out (with --init to start from its weights)."
    )


def _is_same_model(folder: RunFolder, key: str, old: str | None, new: str | None) -> bool:
    """Whether the folder `new` is a copy of the model that the run knew as `old`."""
    if not old or not new or not (fingerprint := model_fingerprint(new)):
        return False
    metadata = folder.metadata()
    if known := metadata.model_fingerprints.get(key) or model_fingerprint(old):
        return fingerprint == known
    # Release 0.1.0 kept no fingerprint, and the old folder is gone. Its name and shape are all that is left.
    used = metadata.teacher.model if key != "init" and metadata.teacher else folder.config().model
    free = {*NOT_ARCHITECTURE, "max_positions", "family"}
    is_alike = not set(read_model_config(new)[0].differences(used)) - free
    if is_alike := is_alike and as_path(old).name == as_path(new).name:
        log.warning("%s is gone, so %s, which has its name and architecture, is taken for it.", old, new)
    return is_alike


def _from_models(stored: Config, config: Config, typed: Collection[str]) -> set[str]:
    """The keys that `resolve_config` filled in when the run began."""
    keys = {f"model.{name}" for name, _ in stored.model} if stored.inherits_architecture else set()
    chosen = flatten(config.model_dump(exclude_unset=True)).keys()
    if stored.init:  # Its architecture outranks that of a preset or a file.
        heads = {f"objective.{name}" for name in stored.objective.head_settings}
        keys -= {*typed} | (chosen & {f"model.{name}" for name in NOT_ARCHITECTURE})
        keys |= heads - chosen
    else:
        keys -= chosen
    return keys if config.model.vocab_size else keys | {"model.vocab_size"}


def _from_earlier_preset(differences: dict[str, tuple[Any, Any]]) -> set[str]:
    """The keys whose (stored, new) values are explained by the changes to one preset since a release."""
    explained = ({k for k in changes if changes[k] == differences.get(k)} for changes in preset_changes())
    keys = max(explained, key=len, default=set())
    if keys:
        kept = ", ".join(f"{key}={differences[key][0]}" for key in sorted(keys))
        log.warning("The preset has changed since this run began. The run keeps its own %s.", kept)
    return keys


def _resolved_path(model: str | None) -> str | None:
    """One spelling for `runs/a`, `./runs/a/` and the absolute path."""
    return model and (str(as_path(model)) if is_remote(model) or as_path(model).exists() else model)
