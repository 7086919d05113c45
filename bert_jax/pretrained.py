"""A config, weights and a tokenizer: what passes between runs, exports and the Hub."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bert_jax.config import Config, Head, ModelConfig
from bert_jax.config.embedder import Embedder, Reranker
from bert_jax.config.generation import Generation
from bert_jax.errors import InputError
from bert_jax.tokenization import Tokenizer

# In an ELECTRA run, how the names start of the generator's own weights and of those that it shares.
GENERATOR, SHARED = "generator.", "encoder.embeddings."
EMBEDDER = "embedder."  # How the names start of an embedding model's dense layers.
# The names of a reranker's two classes. Others, such as "negative" and "positive", may mean anything.
_RELEVANT = "1", "label1", "true", "yes", "relevant", "related", "match", "similar", "duplicate"
_IRRELEVANT = re.compile(r"0|label0|false|no|irrelevant|unrelated|mismatch|dissimilar|no[nt]?\w+")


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
    embedder: Embedder | None = None  # If it declares how its vectors are made.
    reranker: Reranker | None = None  # If it declares how it scores a pair.
    unsupported: str = (
        ""  # Why its sentence-transformers modules cannot be followed. Its encoder still works.
    )
    onnx: bytes | None = field(default=None, repr=False)  # An ONNX export has this file, and no `params`.
    generation: Generation = Generation()  # noqa: RUF009 (it is frozen)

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

    @property
    def scores_pairs(self) -> bool:
        """Whether it has one output for a whole input, as a cross-encoder does."""
        if self.onnx:
            return self.reranker is not None and self.relevant_class is None
        return (
            self.head is not None
            and not self.config.generates
            and self.params["head.output.kernel"].shape[-1] == 1
        )

    @property
    def relevant_class(self) -> int | None:
        """The index of "relevant", if its head has two labels that say whether a passage answers a query."""
        if self.head is None or len(self.head.columns) == 1:
            return None
        names = [re.sub(r"[\W_]", "", label.lower()) for label in self.head.labels]
        for index in (1, 0) if len(names) == 2 else ():
            if names[index] in _RELEVANT and _IRRELEVANT.fullmatch(names[1 - index]):
                return index
        return None

    @property
    def can_rerank(self) -> bool:
        return self.scores_pairs or self.relevant_class is not None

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
        """With the generator's, as a run names them."""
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
        return run.model.generates or "mlm" in self.heads

    def require_encoder(self, command: str) -> None:
        if self.config.generates:
            kind = f"{'a' if self.config.causal else 'an'} {self.config.shape}"
            raise InputError(
                f"{self.name} is {kind}, which writes text, and `{command}` takes an encoder such as BERT. "
                "Use `bert-jax generate`, or give another model."
            )

    def mask_filler(self) -> "Pretrained":
        """Itself, or ELECTRA's generator."""
        self.require_encoder("fill-mask")
        if self.onnx:
            raise InputError(f"{self.name} is an ONNX export. Fill masks with the model that it came from.")
        if "mlm" not in self.heads and self.generator is None:
            raise InputError(
                f"{self.name} has no masked-language head, so its predictions would be random. "
                "Train one first with `bert-jax pretrain --init`."
            )
        return self.generator or self
