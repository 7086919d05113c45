"""The settings and the head of a fine-tuning run. What is not set follows from the model and the data."""

import math
from collections.abc import Mapping
from typing import Any

from bert_jax.config import Config, Head, ModelConfig, load_config
from bert_jax.config.loading import settings_of
from bert_jax.data.labelled.epochs import BaseEpochs
from bert_jax.errors import InputError
from bert_jax.inference.session import default_length
from bert_jax.interop.families import family_of
from bert_jax.model.definition import ModelDef, Params
from bert_jax.pretrained import EMBEDDER, Pretrained
from bert_jax.runs.resolve import NOT_ARCHITECTURE, with_architecture
from bert_jax.tasks.finetuning import spec_class
from bert_jax.tasks.task_spec import TaskSpec
from bert_jax.tasks.weights import extend_positions

_PRETRAINED_PARTS = {"tanh": {"head.dense.": "pooler."}, "gelu_norm": {"head.": "mlm."}}
_LEAST_BATCH, _LEAST_STEPS_IN_EPOCH = 4, 10
_LEAST_EPOCHS, _MOST_EPOCHS = 3, 30
_EPOCHS_FROM_SCRATCH = 12


def model_defaults(start: Pretrained, task: str, *, unlabelled: bool = False) -> dict[str, Any]:
    """The defaults that follow from the starting model. A run stores them: its checkpoints imply others."""
    rate = _rate(start.config, is_contrastive=unlabelled and not start.embedder, is_ours=bool(start.history))
    dropouts = {f"model.{name}": getattr(start.config, name) for name in NOT_ARCHITECTURE}
    return {"data.seq_len": default_length(start, task), "train.learning_rate": rate} | dropouts


def earlier_defaults(stored: Config) -> dict[str, Any]:
    """For a run that stored no `model_defaults`: its own settings, but for a rate that no default gives."""
    keys = ["data.seq_len", *(f"model.{name}" for name in NOT_ARCHITECTURE)]
    rates = [_rate(stored.model, is_contrastive=a, is_ours=b) for a in (False, True) for b in (False, True)]
    keys += ["train.learning_rate"] * (stored.train.learning_rate in rates)
    return {key: value for key, value in settings_of(stored).items() if key in keys}


def _rate(model: ModelConfig, *, is_contrastive: bool, is_ours: bool) -> float:
    # 3e-5 for BERT-Base, as in the paper, up to the 3e-4 that Google tried on its smallest models.
    rate = min(3e-5 * (768 / model.hidden_size) ** 1.25, 1e-3)
    if is_contrastive:  # Contrastive pretraining takes pretraining's rates.
        rate = min(7 * rate, 2e-3)
    if model.rms_norm and not is_ours:  # T5's released weights are several times as large.
        rate = max(rate, 3e-4)
    return float(f"{rate:.0e}")


