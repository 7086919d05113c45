"""A config, weights and a tokenizer: what passes between runs, exports and the Hub."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bert_jax.checkpoint import list_steps, read_checkpoint, read_newest
from bert_jax.config import ModelConfig
from bert_jax.errors import InputError
from bert_jax.metrics import read_metrics
from bert_jax.run_folder import RunFolder
from bert_jax.tokenization import Tokenizer, load_tokenizer


@dataclass(frozen=True)
class Pretrained:
    name: str
    config: ModelConfig
    params: dict[str, np.ndarray] = field(repr=False)
    tokenizer: Tokenizer = field(repr=False)
    pairs: str  # What the pair head was trained to tell: "nsp", "sop", or "none" if there is no such head.
    history: dict[str, Any] = field(default_factory=dict, repr=False)  # Of its run, where that is known.

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.params.values())

    def require_mlm_head(self) -> None:
        if "mlm.bias" not in self.params:
            raise InputError(
                f"{self.name} has no masked-language head, so its predictions would be random. "
                "Train one first with `bert-jax pretrain --init`."
            )


def read_run(folder: RunFolder, step: int | None = None) -> Pretrained:
    facts, steps = folder.facts(), list_steps(folder.checkpoints)
    if step is not None and steps and step not in steps:
        raise InputError(
            f"{folder.path} has no checkpoint at step {step}. It has: {', '.join(map(str, steps))}."
        )
    checkpoint = (
        read_checkpoint(folder.checkpoints, step, ["params"])
        if step in steps
        else read_newest(folder.checkpoints, ["params"])
    )
    if checkpoint is None:
        raise InputError(f"{folder.path} has no checkpoint yet. Let its run go on until it has saved one.")
    tokenizer = load_tokenizer(folder.tokenizer)
    if tokenizer.fingerprint != checkpoint.tokenizer_fingerprint:
        raise InputError(
            f"{folder.tokenizer} is not the tokenizer that this run used. Put the original back."
        )
    config = folder.config()
    scored = [
        line for line in read_metrics(folder.path) if line["step"] <= checkpoint.step and "eval_loss" in line
    ]
    history = {
        "step": checkpoint.step,
        "config": config.model_dump(mode="json"),
        "corpora": [corpus.model_dump() for corpus in facts.corpora],
        "scores": {k: v for k, v in scored[-1].items() if k.startswith(("step", "eval_"))} if scored else {},
    }
    params = checkpoint.groups["params"]
    return Pretrained(folder.path.name, config.model, params, tokenizer, config.objective.pairs, history)
