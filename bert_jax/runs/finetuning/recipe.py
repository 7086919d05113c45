"""The settings and the head of a fine-tuning run. What is not set follows from the model and the data."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from bert_jax.config import Config, Head, load_config
from bert_jax.errors import InputError
from bert_jax.inference.session import default_length
from bert_jax.interop.families import FAMILIES
from bert_jax.model.blueprint import Blueprint, Params
from bert_jax.pretrained import Pretrained
from bert_jax.runs.warm_start import with_architecture, with_positions_for

log = logging.getLogger(__name__)

_ONLY_FOR_PRETRAINING = (
    *("objective.", "tokenizer.", "data.paths", "data.eval_paths", "data.weights", "eval.max_tokens"),
    *("train.phases", "train.unigram_bias", "train.neighbour_init"),
    *("text.layout", "text.field", "text.deduplicate", "text.heldout_share"),
)
_USUAL_BATCH, _LEAST_BATCH, _LEAST_STEPS_IN_EPOCH = 32, 4, 10
_LEAST_EPOCHS, _MOST_EPOCHS = 3, 30


def first_config(settings: Mapping[str, Any]) -> Config:
    """Checked before anything is loaded."""
    config = load_config(Config(), settings)
    if unused := [key for key in settings if key.startswith(_ONLY_FOR_PRETRAINING)]:
        raise InputError(f"{unused[0]} has no effect on `finetune`. Leave it out.")
    if config.task.epochs and "train.steps" in settings:
        raise InputError("Both --epochs and train.steps give the length of the run. Leave one out.")
    return config


def config_for_model(settings: Mapping[str, Any], start: Pretrained) -> Config:
    defaults = {
        "data.seq_len": default_length(start, settings["task.name"]),
        # 3e-5 for BERT-Base, as in the paper, up to the 3e-4 that Google tried on its smallest models.
        "train.learning_rate": float(f"{min(3e-5 * (768 / start.config.hidden_size) ** 1.25, 1e-3):.0e}"),
        "train.warmup": 0.1,
        "train.log_every": 10,
        "checkpoint.keep": 2,
    }
    return with_architecture(
        load_config(Config(), defaults | dict(settings)), start.config, {"pairs": "none"}, settings
    )


def config_for_data(config: Config, settings: Mapping[str, Any], windows: int) -> Config:
    """A small set gets smaller batches and more epochs, since too few updates is how fine-tuning fails."""
    usual = min(max(windows // _LEAST_STEPS_IN_EPOCH, _LEAST_BATCH), _USUAL_BATCH)
    batch_size = config.train.batch_size if "train.batch_size" in settings else usual
    in_epoch, least_steps = math.ceil(windows / batch_size), 1000 if config.model.hidden_size <= 256 else 300
    epochs = config.task.epochs or min(max(math.ceil(least_steps / in_epoch), _LEAST_EPOCHS), _MOST_EPOCHS)
    chosen = {"train.batch_size": batch_size, "train.steps": epochs * in_epoch, "eval.every_steps": in_epoch}
    if "train.steps" not in settings:
        chosen["task.epochs"] = epochs
    return load_config(config, {key: value for key, value in chosen.items() if key not in settings})


def choose_head(config: Config, start: Pretrained, from_data: dict[str, Any]) -> Head:
    """Shaped as transformers has it for this architecture. A head with the same labels keeps their order."""
    task, old = config.task.name, start.head
    assert task is not None
    activation = FAMILIES[config.model.nearest_family].heads[task].activation
    # Only ModernBERT can pool by the mean, which suits it, as nothing in its pretraining reads [CLS].
    fields = {"activation": activation, "pooling": "mean" if activation == "gelu_norm" else "cls"} | from_data
    if old and old.task == task and set(old.labels) == set(fields.get("labels", ())):
        fields |= {"labels": old.labels, "pooling": old.pooling}
    if task == "qa" and config.task.no_answer_threshold is not None:
        fields["no_answer_threshold"] = config.task.no_answer_threshold
    return Head(task=task, seq_len=config.data.seq_len, **fields)


def first_weights(start: Pretrained, head: Head, blueprint: Blueprint[Any], seed: int) -> Params:
    """The encoder, and what the model has of the head: its pooler, the start of its MLM head, or its own."""
    old, params = start.head, start.params
    sources = {"encoder.": "encoder."}
    if old is None:
        sources |= {"tanh": {"head.dense.": "pooler."}, "gelu_norm": {"head.": "mlm."}}.get(
            head.activation, {}
        )
    elif old.activation == head.activation:
        sources |= {"head.dense.": "head.dense.", "head.norm.": "head.norm."}
    if old and old.task == head.task != "regress" and old.labels == head.labels:
        sources["head.output."] = "head.output."
    given = {
        name: params[theirs]
        for name in blueprint.weights
        for ours, source in sources.items()
        if name.startswith(ours) and (theirs := source + name.removeprefix(ours)) in params
    }
    if new := [name for name in blueprint.weights if name not in given]:
        log.info("These weights are new: %s.", ", ".join(new))
    return blueprint.initialize(seed, with_positions_for(given, blueprint))
