"""Scores a model on fixed rows."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from bert_jax.distributed.sharding import parts, place, sharding
from bert_jax.model.weights import Params
from bert_jax.training.loss import Loss
from bert_jax.training.step import scoring_step


class Scorer:
    def __init__(self, loss_def: Loss, mesh: Mesh, rows: Any, batch_size: int) -> None:
        """`rows` is one batch of any size, the same on every host."""
        shards = parts(mesh, "batch")
        self._rows, self._count = rows, len(rows.tokens.ids)
        self._batch_size = -(-min(batch_size, self._count) // shards) * shards
        self._loss_def, self._step = loss_def, scoring_step(loss_def, mesh)
        self._shardings = jax.tree.map(lambda _: sharding(mesh, "batch"), rows)

    def __call__(self, params: Params, after_batch: Callable[[], None] = lambda: None) -> dict[str, float]:
        """The mean of each score that had anything to count, and `loss`, the weighted sum of the losses."""
        totals: dict[str, Any] = defaultdict(lambda: np.zeros(2))
        for start in range(0, self._count, self._batch_size):
            batch = place(self._batch_at(start), self._shardings)
            for name, sum_and_count in jax.device_get(self._step(params, batch)).items():
                totals[name] += sum_and_count
            after_batch()
        scores = {name: float(total / count) for name, (total, count) in totals.items() if count}
        terms = {name.removesuffix("_loss"): x for name, x in scores.items() if name.endswith("_loss")}
        loss = sum(self._loss_def.loss_weights.get(name, 1.0) * term for name, term in terms.items())
        return {"loss": loss} | scores | self._loss_def.derived_scores(scores)

    def _batch_at(self, start: int) -> Any:
        """The last batch is filled up with padding, which has no weight."""
        missing = max(start + self._batch_size - self._count, 0)
        return jax.tree.map(
            lambda x: np.pad(x[start : start + self._batch_size], ((0, missing), (0, 0))), self._rows
        )
