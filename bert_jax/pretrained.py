"""A config, weights and a tokenizer: what passes between runs, exports and the Hub."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bert_jax.checkpoint import Checkpoint, list_steps, read_checkpoint, read_newest
from bert_jax.config import Config, Head, ModelConfig
from bert_jax.errors import InputError
from bert_jax.metrics import read_metrics
from bert_jax.run_folder import RunFolder
from bert_jax.tokenization import Tokenizer, load_tokenizer

_GENERATOR, _SHARED = "generator.", "encoder.embeddings."
_ONLY_FOR_TRAINING = _GENERATOR, "teacher.", "to_teacher."


@dataclass(frozen=True, eq=False)
class Pretrained:
    name: str
    config: ModelConfig
    params: dict[str, np.ndarray] = field(repr=False)
    tokenizer: Tokenizer = field(repr=False)
    pairs: str  # What the pair head was trained to tell: "nsp", "sop", or "none" if there is no such head.
    history: dict[str, Any] = field(default_factory=dict, repr=False)  # Of its run, where that is known.
    head: Head | None = None  # If it is fine-tuned.
    generator: "Pretrained | None" = field(default=None, repr=False)  # If it comes from an ELECTRA run.

    def __post_init__(self) -> None:
        object.__setattr__(self, "tokenizer", self.tokenizer.with_separators(self.config.pair_separators))

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.params.values())

    @property
    def objective(self) -> dict[str, Any]:
        """The settings under which all its heads go on training."""
        share = self.history["config"]["objective"]["generator_share"] if self.generator else None
        return {"pairs": self.pairs, "generator_share": share}

    @property
    def run_params(self) -> dict[str, np.ndarray]:
        """With the generator's, as a run names them."""
        theirs = self.generator.params if self.generator else {}
        return self.params | {
            _GENERATOR + name: x for name, x in theirs.items() if not name.startswith(_SHARED)
        }

    @property
    def trained_length(self) -> int:
        """The longest row of its training, where that is known, and otherwise its limit."""
        if self.head and self.head.seq_len:
            return self.head.seq_len
        if "config" in self.history:
            return Config.model_validate(self.history["config"]).longest_row
        return self.config.max_positions

    def mask_filler(self) -> "Pretrained":
        """Itself, or ELECTRA's generator."""
        if "mlm.bias" not in self.params and self.generator is None:
            raise InputError(
                f"{self.name} has no masked-language head, so its predictions would be random. "
                "Train one first with `bert-jax pretrain --init`."
            )
        return self.generator or self


def read_run(folder: RunFolder, step: int | None = None) -> Pretrained:
    facts, checkpoint = folder.facts(), _choose_checkpoint(folder, step)
    tokenizer = load_tokenizer(folder.tokenizer)
    if tokenizer.fingerprint != checkpoint.tokenizer_fingerprint:
        raise InputError(
            f"{folder.tokenizer} is not the tokenizer that this run used. Put the original back."
        )
    config = folder.config()
    scored = [
        line for line in read_metrics(folder.path) if line["step"] <= checkpoint.step and "eval_loss" in line
    ]
    scores = {k: v for k, v in scored[-1].items() if k.startswith(("step", "eval_"))} if scored else {}
    if "scores" in checkpoint.groups:  # The best epoch's, which outlive the lines that a resumed run drops.
        scores = {"step": checkpoint.step} | {
            f"eval_{k}": float(v) for k, v in checkpoint.groups["scores"].items()
        }
    history = {
        "step": checkpoint.step,
        "config": config.model_dump(mode="json"),
        "corpora": [corpus.model_dump() for corpus in facts.corpora],
        "scores": scores,
    }
    stored, head, generator = checkpoint.groups["params"], facts.head, None
    params = {name: x for name, x in stored.items() if not name.startswith(_ONLY_FOR_TRAINING)}
    if share := config.objective.generator_share:
        own = {
            n.removeprefix(_GENERATOR): x for n, x in stored.items() if n.startswith((_GENERATOR, _SHARED))
        }
        generator = Pretrained(
            f"{folder.path.name}-generator", config.model.generator(share), own, tokenizer, "none", history
        )
    if head and head.no_answer_threshold is not None and "eval_no_answer_threshold" in scores:
        head = head.model_copy(update={"no_answer_threshold": scores["eval_no_answer_threshold"]})
    return Pretrained(
        folder.path.name, config.model, params, tokenizer, config.objective.pairs, history, head, generator
    )


def _choose_checkpoint(folder: RunFolder, step: int | None) -> Checkpoint:
    best, steps = list_steps(folder.best), list_steps(folder.checkpoints)
    if step in best:
        return read_checkpoint(folder.best, step)
    if step in steps:
        return read_checkpoint(folder.checkpoints, step, ["params"])
    if step is not None and (kept := sorted({*best, *steps})):
        raise InputError(
            f"{folder.path} has no checkpoint at step {step}. It has: {', '.join(map(str, kept))}."
        )
    checkpoint = read_newest(folder.best) or read_newest(folder.checkpoints, ["params"])
    if checkpoint is None:
        raise InputError(f"{folder.path} has no checkpoint yet. Let its run go on until it has saved one.")
    return checkpoint
