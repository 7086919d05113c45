"""Scores each epoch on the dev set, keeps the weights of the chosen one, and says when to stop early."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bert_jax.checkpoint import CheckpointWriter, discard_after, read_newest
from bert_jax.distributed import hosts
from bert_jax.distributed.sharding import place, sharding
from bert_jax.inference.breakdown import breakdown
from bert_jax.inference.engine import Engine
from bert_jax.inference.generator import Generator
from bert_jax.inference.session import by_example
from bert_jax.model.definition import Params
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs.finetuning.dataset import Dataset, Split
from bert_jax.storage.files import write_json
from bert_jax.tasks.finetuning import spec_of
from bert_jax.tasks.task_spec import Prediction, TaskSpec
from bert_jax.training.scoring import Scorer
from bert_jax.training.step import TrainStep

_OUTPUTS_AT_ONCE = 2**25
_TOKENS_ON_A_DEVICE = 2048


class DevResult(NamedTuple):
    scores: dict[str, float]  # If the model's outputs are not finite, only a `loss` of NaN.
    tuned: dict[str, Any]  # The fields of the head that were fitted to get them.
    predictions: list[Prediction]  # From before that.


class DevScorer:
    def __init__(self, dataset: Dataset, step: TrainStep) -> None:
        self._dataset = dataset
        self._engine: Engine | Generator
        self._scorer, spec, task = None, dataset.spec, step.task
        if spec.head.generation:  # What it writes says nothing of the loss, which takes a pass of its own.
            self._engine = Generator(step.config.model, task.compute, dataset.tokenizer, spec.head.generation)
            epochs = spec.epochs(dataset.dev.examples, dataset.dev.chunks, step.config)
            rows = max(_TOKENS_ON_A_DEVICE // epochs.row_length, 1) * step.mesh.size
            self._scorer = Scorer(task, step.mesh, epochs.everything(), step.config.eval.batch_size or rows)
        else:
            self._engine = Engine(task.model_def, task.compute, per_token=spec.per_token)

    def __call__(self, params: Params, after_batch: Callable[[], None]) -> DevResult:
        predictions, loss = self.predict(self._dataset.spec, params, after_batch)
        if not predictions:
            return DevResult({"loss": np.nan}, {}, [])
        scores, tuned = self._dataset.dev_scores(predictions)
        return DevResult({"loss": loss} | scores, tuned, predictions)

    def predict(
        self, spec: TaskSpec, params: Params, after_batch: Callable[[], None]
    ) -> tuple[list[Prediction], float]:
        """With the loss. There are none if an output is not finite. Very many classes go in parts."""
        dev, size = self._dataset.dev, max(_OUTPUTS_AT_ONCE // spec.outputs, 1)
        predictions, losses, weights = list[Prediction](), [], []
        for start in range(0, len(dev.examples), size):
            part = Split(dev.examples[start : start + size], dev.chunks[start : start + size])
            outputs = by_example(lambda chunks: self._engine(params, chunks, after_batch), part.chunks)
            if not all(np.isfinite(x).all() for own in outputs for x in own):
                return [], np.nan
            predictions += map(spec.predict_for_scoring, part.examples, part.chunks, outputs)
            if self._scorer is None:
                losses.append(spec.dev_loss(part.all_chunks, [x for own in outputs for x in own]))
                weights.append(len(part.examples) / len(dev.examples))
        loss = self._scorer(params, after_batch)["loss"] if self._scorer else float(np.dot(losses, weights))
        return predictions if self._scorer is None or np.isfinite(loss) else [], loss


class Evaluator:
    def __init__(self, dataset: Dataset, step: TrainStep, folder: RunFolder, fingerprint: str) -> None:
        self._dataset, self._train_step, self._folder = dataset, step, folder
        self._score = DevScorer(dataset, step)
        self._writer = CheckpointWriter(folder.best, 1, fingerprint)
        best = read_newest(folder.best, ["scores"])
        self._step = best.step if best else 0
        self._rank = self._rank_of(best.groups["scores"]) if best else (-np.inf,)
        hosts.exchange(None)
        hosts.on_leader(lambda: discard_after(folder.best, self._step))

    def __call__(self, params: Params, step: int, after_batch: Callable[[], None]) -> dict[str, float]:
        scores, tuned, _ = result = self._score(params, after_batch)
        if self._dataset.metric not in scores:
            return scores
        # A resumed run may repeat the best epoch, whose weights and tuned fields are stored already.
        if tuned and step != self._step:
            hosts.on_leader(lambda: self._folder.write_tuned(step, tuned))
        if hosts.on_leader(lambda: step > self._step and self._is_chosen(step, scores)):
            self._step, self._rank = step, self._rank_of(scores)
            stored = {name: np.array(score, np.float32) for name, score in scores.items()}
            stored = place(stored, dict.fromkeys(stored, sharding(self._train_step.mesh)))
            self._writer.save(step, {"params": params, "scores": stored})
            self._writer.wait()  # Before the run's own checkpoint can say that this epoch is done.
        if step == self._step:
            self._write_breakdown(result, params, after_batch)
        return scores

    def stops_early(self, step: int) -> bool:
        """It depends only on the stored best step, and so is the same on every host and after a resume."""
        config, folder = self._train_step.config, self._folder
        patience = config.task.patience if self._dataset.dev_set.chooses else None
        if not patience or step - self._step < patience * config.eval.every_steps:
            return False
        hosts.on_leader(lambda: folder.update_metadata(stopped_at=step))
        return True

    def _write_breakdown(self, result: DevResult, params: Params, after_batch: Callable[[], None]) -> None:
        """Of the model as `load_model` will give it, with what was fitted to the dev set."""
        spec, predictions = self._dataset.spec, result.predictions
        head = spec.head.tuned({f"eval_{name}": x for name, x in result.scores.items()}, result.tuned)
        if hosts.on_leader(lambda: head != spec.head):
            spec = spec_of(head)
            spec.label_ids = self._dataset.spec.label_ids
            predictions = self._score.predict(spec, params, after_batch)[0]
        if hosts.is_leader():
            found = breakdown(spec, self._dataset.dev.examples, predictions)
            write_json(self._folder.breakdown_file, {"step": self._step} | found)

    def _is_chosen(self, step: int, scores: dict[str, float]) -> bool:
        if self._dataset.dev_set.chooses:
            return self._rank_of(scores) > self._rank
        return step == self._train_step.config.train.steps

    def _rank_of(self, scores: Mapping[str, Any]) -> tuple[float, ...]:
        """Rounded to float32, as stored scores are. The loss breaks a tie."""
        return float(np.float32(scores[self._dataset.metric])), -float(np.float32(scores["loss"]))
