"""What a model is trained to do. The step and the loop know a task only through `Task`."""

from typing import Any, Protocol

import jax

from bert_jax.config import ModelConfig
from bert_jax.model.blueprint import Blueprint, Params
from bert_jax.model.dropout import Noise
from bert_jax.model.execution import Execution

FROZEN = "teacher."  # Weights whose names start so are never updated.

Sums = dict[str, jax.Array]
Scores = dict[str, tuple[jax.Array, jax.Array]]


class Task(Protocol):
    """Sums and counts stay apart until the whole batch is in, because a mean of means is wrong."""

    blueprint: Blueprint[Any]
    execution: Execution
    loss_weights: dict[str, float]  # Of the terms that do not count once.

    def batch_shapes(self, rows: int, seq_len: int) -> Any:
        """A batch with a `jax.ShapeDtypeStruct` for each array."""

    def counts(self, batch: Any) -> Sums:
        """For each loss term, the number that its sum is divided by."""

    def losses(self, params: Params, batch: Any, noise: Noise) -> Sums:
        """The sum of each loss term."""

    def flops_per_row(self, seq_len: int) -> float:
        """The matmul work of the forward and backward passes."""


class PretrainingTask(Task, Protocol):
    def scores(self, params: Params, batch: Any) -> Scores:
        """Each held-out score as (sum, count)."""

    def baselines(self, scores: dict[str, float]) -> dict[str, float]:
        """What a model that ignores its input would score, where that follows from the scores."""


def encoder_multiplies(config: ModelConfig, seq_len: int) -> int:
    """For one token, in the forward pass."""
    feed_forward = config.intermediate_size * (3 if config.feed_forward == "geglu" else 2)
    window = min(seq_len, config.local_window or seq_len)
    keys = sum(window if config.is_local(layer) else seq_len for layer in range(config.num_layers))
    return config.hidden_size * (config.num_layers * (4 * config.hidden_size + feed_forward) + 2 * keys)
