"""Where a student starts, and how it is trained."""

import math
from typing import Any

from bert_jax.config import Config
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained
from bert_jax.runs.model_folders import is_same_path
from bert_jax.tasks.parts.data import Split
from bert_jax.transforms.layers import with_layers, with_outer_layers

_TOKENS_IN_A_STEP, _LEAST_BATCH, _MOST_BATCH = 1024, 8, 64
_WANTED_STEPS, _MOST_EPOCHS = 1500, 10
_FOR_ANOTHER_MODEL = 3  # A student that is not cut from its teacher has this many times as much to learn.


def is_cut_from_teacher(config: Config) -> bool:
    return config.task.teacher is not None and is_same_path(config.init, config.task.teacher)


def cut(start: Pretrained, config: Config) -> Pretrained:
    """The starting model with the layers that the run keeps."""
    # A last layer that only takes the mean of the tokens is never kept.
    layers = start.config.num_layers - bool(
        start.history.get("config", {}).get("task", {}).get("pooling_layer")
    )
    is_teacher = is_cut_from_teacher(config)
    if (count := config.task.layers or (max(layers // 2, 1) if is_teacher else None)) is None:
        return start
    if start.config.shape != "encoder":
        raise InputError(f"--layers cuts an encoder, and {start.name} generates text. Leave it out.")
    if is_teacher and start.config.num_layers == 1:
        raise InputError(
            f"{start.name} has only one layer. Give a smaller model as --init, to be its student."
        )
    if count > (most := min(layers, start.config.num_layers - is_teacher)):
        reason = f"{start.name} has {layers} layer(s){', and its student needs fewer' * (most < layers)}"
        raise InputError(f"--layers is {count}, but {reason}. Lower it.")
    return with_outer_layers(start, count, depth=layers) if config.task.teacher else with_layers(start, count)


def student_settings(
    asked: Config, start: Pretrained, inputs: Split, given: dict[str, Any]
) -> dict[str, Any]:
    """What replaces the settings of fine-tuning. So many soft targets need no dropout."""
    chunks, model = inputs.all_chunks, start.config
    usual = round(_TOKENS_IN_A_STEP * len(chunks) / sum(len(chunk.ids) for chunk in chunks))
    usual = min(max(usual, _LEAST_BATCH), _MOST_BATCH)
    batch_size = asked.train.batch_size if "train.batch_size" in given else usual
    steps, more = math.ceil(len(chunks) / batch_size), 1 if is_cut_from_teacher(asked) else _FOR_ANOTHER_MODEL
    epochs = asked.task.epochs or min(more * max(round(_WANTED_STEPS / steps), 1), _MOST_EPOCHS)
    rate = min(8e-4 * (384 / model.hidden_size) ** 1.5 * (2 / model.num_layers) ** 0.5, 1e-3)
    return {
        "train.batch_size": batch_size,
        "train.learning_rate": float(f"{rate:.0e}"),
        "train.steps": epochs * steps,
        "task.epochs": None if "train.steps" in given else epochs,
        "eval.every_steps": steps,
        **dict.fromkeys(("model.dropout", "model.attention_dropout", "model.activation_dropout"), 0.0),
    }
