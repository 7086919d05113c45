"""Scores each epoch on the dev set, and keeps the weights of the best."""

from collections.abc import Callable

import numpy as np
from jax.sharding import Mesh

from bert_jax import hosts
from bert_jax.checkpoint import CheckpointWriter, discard_after, read_newest
from bert_jax.files import Path
from bert_jax.inference.engine import Engine
from bert_jax.inference.predictions import predictions_from
from bert_jax.inference.session import by_example
from bert_jax.model.blueprint import Params
from bert_jax.runs.finetuning.dataset import Dataset
from bert_jax.sharding import place, sharding


class Judge:
    def __init__(self, dataset: Dataset, engine: Engine, mesh: Mesh, folder: Path, *, tunes: bool) -> None:
        """If it `tunes`, each epoch is scored at the no-answer threshold that suits it best."""
        self._dataset, self._engine, self._mesh, self._tunes = dataset, engine, mesh, tunes
        self._writer = CheckpointWriter(folder, 1, dataset.problem.tokenizer.fingerprint)
        kept = read_newest(folder, ["scores"])
        self._step, self._rank = (
            (kept.step, self._rank_of(kept.groups["scores"])) if kept else (0, (-np.inf,))
        )
        hosts.exchange(None)
        hosts.on_leader(lambda: discard_after(folder, self._step))

    def __call__(self, params: Params, step: int, after_batch: Callable[[], None]) -> dict[str, float]:
        problem, dev = self._dataset.problem, self._dataset.dev
        outputs = by_example(lambda windows: self._engine(params, windows, after_batch), dev.windows)
        if not all(np.isfinite(x).all() for own in outputs for x in own):
            return {"loss": np.nan}
        scores = {"loss": problem.loss(dev.all_windows, [x for own in outputs for x in own])}
        scores |= problem.score(dev.examples, predictions_from(problem, dev.examples, dev.windows, outputs))
        at_best = {name[5:]: scores.pop(name) for name in list(scores) if name.startswith("best_")}
        scores |= at_best if self._tunes else {}
        # A resumed run passes again the epochs that it has judged already.
        if hosts.on_leader(lambda: step > self._step and self._rank_of(scores) > self._rank):
            self._step, self._rank = step, self._rank_of(scores)
            stored = {name: np.array(score, np.float32) for name, score in scores.items()}
            stored = place(stored, dict.fromkeys(stored, sharding(self._mesh)))
            self._writer.save(step, {"params": params, "scores": stored})
            self._writer.wait()  # Before the run's own checkpoint can say that this epoch is done.
        return scores

    def _rank_of(self, scores: Params) -> tuple[float, ...]:
        """As precise as it is stored. The loss settles a tie."""
        return float(np.float32(scores[self._dataset.metric])), -float(np.float32(scores["loss"]))
