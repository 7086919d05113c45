"""Whether a config continues the run in a folder. Imports no JAX, so the launcher can ask first."""

from collections.abc import Mapping
from typing import Any

from bert_jax.config import Config
from bert_jax.config.loading import flatten
from bert_jax.errors import InputError
from bert_jax.files import as_path, is_remote
from bert_jax.run_folder import RunFolder

# These change how a run is watched or computed, but not what it learns.
_FREE = (
    *("eval.", "checkpoint.", "mesh.", "speed."),
    *("train.microbatches", "train.log_every", "train.max_skipped", "train.stall_minutes"),
)
# These may be spelled anew. What they lead to is compared by its fingerprint.
_BY_CONTENT = (
    "data.paths",
    "data.eval_paths",
    "tokenizer.source",
    "text.",
    "task.text_column",
    "task.second_column",
    "task.label_column",
)


def check_continues(folder: RunFolder, config: Config) -> None:
    """Refuses a folder that holds other files, or a run that `config` does not continue."""
    if not folder.exists():
        _check_empty(folder)
        return
    if not folder.facts().started:
        return
    stored = folder.config()
    if stored.task.name != config.task.name:
        raise different_run(folder, f"it is for {stored.task.name or 'pretraining'}")
    ignored = (
        *_FREE,
        *_BY_CONTENT,
        "init",
        "objective.teacher",
        *["train.steps"] * (config.task.name is None),
    )
    old, new = settings_of(stored, without=ignored), settings_of(config, without=ignored)
    if stored.inherits_architecture:  # Then these came from the model, unless they were set.
        chosen = flatten(config.model_dump(exclude_unset=True))
        new |= {key: old[key] for key in old if _comes_from_model(key, chosen, stored)}
    if config.model.vocab_size is None:
        new["model.vocab_size"] = old["model.vocab_size"]
    changes = differences(old, new)
    if _whereabouts(config.init) not in (_whereabouts(stored.init), str(folder.path)):
        changes.append(f"--init was {stored.init} and is now {config.init}")
    if _whereabouts(config.objective.teacher) != _whereabouts(stored.objective.teacher):
        changes.append(f"--teacher was {stored.objective.teacher} and is now {config.objective.teacher}")
    if changes:
        raise different_run(folder, "; ".join(changes))


def different_run(folder: RunFolder, what: str) -> InputError:
    return InputError(
        f"{folder.path} holds a different run: {what}. Give the same settings to resume it, or choose "
        "another --out (with --init to start from its weights)."
    )


def settings_of(config: Config, without: tuple[str, ...] = ()) -> dict[str, Any]:
    return {k: v for k, v in flatten(config.model_dump(mode="json")).items() if not k.startswith(without)}


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [f"{key} was {old[key]} and is now {new[key]}" for key in old if old[key] != new[key]]


def _comes_from_model(key: str, chosen: Mapping[str, Any], stored: Config) -> bool:
    if not stored.init:  # A student's architecture is its teacher's only where it is not set.
        return key.startswith("model.") and key not in chosen
    if key in ("objective.pairs", "objective.generator_share", "model.dropout", "model.attention_dropout"):
        return key not in chosen
    return key.startswith("model.")


def _whereabouts(model: str | None) -> str | None:
    """One spelling for `runs/a`, `./runs/a/` and the absolute path."""
    return model and (str(as_path(model)) if is_remote(model) or as_path(model).exists() else model)


def _check_empty(folder: RunFolder) -> None:
    if not folder.path.exists():
        return
    if not folder.path.is_dir():
        raise InputError(f"{folder.path} is a file. Give a folder as --out.")
    ours = (
        folder.config_file,
        folder.tokenizer,
        folder.data,
        folder.checkpoints,
        folder.best,
        folder.samples_file,
        folder.path / "metrics.jsonl",
    )
    if taken := [path.name for path in ours if path.exists()]:
        raise InputError(
            f"{folder.path} is not a run folder, and its `{taken[0]}` would be overwritten. "
            "Choose another --out."
        )
