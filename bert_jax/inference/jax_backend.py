"""Runs a loaded model in JAX, and keeps its weights on the devices and its programs compiled."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax

from bert_jax.arrays.batch import Tokens
from bert_jax.config import SpeedConfig
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.config.generation import Generation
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


class JaxBackend:
    """All programs share one copy of the weights on this machine's devices."""

    def __init__(self, model: Pretrained) -> None:
        self._config, self._params, self._tokenizer = model.config, model.params, model.tokenizer
        self._placed: Params = {}
        self._programs: dict[Hashable, Program] = {}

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
        if (key, speed) not in self._programs:
            devices = open_local_devices()
            mesh = build_mesh(Layout(1, len(devices), 1, 1, {}), devices)
            engine = build(ComputeConfig.choose(speed_after_trial(speed, [self._config], devices), mesh))
            new = {name: x for name, x in engine.shardings.items() if name not in self._placed}
            with explain_out_of_memory("The model", lambda: "Free the device, or set JAX_PLATFORMS=cpu."):
                self._placed |= place({name: self._params[name] for name in new}, new)
            weights = {name: self._placed[name] for name in engine.shardings}
            self._programs[key, speed] = explain_out_of_memory()(partial(engine, weights))
        return self._programs[key, speed]


def _mlm_features(model: Any, tokens: Tokens) -> jax.Array:
    """What the MLM head gives for each token, before its product with the vocabulary."""
    return model.token_features(model.encoder(tokens))
