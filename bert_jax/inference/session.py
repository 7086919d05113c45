"""A loaded model on this machine's devices, kept compiled for as long as the model lives."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import numpy as np

from bert_jax.config import Config, SpeedConfig, load_config
from bert_jax.config.embedder import Embedder
from bert_jax.config.generation import Generation
from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.data.labelled.examples import Chunks, Example, report_truncation
from bert_jax.distributed.devices import open_devices
from bert_jax.distributed.sharding import build_mesh, place
from bert_jax.errors import InputError
from bert_jax.inference.engine import Engine
from bert_jax.inference.generator import Generator
from bert_jax.inference.onnx_engine import OnnxEngine
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.embedder import EmbeddingModel
from bert_jax.model.heads import PretrainingModel
from bert_jax.pretrained import Pretrained
from bert_jax.sizing.layout import Layout
from bert_jax.tasks.finetuning import spec_class, spec_of
from bert_jax.tasks.task_spec import TaskSpec
from bert_jax.tokenization import Tokenizer

T = TypeVar("T")
Run = Callable[[Chunks], list[np.ndarray]]
Split = Callable[[Sequence[Example], Tokenizer, int], Sequence[Chunks]]


class Vectors(NamedTuple):
    embedder: Embedder
    prompt_length: int  # The tokens that pooling leaves out.


Output = Literal["head", "masks"] | Vectors | Generation  # "masks" is the MLM head's features.

_COLUMNS = "task.text_column", "task.second_column", "task.label_column"
_LABELS = "task.labels", "task.unlabelled"
_SETTINGS = "data.seq_len", "text.", "speed.", "task.no_answer_threshold", *_LABELS, *_COLUMNS
_FOR_WRITING = "task.prefix", "task.beams"
INPUTS_AT_ONCE = 2048  # Enough to pack well.
# Fewer where texts are long, or where the model gives many numbers for each, as for 50,000 classes.
_CHARACTERS_AT_ONCE, _VALUES_AT_ONCE = 2_000_000, 16_000_000
_sessions: "weakref.WeakKeyDictionary[Pretrained, dict[Any, Run]]" = weakref.WeakKeyDictionary()


def default_length(model: Pretrained, task: str | None) -> int:
    if model.head and model.head.task == task and model.head.seq_len:
        return model.head.seq_len
    return (spec_class(task) if task else TaskSpec).default_length(model)


def settings_for(model: Pretrained, overrides: Overrides, command: str) -> Config:
    overrides = parse_overrides(overrides)
    length = default_length(model, model.head.task if model.head else None)
    if model.config.generates and not model.history and not (model.head and model.head.seq_len):
        length = model.config.length_limit  # A published T5 reads a long source whole, as in transformers.
    config = load_config(Config(), {"init": model.name, "data.seq_len": length} | overrides)
    refuse_others(overrides, _SETTINGS + _FOR_WRITING * model.config.generates, command)
    if config.data.seq_len > model.config.length_limit:
        raise InputError(
            f"{model.name} takes {model.config.length_limit} tokens at most. Lower data.seq_len."
        )
    return config


def refuse_others(overrides: Iterable[str], read: tuple[str, ...], command: str) -> None:
    if ignored := [key for key in overrides if not key.startswith(read)]:
        raise InputError(f"{ignored[0]} has no effect on `{command}`, which reads: {', '.join(read)}.")


def runner(model: Pretrained, output: Output, config: Config) -> Run:
    if output == "head" and model.config.generates:
        output = model.generation.model_copy(update={"beams": config.task.beams or model.generation.beams})
    known, key = _sessions.setdefault(model, {}), (output, config.speed)
    if key not in known and model.onnx:
        if config.speed != SpeedConfig():
            raise InputError(f"speed.* has no effect on {model.name}, which onnxruntime runs. Leave it out.")
        session = OnnxEngine(model)
        known[key] = partial(session.vectors, *output) if isinstance(output, Vectors) else session.head
    elif key not in known:
        open_devices()
        devices = jax.local_devices()
        compute = ComputeConfig.choose(config.speed, build_mesh(Layout(1, len(devices), 1, 1, {}), devices))
        engine = _engine(model, output, compute)
        known[key] = partial(engine, place({n: model.params[n] for n in engine.shardings}, engine.shardings))
    return known[key]


def run_over(
    model: Pretrained, output: Output, config: Config, examples: Iterable[Example], split: Split
) -> Iterator[tuple[Example, Chunks, list[np.ndarray]]]:
    """Each example with its chunks and their outputs. A file of any size streams through."""
    spec = spec_of(model.head) if model.head and output == "head" else None
    width = spec.outputs if spec else model.config.hidden_size
    per_token = spec.per_token if spec else output == "masks"

    def values(own: Chunks) -> int:
        return width * (sum(len(chunk.ids) for chunk in own) if per_token else len(own))

    truncated, count = 0, 0
    for group in in_groups(examples):
        chunks = split(group, model.tokenizer, config.data.seq_len)
        truncated += sum(chunk.truncated for own in chunks for chunk in own[:1])
        count += len(group)
        run = runner(model, output, config)
        outputs = (x for some in _groups(chunks, values, _VALUES_AT_ONCE) for x in by_example(run, some))
        yield from zip(group, chunks, outputs, strict=True)
    report_truncation(truncated, count, "inputs", config.data.seq_len)


def in_groups(examples: Iterable[Example]) -> Iterator[list[Example]]:
    """As many as are tokenized at once."""
    return _groups(examples, lambda example: sum(map(len, example.parts)), _CHARACTERS_AT_ONCE)


def _groups(items: Iterable[T], size: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Each ends at INPUTS_AT_ONCE items, or with the item that brings their sizes to `limit`."""
    group, total = [], 0
    for item in items:
        group.append(item)
        if (total := total + size(item)) >= limit or len(group) == INPUTS_AT_ONCE:
            yield group
            group, total = [], 0
    if group:
        yield group


def by_example(run: Run, chunks: Sequence[Chunks]) -> list[list[np.ndarray]]:
    outputs = iter(run([chunk for own in chunks for chunk in own]))
    return [[next(outputs) for _ in own] for own in chunks]


def _engine(model: Pretrained, output: Output, compute: ComputeConfig) -> Engine | Generator:
    if isinstance(output, Generation):
        if output.unsupported:
            raise InputError(
                f"{model.name} declares {output.unsupported[0]}, which bert-jax does not follow. "
                "Remove it from the generation_config.json of a copy."
            )
        return Generator(model.config, compute, model.tokenizer, output)
    if isinstance(output, Vectors):
        forward = partial(EmbeddingModel.__call__, prompt_lengths=output.prompt_length)
        model_def = ModelDef(EmbeddingModel(model.config, output.embedder, compute))
        return Engine(model_def, compute, forward, per_token=False)
    if model.head and output == "head":
        spec = spec_of(model.head)
        return Engine(ModelDef(spec.model(model.config, compute)), compute, per_token=spec.per_token)
    masked = ModelDef(PretrainingModel(model.config, compute, pairs=False))
    return Engine(masked, compute, lambda bound, tokens: bound.mlm(bound.encoder(tokens)), per_token=True)
