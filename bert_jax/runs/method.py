"""Chooses how a classifier or an embedder is trained, from its data and its model, and what follows."""

import math
from typing import Any, NamedTuple

from bert_jax.config import Config
from bert_jax.config.task import Method, are_few
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.kinds import declares_vectors
from bert_jax.tasks.parts.dataset import Dataset
from bert_jax.transforms.pooling_layer import can_pool

IN_WORDS = {
    "linear": "a linear layer on frozen vectors",
    "few_shot": "a linear head on frozen vectors, and then the encoder briefly against that head",
    "full": "full fine-tuning",
}
_LEAST_TO_TRAIN = 3  # Examples for each class, on average.
_LEAST_BATCH, _MOST_BATCH, _STEPS_IN_EPOCH = 8, 32, 32
_WANTED_STEPS = 64  # A small set takes up to twice the epochs to reach them.
WITHOUT_DROPOUT = dict.fromkeys(("model.dropout", "model.attention_dropout", "model.activation_dropout"), 0.0)


class Choice(NamedTuple):
    method: Method
    reason: str

    def __str__(self) -> str:
        return f"The method is `{self.method}`, {IN_WORDS[self.method]}, as {self.reason}."


def choose_method(asked: Config, start: Pretrained, dataset: Dataset) -> Choice:
    if asked.task.teacher:
        if asked.task.method not in (None, "full"):
            raise InputError(f"task.method={asked.task.method} does not train a student. Leave it out.")
        return Choice("full", "a student learns from its teacher's many labels")
    if not dataset.data.has_classes:
        return _for_an_embedder(asked.task.method, start, dataset)
    examples, classes = dataset.train.examples, len(dataset.model.head.labels)
    counted = f"{len(examples):,} examples of {classes:,} classes"
    if asked.task.method:
        return Choice(asked.task.method, "task.method says so")
    if not are_few(len(examples) + dataset.dev_set.size * dataset.dev_set.is_a_tenth, classes):
        return Choice("full", f"{counted} are enough for it")
    if len(examples[0].parts) > 1:
        return Choice("full", "the vector of a pair of texts does not tell how the two relate")
    if dataset.model.keeps_output_layer(start):
        return Choice("full", f"{start.name} has a head for these classes already")
    if asked.task.frozen_layers == start.config.num_layers:
        return Choice("linear", "task.frozen_layers freezes the whole encoder")
    if len(examples) < _LEAST_TO_TRAIN * classes and not _has_length(asked):
        return Choice("linear", f"{counted} are too few to improve the encoder")
    return Choice("few_shot", f"{counted} are too few for full fine-tuning")


def _for_an_embedder(asked: Method | None, start: Pretrained, dataset: Dataset) -> Choice:
    if asked == "few_shot" or (asked == "linear" and not dataset.unlabelled):
        given = "plain text" if dataset.unlabelled else "pairs"
        raise InputError(f"task.method={asked} does not train an embedder on {given}. Leave it out.")
    if asked:
        return Choice(asked, "task.method says so")
    if not dataset.unlabelled:
        return Choice("full", "there are pairs to learn from")
    if not declares_vectors(start):
        return Choice("full", f"{start.name} is not an embedder yet")
    return Choice("linear", "plain text may spoil the encoder of a good embedder")


def method_settings(
    method: Method, asked: Config, start: Pretrained, dataset: Dataset, rate: float, given: dict[str, Any]
) -> dict[str, Any]:
    """What replaces the settings of full fine-tuning, whose peak learning rate is `rate`."""
    is_possible = method != "full" and dataset.model.head.pooling == "cls" and can_pool(start.config)
    if asked.task.pooling_layer and not is_possible:
        raise InputError(f"task.pooling_layer does not suit {start.name} with `{method}`. Leave it out.")
    if method == "full":
        return {"task.method": method}
    # A linear layer is solved before the first step, which only stores it.
    is_solved = method == "linear" and not _has_length(asked)
    length = {"train.steps": 1, "task.epochs": None} if is_solved else {}
    if not dataset.data.has_classes:
        return {"task.method": method} | length
    pools = is_possible and start.vector_settings.pooling != ("cls",)
    size, is_embedder = len(dataset.train.examples), declares_vectors(start)
    usual_batch = min(max(size // _STEPS_IN_EPOCH, _LEAST_BATCH), _MOST_BATCH)
    batch_size = asked.train.batch_size if "train.batch_size" in given else usual_batch
    # An embedder's vectors are good already, and need to move less.
    steps, least_epochs = math.ceil(size / batch_size), 4 if is_embedder else 10
    epochs = asked.task.epochs or min(max(math.ceil(_WANTED_STEPS / steps), least_epochs), 2 * least_epochs)
    settings = {
        "task.method": method,
        "task.pooling_layer": pools,
        "train.learning_rate": rate / 2 if is_embedder else rate,
        **schedule(batch_size, steps, epochs, given),
        **WITHOUT_DROPOUT,
    }
    return settings | length


def schedule(batch_size: int, steps: int, epochs: int, given: dict[str, Any]) -> dict[str, Any]:
    """The settings of so many epochs, each of which has `steps` steps and ends with a dev score."""
    return {
        "train.batch_size": batch_size,
        "train.steps": epochs * steps,
        "task.epochs": None if "train.steps" in given else epochs,
        "eval.every_steps": steps,
    }


def _has_length(asked: Config) -> bool:
    return bool(asked.task.epochs) or "steps" in asked.train.model_fields_set
