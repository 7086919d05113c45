"""Keeps the weights of the epoch that the dev set chooses, and says when to stop early."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bert_jax.checkpoint import CheckpointWriter, read_newest
from bert_jax.checkpoint.writing import discard_after
from bert_jax.distributed import hosts
from bert_jax.distributed.sharding import place, sharding
from bert_jax.model.weights import Params
from bert_jax.run_folder.folder import RunFolder
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.runs.trainer import Trainer
from bert_jax.storage.files import write_json
from bert_jax.tasks.parts.dataset import Dataset

_CLEAR_GAIN, _LEAST_GAIN = 0.02, 0.01  # As a share of the score, and in its own unit.


class BestEpoch:
    def __init__(self, trainer: Trainer, folder: RunFolder) -> None:
        self._trainer, self._dataset, self._folder = trainer, trainer.dataset, folder
        self._writer = CheckpointWriter(folder.best, 1, trainer.dataset.data.tokenizer.fingerprint)
        best = best_scores(folder)
        self._step, self._rank = (int(best["step"]), self._rank_of(best)) if best else (-1, (-np.inf,))
        hosts.exchange(None)
        hosts.on_leader(lambda: discard_after(folder.best, self._step))

    def __call__(self, params: Params, step: int, after_batch: Callable[[], None]) -> dict[str, float]:
        record_bag_of_words(self._folder, self._dataset)
        scores, tuned, _ = result = self._trainer.score(params, after_batch)
        if self._dataset.metric not in scores:
            return scores
        # A resumed run may repeat the best epoch, whose weights and tuned fields are stored already.
        if tuned and step != self._step:
            hosts.on_leader(lambda: self._folder.write_tuned(step, tuned))
        if hosts.on_leader(lambda: step > self._step and self._is_chosen(step, scores)):
            self._step, self._rank = step, self._rank_of(scores)
            stored = {name: np.array(score, np.float32) for name, score in scores.items()}
            stored = place(stored, dict.fromkeys(stored, sharding(self._trainer.train_step.mesh)))
            self._writer.save(step, {"params": params, "scores": stored})
            self._writer.wait()  # Before the run's own checkpoint can say that this epoch is done.
        if step == self._step:
            found = self._trainer.score.breakdown(result, params, after_batch)
            hosts.on_leader(lambda: write_json(self._folder.breakdown_file, {"step": step} | found))
        return scores

    def offer_start(self, params: Params) -> None:
        """Makes the starting model step 0, which stays the model unless a later step does better."""
        scores = self(place(params, self._trainer.train_step.shardings["params"]), 0, lambda: None)
        hosts.on_leader(lambda: self._folder.update_metadata(starting_model=scores))

    def stops_early(self, step: int) -> bool:
        """It depends only on the stored best step, and so is the same on every host and after a resume."""
        config, folder = self._trainer.config, self._folder
        patience = config.task.patience if self._dataset.dev_set.chooses else None
        if not patience or step - max(self._step, 0) < patience * config.eval.every_steps:
            return False
        hosts.on_leader(lambda: folder.update_metadata(stopped_at=step))
        return True

    def _is_chosen(self, step: int, scores: dict[str, float]) -> bool:
        if self._dataset.dev_set.chooses:
            return self._rank_of(scores) > self._rank
        config = self._trainer.config
        is_unproven = self._step == 0 and config.task.method == "linear"
        return step in (0, config.train.steps) and not is_unproven

    def _rank_of(self, scores: Mapping[str, Any]) -> tuple[float, ...]:
        """Rounded to float32, as stored scores are. The loss breaks a tie."""
        score = scores.get(self._dataset.metric, -np.inf)  # An earlier release may not have had the metric.
        return float(np.float32(score)), -float(np.float32(scores["loss"]))


def record_bag_of_words(folder: RunFolder, dataset: Dataset) -> None:
    """The baseline is fitted with the first dev scores, so that it does not delay the first step."""

    def record() -> None:
        if not folder.metadata().bag_of_words and dataset.bag_of_words:
            folder.update_metadata(bag_of_words=dataset.bag_of_words)

    hosts.on_leader(record)


def still_improving(folder: RunFolder, metric: str) -> str | None:
    """A message if a fine-tuning run took all its steps, and its dev score rose clearly in the last third."""
    steps, dev_set, key = folder.config().train.steps, folder.dev_set(), f"eval_{metric}"
    scores = {line["step"]: line[key] for line in read_metrics(folder.path) if line.get(key) is not None}
    earlier = [score for step, score in scores.items() if 3 * step <= 2 * steps]
    if not dev_set or dev_set.too_small or not earlier or steps not in scores:
        return None
    before, last = max(earlier), scores[steps]
    # The rate decays to nothing, so the very last steps are flat even in a run that is far too short.
    if last - before <= max(_CLEAR_GAIN * abs(last), _LEAST_GAIN):
        return None
    return (
        f"The run ended while it was still improving: its dev {metric} rose from {before:.3g} to {last:.3g} "
        "in the last third. Try twice the --epochs, with another --out."
    )


def best_scores(folder: RunFolder) -> dict[str, float] | None:
    """Those of the stored best epoch, with its `step`."""
    if (best := read_newest(folder.best, ["scores"])) is None:
        return None
    # By way of `str`, a float32 gains no spurious digits.
    return {"step": best.step} | {name: float(str(score)) for name, score in best.groups["scores"].items()}
