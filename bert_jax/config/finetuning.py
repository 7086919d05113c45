"""The settings that the flags of `finetune` describe."""

import os
from typing import Any

from bert_jax.config.loading import given_settings, load_config, preset_names
from bert_jax.config.sections import Config
from bert_jax.errors import InputError
from bert_jax.storage.files import PathLike

MOST_SEEDS = 1000
_ONLY_FOR_PRETRAINING = (
    *("adapt.", "objective.", "tokenizer.", "data.paths", "data.eval_paths", "data.weights"),
    *("train.phases", "train.unigram_bias", "train.neighbour_init", "train.layers_wait"),
    "train.cooccurrence_init",
    *("branch.", "data.temperature", "train.spare_rare_tokens", "eval.max_tokens", "eval.probe"),
    *("text.field", "text.deduplicate", "text.heldout_share"),
)
_LENGTH = {"task.epochs", "train.steps"}
_BEAMS_FROM_SCRATCH = 4  # As in the 2017 paper.


def finetuning_settings(
    task: str, init: str | None, config: Config | PathLike | None, typed: dict[str, Any]
) -> dict[str, Any]:
    """Only what the user set, as dotted keys: the file, then what was `typed`. All are checked.

    With no `init`, the file or preset also gives the architecture and the tokenizer's settings.
    """
    # Other presets, such as t5-base, are names on the Hub too.
    if init in preset_names() and str(init).startswith("transformer-") and not os.path.exists(str(init)):
        raise InputError(f"{init} is a preset, and --init takes a model. Give it as --config {init}.")
    usual: dict[str, Any] = {}
    if not init and (init := typed.get("task.teacher")):
        usual["task.layers"] = "half"
    filed = {} if config is None else _from_file(config, task, init) if init else _from_scratch(config)
    if typed.keys() & _LENGTH:
        filed = {key: value for key, value in filed.items() if key not in _LENGTH}
    settings = filed | typed | {"task.name": task, "init": init}
    # A student gains up to its last step, so a small dev set would only pick an earlier one by chance.
    if settings.get("task.teacher") and not settings.get("task.patience"):
        usual["task.keep_last"] = True
    settings = usual | settings
    checked = load_config(Config(), settings)
    read = () if init else "tokenizer."
    if unused := [k for k in settings if k.startswith(_ONLY_FOR_PRETRAINING) and not k.startswith(read)]:
        where = "" if unused[0] in typed else " of --config"
        raise InputError(f"{unused[0]} has no effect on `finetune`. Leave it out{where}.")
    if checked.task.epochs and "train.steps" in settings:
        raise InputError("Both --epochs and train.steps give the length of the run. Leave one out.")
    return settings


def check_seeds(count: int) -> None:
    if not 1 <= count <= MOST_SEEDS:
        raise InputError(f"--seeds is {count}, but it should be at least 1 and at most {MOST_SEEDS:,}.")


def _from_scratch(config: Config | PathLike) -> dict[str, Any]:
    """A preset's objective and its length in steps are for `pretrain`."""
    loaded = load_config(config)
    settings = given_settings(loaded)
    derived = [key for key in _ONLY_FOR_PRETRAINING if key != "tokenizer."]
    if loaded.task.epochs or config in preset_names():
        derived += ["train.steps", "eval.every_steps"]
    kept = {key: value for key, value in settings.items() if not key.startswith(tuple(derived))}
    return {"task.beams": _BEAMS_FROM_SCRATCH} | kept


def _from_file(config: Config | PathLike, task: str, init: str) -> dict[str, Any]:
    loaded = load_config(config, {"init": init})
    settings = given_settings(loaded)
    if not (loaded.task.name and "data.paths" in settings and "model.vocab_size" in settings):
        return settings
    # The config.yaml of a fine-tuning run also has what followed from its model and its data.
    derived = (
        *_ONLY_FOR_PRETRAINING,
        "model.",
        "eval.every_steps",
        *("task.pooling_layer", "task.layers", "task.teacher", "task.extra_text"),
        *["task.method", "task.long_texts"] * (loaded.task.name != task),
        *["task.metric"] * (loaded.task.name != task),
        *["train.steps"] * bool(loaded.task.epochs),
    )
    return {key: x for key, x in settings.items() if not key.startswith(derived) or key.endswith("dropout")}
