"""From a request to a new fine-tuning run's config. What is not set follows from the model and the data."""

import math

from bert_jax.config import Config, load_config
from bert_jax.config.sections import MOST_STEPS, NOT_ARCHITECTURE
from bert_jax.errors import InputError
from bert_jax.interop.families import family_of
from bert_jax.pretrained import Pretrained
from bert_jax.runs.method import choose_method, method_settings, schedule
from bert_jax.runs.request import Request
from bert_jax.runs.resolve import with_architecture, with_pooling_layer
from bert_jax.runs.student import student_settings
from bert_jax.tasks.kinds import declares_vectors
from bert_jax.tasks.parts.classes import CLASS_KEYS
from bert_jax.tasks.parts.dataset import Dataset
from bert_jax.tasks.task import TaskSettings, default_length, task_named
from bert_jax.tasks.weights import contrastive_rate

_LEAST_BATCH, _LEAST_STEPS_IN_EPOCH = 4, 10
_LEAST_EPOCHS, _MOST_EPOCHS = 3, 30
_EPOCHS_FROM_SCRATCH = 12
NARROW = 256  # Up to this width, a model needs more updates, and its epochs are cheap.


def finetuning_config(request: Request, start: Pretrained, dataset: Dataset | None = None) -> Config:
    """Without a `dataset`, it has only what is needed to read one."""
    asked, given, task = request.config, request.given, task_named(request.config.task.name)
    task.model.check_start(start, str(asked.task.name))
    filled = {f"model.{name}": getattr(start.config, name) for name in NOT_ARCHITECTURE} | {
        "data.seq_len": default_length(start, asked.task.name),
        "train.learning_rate": _rate(
            start, task.settings, is_unlabelled=bool(dataset and dataset.unlabelled)
        ),
        "train.warmup": 0.1,
        "train.log_every": 10,
        "checkpoint.keep": 2,
    }
    given = {key: x for key, x in given.items() if x is not None or key not in CLASS_KEYS}
    if task.data.has_classes:
        filled["task.long_texts"] = "whole"
    elif task.settings.has_methods and declares_vectors(start) and not asked.task.teacher:
        filled["task.method"] = "linear"  # Until the data turns out to have pairs.
    if dataset:  # A small set gets smaller batches and more epochs, since too few updates make a run fail.
        size = dataset.data.epoch_size(dataset.train)
        usual = _batch_size(start, task.settings, size)
        batch_size = asked.train.batch_size if "train.batch_size" in given else usual
        steps, least_steps = math.ceil(size / batch_size), _least_steps(start, task.settings)
        least_epochs = _LEAST_EPOCHS if asked.init else _EPOCHS_FROM_SCRATCH
        epochs = asked.task.epochs or min(max(math.ceil(least_steps / steps), least_epochs), _MOST_EPOCHS)
        filled |= schedule(batch_size, steps, epochs, given)
        given = given | {"task.metric": dataset.metric}
        if task.settings.has_methods:
            method, rate = choose_method(asked, start, dataset).method, filled["train.learning_rate"]
            filled |= method_settings(method, asked, start, dataset, rate, given)
        if dataset.transfer:
            filled |= student_settings(asked, start, dataset.transfer, given)
    config = with_architecture(load_config(Config(), filled | given), start.config, {"pairs": "none"}, given)
    if config.train.steps > MOST_STEPS:
        raise InputError(f"The run would take {config.train.steps:,} steps. Lower --epochs or train.steps.")
    frozen, layers = config.task.frozen_layers, config.model.num_layers
    if frozen > layers:
        raise InputError(f"task.frozen_layers is {frozen}, but {start.name} has {layers} layer(s). Lower it.")
    if config.model.shared_layers and 0 < frozen < layers:
        raise InputError(
            f"The layers of {start.name} share their weights. Set task.frozen_layers to 0 or {layers}."
        )
    return with_pooling_layer(config) if dataset and config.task.pooling_layer else config


def _batch_size(start: Pretrained, task: TaskSettings, examples: int) -> int:
    most = task.batch_size
    # Half the batch reaches the same updates and score in half the epochs.
    needs_more_epochs = _LEAST_EPOCHS * examples < most * _least_steps(start, task)
    if needs_more_epochs and task.has_new_head and start.config.hidden_size > NARROW:
        most //= 2
    return min(max(examples // _LEAST_STEPS_IN_EPOCH, _LEAST_BATCH), most)


def _least_steps(start: Pretrained, task: TaskSettings) -> int:
    return 1000 if start.config.hidden_size <= NARROW else 700 if task.has_new_head else 300


def _rate(start: Pretrained, task: TaskSettings, *, is_unlabelled: bool) -> float:
    # 3e-5 for BERT-Base, as in the paper, up to the 3e-4 that Google tried on its smallest models.
    model = start.config
    rate = min(3e-5 * (768 / model.hidden_size) ** 1.25, 1e-3)
    # An encoder has to move far to serve a new head, and a shallow or narrow one stays stable as it does.
    if task.has_new_head and not model.shared_layers:
        rate = max(rate, min(5e-5 * (768 / model.hidden_size) ** 2 * (12 / model.num_layers) ** 0.75, 2e-4))
    if is_unlabelled:
        rate = contrastive_rate(start, rate)
    if not start.history:  # Its weights were not trained here.
        rate = max(rate, family_of(start.config).least_finetuning_rate)
    return float(f"{rate:.0e}")
