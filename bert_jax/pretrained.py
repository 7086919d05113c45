"""A config, weights and a tokenizer: what passes between runs, exports and the Hub."""

import hashlib
import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bert_jax.config import Config, Head, ModelConfig
from bert_jax.config.embedder import EmbedderConfig, RerankerConfig
from bert_jax.config.generation import Generation
from bert_jax.storage.files import PathLike
from bert_jax.tokenization import Tokenizer

# Prefixes of names in an ELECTRA run: of the generator's weights, and of those that the two models share.
GENERATOR, SHARED = "generator.", "encoder.embeddings."
EMBEDDER = "embedder."  # The prefix of an embedding model's dense layers.


@dataclass(frozen=True, eq=False)
class Pretrained:
    name: str
    config: ModelConfig
    params: dict[str, np.ndarray] = field(repr=False)
    tokenizer: Tokenizer = field(repr=False)
    heads: tuple[str, ...] = ()  # Its pretraining heads: "mlm", "lm" or "rtd", and "nsp" or "sop".
    history: dict[str, Any] = field(default_factory=dict, repr=False)  # Of its run, where that is known.
    head: Head | None = None  # If it is fine-tuned.
    generator: "Pretrained | None" = field(default=None, repr=False)  # If it comes from an ELECTRA run.
    embedder: EmbedderConfig | None = None  # If it declares how its vectors are made.
    reranker: RerankerConfig | None = None  # If it declares how it scores a pair.
    unsupported: str = ""  # Why its sentence-transformers modules cannot be used. Its encoder still works.
    onnx: bytes | None = field(default=None, repr=False)  # An ONNX export has this file, and no `params`.
    generation: Generation = Generation()  # noqa: RUF009 (it is frozen)
    is_trimmed: bool = False  # Whether its vocabulary has just been cut down to one text's.

    @cached_property
    def encoder_fingerprint(self) -> str:
        """Equal for two models whose tokenizers, encoders and dense layers compute the same."""
        only_in_training = {"family", "dropout", "attention_dropout", "activation_dropout", "init_std"}
        settings = self.config.model_dump_json(exclude=only_in_training, exclude_defaults=True)
        digest = hashlib.sha256((self.tokenizer.fingerprint + settings).encode())
        digest.update(self.onnx or b"")
        for name in sorted(name for name in self.params if name.startswith(("encoder.", EMBEDDER))):
            digest.update(np.ascontiguousarray(self.params[name]).data)
        return digest.hexdigest()[:16]

    @cached_property
    def fingerprint(self) -> str:
        """Of the weights, the tokenizer and all that the model declares, wherever it was loaded from."""
        declared = self.config, self.head, self.embedder, self.reranker, self.generation
        described = [part and part.model_dump_json(exclude_defaults=True) for part in declared]
        digest = hashlib.sha256(ascii((self.tokenizer.fingerprint, self.trained_length, described)).encode())
        for name in sorted(self.params):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(self.params[name]).data)
        return digest.hexdigest()[:32]

    @property
    def vector_settings(self) -> EmbedderConfig:
        """How its vectors are made: as it declares, or else by the defaults."""
        return self.embedder or EmbedderConfig()

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.params.values())

    @property
    def pairs(self) -> str:
        """Its sentence-pair objective, as `objective.pairs` names it."""
        return next((name for name in ("nsp", "sop") if name in self.heads), "none")

    @property
    def objective(self) -> dict[str, Any]:
        """The settings under which all its heads go on training."""
        if self.generator:
            return Config.model_validate(self.history["config"]).objective.head_settings
        stored = Config.model_validate(self.history.get("config", {})).objective
        return {"kind": stored.kind if stored.denoises else self.config.usual_objective, "pairs": self.pairs}

    @property
    def run_params(self) -> dict[str, np.ndarray]:
        """Its weights and its generator's, as a run names them."""
        theirs = self.generator.params if self.generator else {}
        return self.params | {GENERATOR + n: x for n, x in theirs.items() if not n.startswith(SHARED)}

    @property
    def trained_length(self) -> int:
        """The longest row of its training, where that is known, and otherwise its limit."""
        if self.head and self.head.seq_len:
            return self.head.seq_len
        if "config" in self.history:
            return Config.model_validate(self.history["config"]).longest_row
        return self.config.max_positions

    def has_token_head(self, run: Config) -> bool:
        """Whether it brings the weights with which that pretraining run predicts tokens."""
        if run.generator:
            return self.generator is not None
        return run.objective.token_head == "lm" or "mlm" in self.heads


def name_of(model: Pretrained | PathLike | None) -> str | None:
    return model.name if isinstance(model, Pretrained) else None if model is None else os.fspath(model)