def finetuning_config(
    settings: Mapping[str, Any],
    start: Pretrained,
    chunks: int | None = None,
    *,
    unlabelled: bool = False,
    defaults: Mapping[str, Any] | None = None,
) -> Config:
    """Defaults for this model and this many training `chunks`, then `settings`, then the architecture.

    `defaults` take the place of the `model_defaults` of `start`.
    """
    _check_suits(start, settings["task.name"])
    width, is_new = start.config.hidden_size, settings.get("init") is None
    filled = model_defaults(start, settings["task.name"], unlabelled=unlabelled) | dict(defaults or {})
    filled |= {"train.warmup": 0.1, "train.log_every": 10, "checkpoint.keep": 2}
    if chunks:  # A small set gets smaller batches and more epochs, since too few updates make a run fail.
        asked = load_config(Config(), settings)
        usual = min(
            max(chunks // _LEAST_STEPS_IN_EPOCH, _LEAST_BATCH), spec_class(settings["task.name"]).usual_batch
        )
        batch_size = asked.train.batch_size if "train.batch_size" in settings else usual
        steps, least_steps = math.ceil(chunks / batch_size), 1000 if width <= 256 else 300
        epochs = asked.task.epochs or min(max(math.ceil(least_steps / steps), _LEAST_EPOCHS), _MOST_EPOCHS)
        if is_new and not asked.task.epochs:
            epochs = max(epochs, _EPOCHS_FROM_SCRATCH)
        filled |= {"train.batch_size": batch_size, "train.steps": epochs * steps}
        filled |= {"eval.every_steps": steps, "task.epochs": None if "train.steps" in settings else epochs}
    config = load_config(Config(), filled | dict(settings))
    config = with_architecture(config, start.config, {"pairs": "none"}, settings)
    if config.train.steps >= 2**31:  # The step counter has 32 bits.
        raise InputError(f"The run would take {config.train.steps:,} steps. Lower --epochs or train.steps.")
    frozen, layers = config.task.frozen_layers, config.model.num_layers
    if frozen > layers:
        raise InputError(f"task.frozen_layers is {frozen}, but {start.name} has {layers} layer(s). Lower it.")
    if config.model.shared_layers and 0 < frozen < layers:
        raise InputError(
            f"The layers of {start.name} share their weights. Set task.frozen_layers to 0 or {layers}."
        )
    return config


def _check_suits(start: Pretrained, task: str) -> None:
    if spec_class(task).generates:
        if not start.config.decoder_layers:
            raise InputError(
                f"--task {task} needs an encoder-decoder, and {start.name} is none. Give one such as T5 or "
                "BART as --init, or start from random weights with --config transformer-tiny."
            )
    elif start.config.causal:
        other = ", or make one of it with `bert-jax pretrain --init MODEL --set objective.kind=mlm`"
        fix = f"Give a model such as BERT{other if 'mask' in start.tokenizer.roles else ''}."
        raise InputError(f"{start.name} is a decoder, and {task} needs an encoder. {fix}")
    else:
        start.require_encoder(f"finetune --task {task}")


def frozen_prefixes(config: Config) -> tuple[str, ...]:
    """The lowest layers and all that feeds them, so that the backward pass ends above them."""
    frozen, model = config.task.frozen_layers, config.model
    layers = (f"encoder.layers.{n}." for n in range(min(frozen, model.distinct_layers)))
    below = "encoder.embeddings.", "encoder.projection.", "encoder.positions."
    return (*below, *layers, *["encoder."] * (frozen == model.num_layers)) if frozen else ()


def in_rows(config: Config, epochs: BaseEpochs) -> Config:
    """For laying out the mesh, which counts packed rows where the run's config counts examples."""
    shape = {"train.batch_size": epochs.most_rows(config.train.steps), "data.seq_len": epochs.row_length}
    return load_config(config, shape)


def choose_head(config: Config, start: Pretrained, from_data: dict[str, Any], *, in_order: bool) -> Head:
    """Shaped as transformers has it. The old head's labels keep their order, unless given `in_order`."""
    task, old = config.task.name, start.head
    assert task is not None
    if config.model.generates:
        return Head(task=task, seq_len=config.data.seq_len, start_token=config.model.start_token, **from_data)
    family = family_of(config.model)
    activation = family.heads[spec_class(task).head_kind].activation
    fields = {"activation": activation, "pooling": family.pooling} | from_data
    if old and old.task == task and set(old.labels) == set(fields.get("labels", ())):
        fields |= {"pooling": old.pooling} | ({} if in_order else {"labels": old.labels})
    return Head(task=task, seq_len=config.data.seq_len, **fields)


def inherited_weights(start: Pretrained, spec: TaskSpec, model_def: ModelDef[Any]) -> Params:
    """The encoder, and what the model has of the head: its pooler, the start of its MLM head, or its own."""
    head, old, params = spec.head, start.head, start.params
    if spec.generates:
        return extend_positions(params, model_def)
    # Longformer's global projections start as copies of the others.
    params = {name.replace(".qkv.", ".global_qkv."): x for name, x in params.items()} | params
    sources = {"encoder.": "encoder.", EMBEDDER: EMBEDDER}
    if old is None:
        sources |= _PRETRAINED_PARTS.get(head.activation, {})
    elif old.activation == head.activation:
        sources |= {f"head.{part}.": f"head.{part}." for part in ("dense", "norm", "feed_forward")}
    if old and spec.keeps_output_layer(start):
        sources["head.output."] = "head.output."
        if old.labels != head.labels:
            order = list(map({label: n for n, label in enumerate(old.labels)}.__getitem__, head.labels))
            params = params | {n: x[..., order] for n, x in params.items() if n.startswith("head.output.")}
    given = {
        name: params[theirs]
        for name in model_def.weights
        for ours, source in sources.items()
        if name.startswith(ours) and (theirs := source + name.removeprefix(ours)) in params
    }
    return extend_positions(given, model_def)
