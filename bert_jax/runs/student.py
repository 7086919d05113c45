"""Where a student starts, and how it is trained."""

import math
from typing import Any

from bert_jax.config import Config
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained
from bert_jax.runs.method import WITHOUT_DROPOUT, schedule
from bert_jax.tasks.kinds import require_encoder
from bert_jax.tasks.parts.transfer import Transfer
from bert_jax.tasks.task import task_named
from bert_jax.transforms.layers import with_layers, with_outer_layers

_TOKENS_IN_A_STEP, _LEAST_BATCH, _MOST_BATCH = 1024, 8, 64
_WANTED_STEPS, _MOST_EPOCHS = 1500, 10
_FOR_A_NEW_TASK = 3  # A student that has not been trained for the task takes this many times the epochs.


def cut(start: Pretrained, config: Config) -> Pretrained:
    """The starting model with the layers that the run keeps."""
    if (asked := config.task.layers) is None:
        return start
    require_encoder(start, "finetune --teacher" if config.task.teacher else "finetune --layers")
    # A last layer that only takes the mean of the tokens is never kept.
    has_pooling_layer = bool(start.history.get("config", {}).get("task", {}).get("pooling_layer"))
    depth = start.config.num_layers - has_pooling_layer
    if not (count := depth // 2 if asked == "half" else asked):
        raise InputError(
            f"{start.name} has only one layer. Give a smaller model as --init, to be its student."
        )
    if count > depth:
        raise InputError(f"--layers is {count}, but {start.name} has {depth} layer(s). Lower it.")
    transfer = task_named(config.task.name).transfer
    if config.task.teacher and transfer and transfer.keeps_top_layers:
        return with_outer_layers(start, count, depth=depth)
    return with_layers(start, count)


def student_settings(
    asked: Config, start: Pretrained, transfer: Transfer, given: dict[str, Any]
) -> dict[str, Any]:
    """What replaces the settings of fine-tuning. So many soft targets need no dropout."""
    chunks, model = transfer.inputs.all_chunks, start.config
    usual = round(_TOKENS_IN_A_STEP * len(chunks) / sum(len(chunk.ids) for chunk in chunks))
    usual = min(max(usual, _LEAST_BATCH), _MOST_BATCH)
    batch_size = asked.train.batch_size if "train.batch_size" in given else usual
    steps = math.ceil(len(chunks) / batch_size)
    more = 1 if transfer.head_of(start, str(asked.task.name)) else _FOR_A_NEW_TASK
    epochs = asked.task.epochs or min(more * max(round(_WANTED_STEPS / steps), 1), _MOST_EPOCHS)
    rate = min(8e-4 * (384 / model.hidden_size) ** 1.5 * (2 / model.num_layers) ** 0.5, 1e-3)
    return {
        "train.learning_rate": float(f"{rate:.0e}"),
        **schedule(batch_size, steps, epochs, given),
        **WITHOUT_DROPOUT,
    }
