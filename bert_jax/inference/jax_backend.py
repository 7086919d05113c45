"""Runs a loaded model in JAX, and keeps its weights on the devices and its programs compiled."""

import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np

from bert_jax.arrays.batch import Tokens
from bert_jax.config import SpeedConfig
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.config.generation import Generation
from bert_jax.data.labelled.examples import Chunks
from bert_jax.distributed.cpu import expect_busy_threads
from bert_jax.distributed.devices import open_local_devices
from bert_jax.distributed.out_of_memory import explain_out_of_memory
from bert_jax.distributed.sharding import build_mesh, place
from bert_jax.engines.encoding import EncodingEngine
from bert_jax.engines.engine import Engine, Program
from bert_jax.engines.generation import GenerationEngine
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.embedder import EmbeddingModel
from bert_jax.model.heads import PretrainingModel
from bert_jax.model.kernel_trial import speed_after_trial
from bert_jax.model.weights import Params
from bert_jax.pretrained import Pretrained
from bert_jax.sizing.layout import Layout
from bert_jax.tasks.parts.model import TaskModel

_OPENING = threading.Lock()  # Choosing the platform changes the state of the whole process.
# Two programs that reach several devices in different orders would each wait for the other.
_IN_TURN = threading.Lock()


class JaxBackend:
    """All programs share one copy of the weights on this machine's devices."""

    def __init__(self, model: Pretrained) -> None:
        self._config, self._params, self._tokenizer = model.config, model.params, model.tokenizer
        self._placed: Params = {}
        self._engines: dict[Hashable, Engine] = {}
        self._programs: dict[Hashable, Program] = {}
        self._longest_input: int | None = None  # It is set once the model is in service.
        self._lock = threading.Lock()

    def enter_service(self, longest_input: int) -> None:
        """From now on, a program's first call compiles it for inputs of any length."""
        expect_busy_threads()
        self._longest_input = longest_input

    def head(self, model: TaskModel, speed: SpeedConfig) -> Program:
        """A model has one head, so its programs differ only in any rules of generation, as in `texts`."""
        build = partial(model.network.engine, self._config, tokenizer=self._tokenizer)
        return self._program(model.head.generation, speed, build)

    def vectors(self, settings: EmbedderConfig, prompt_length: int, speed: SpeedConfig) -> Program:
        """`prompt_length` is the number of tokens that pooling leaves out."""

        def build(compute: ComputeConfig) -> Engine:
            forward = partial(EmbeddingModel.__call__, prompt_lengths=prompt_length)
            model_def = ModelDef(EmbeddingModel(self._config, settings, compute))
            return EncodingEngine(model_def, compute, forward, per_token=False)

        return self._program((settings, prompt_length), speed, build)

    def mask_features(self, speed: SpeedConfig) -> Program:
        def build(compute: ComputeConfig) -> Engine:
            model_def = ModelDef(PretrainingModel(self._config, compute, pairs=False))
            return EncodingEngine(model_def, compute, _mlm_features, per_token=True)

        return self._program("masks", speed, build)

    def texts(self, rules: Generation, speed: SpeedConfig) -> Program:
        build = partial(GenerationEngine, self._config, tokenizer=self._tokenizer, rules=rules)
        return self._program(rules, speed, build)

    def _program(
        self, key: Hashable, speed: SpeedConfig, build: Callable[[ComputeConfig], Engine]
    ) -> Program:
        if (program := self._programs.get((key, speed, self._longest_input))) is None:
            with self._lock:
                program = self._built(key, speed, build, self._longest_input)
        return program

    def _built(
        self, key: Hashable, speed: SpeedConfig, build: Callable[[ComputeConfig], Engine], longest: int | None
    ) -> Program:
        with _OPENING:
            devices = open_local_devices()
        if (key, speed) not in self._engines:
            mesh = build_mesh(Layout(1, len(devices), 1, 1, {}), devices)
            compute = ComputeConfig.choose(speed_after_trial(speed, [self._config], devices), mesh)
            self._engines[key, speed] = build(compute)
        engine = self._engines[key, speed]
        new = {name: x for name, x in engine.shardings.items() if name not in self._placed}
        with explain_out_of_memory("The model", lambda: "Free the device, or set JAX_PLATFORMS=cpu."):
            self._placed |= place({name: self._params[name] for name in new}, new)
        weights = {name: self._placed[name] for name in engine.shardings}
        program = _Program(engine, weights, longest, _IN_TURN if len(devices) > 1 else nullcontext())
        return self._programs.setdefault((key, speed, longest), program)


class _Program:
    """An engine with its weights. It compiles at its first call, so that a refusal need not wait for that."""

    def __init__(
        self, engine: Engine, weights: Params, longest_input: int | None, turn: AbstractContextManager[Any]
    ) -> None:
        self._engine, self._weights, self._longest_input, self._turn = engine, weights, longest_input, turn
        self._run: Program | None = None if longest_input else partial(engine, weights)
        self._compiling = threading.Lock()

    def __call__(self, chunks: Chunks) -> list[np.ndarray]:
        with self._turn, explain_out_of_memory():
            with self._compiling:
                if self._run is None:
                    assert self._longest_input
                    self._run = self._engine.in_service(self._weights, self._longest_input)
            return self._run(chunks)


def _mlm_features(model: Any, tokens: Tokens) -> jax.Array:
    """What the MLM head gives for each token, before its product with the vocabulary."""
    return model.token_features(model.encoder(tokens))
