"""A loaded model on this machine's devices, kept compiled for as long as the model lives."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np

from bert_jax.batch import Tokens
from bert_jax.config import Config, load_config
from bert_jax.config.layout import Layout
from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.devices import open_devices
from bert_jax.downstream.examples import Window
from bert_jax.errors import InputError
from bert_jax.inference.engine import Engine
from bert_jax.model.blueprint import Blueprint
from bert_jax.model.encoder import EncoderAlone
from bert_jax.model.execution import Execution
from bert_jax.model.heads import PretrainingModel
from bert_jax.model.task_head import FineTunedModel, pool
from bert_jax.pretrained import Pretrained
from bert_jax.sharding import build_mesh, place

T = TypeVar("T")
Run = Callable[[Sequence[Window]], list[np.ndarray]]

_SETTINGS = ("data.seq_len", "text.", "speed.", "task.no_answer_threshold")
_COLUMNS = ("task.text_column", "task.second_column", "task.label_column")
_USUAL_LENGTH, _USUAL_QA_LENGTH = 512, 384
_INPUTS_AT_ONCE = 2048
_sessions: "weakref.WeakKeyDictionary[Pretrained, dict[Any, Run]]" = weakref.WeakKeyDictionary()


def default_length(model: Pretrained, task: str | None) -> int:
    """Positions past those of its training may be untrained, so they are used only when asked for."""
    if model.head and model.head.task == task and model.head.seq_len:
        return model.head.seq_len
    return min(model.trained_length, _USUAL_QA_LENGTH if task == "qa" else _USUAL_LENGTH)


def settings_for(model: Pretrained, overrides: Overrides, command: str) -> Config:
    overrides = parse_overrides(overrides)
    length = default_length(model, model.head.task if model.head else None)
    config = load_config(Config(init=model.name), {"data.seq_len": length} | overrides)
    if ignored := [key for key in overrides if not key.startswith(_SETTINGS + _COLUMNS)]:
        known = ", ".join(_SETTINGS + _COLUMNS)
        raise InputError(f"{ignored[0]} has no effect on `{command}`, which reads: {known}.")
    if config.data.seq_len > model.config.max_positions:
        raise InputError(
            f"{model.name} takes {model.config.max_positions} tokens at most. Lower data.seq_len."
        )
    return config


def runner(model: Pretrained, output: str, config: Config) -> Run:
    """`output` is "head", "masks" for the MLM head's features, or a way of pooling."""
    known, key = _sessions.setdefault(model, {}), (output, config.speed)
    if key not in known:
        open_devices()
        devices = jax.local_devices()
        execution = Execution.choose(config.speed, build_mesh(Layout(1, len(devices), 1, 1, {}), devices))
        engine = _engine(model, output, execution)
        known[key] = partial(engine, place({n: model.params[n] for n in engine.shardings}, engine.shardings))
    return known[key]


def head_engine(blueprint: Blueprint[FineTunedModel], execution: Execution, *, per_token: bool) -> Engine:
    return Engine(blueprint, FineTunedModel.__call__, execution, per_token=per_token)


def chunks(inputs: Iterable[T]) -> Iterator[list[T]]:
    """Enough to pack well, and few enough that a file of any size streams through."""
    inputs = iter(inputs)
    while chunk := list(itertools.islice(inputs, _INPUTS_AT_ONCE)):
        yield chunk


def by_example(run: Run, windows: Sequence[Sequence[Window]]) -> list[list[np.ndarray]]:
    outputs = iter(run([window for own in windows for window in own]))
    return [[next(outputs) for _ in own] for own in windows]


def _engine(model: Pretrained, output: str, execution: Execution) -> Engine:
    if output == "head":
        assert model.head is not None
        blueprint = Blueprint(FineTunedModel(model.config, model.head, execution))
        return head_engine(blueprint, execution, per_token=model.head.per_token)
    if output == "masks":
        masked = Blueprint(PretrainingModel(model.config, execution, pairs=False))
        return Engine(
            masked, lambda bound, tokens: bound.mlm(bound.encoder(tokens)), execution, per_token=True
        )

    def pooled(bound: EncoderAlone, tokens: Tokens) -> jax.Array:
        return pool(bound.encoder(tokens), tokens, "cls" if output == "cls" else "mean")

    return Engine(Blueprint(EncoderAlone(model.config, execution)), pooled, execution, per_token=False)
