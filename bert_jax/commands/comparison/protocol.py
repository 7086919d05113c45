"""How a task is scored in a comparison: on a set that chose nothing, with its baselines on the same set.

That set is the task's `dev`, or else a held-out tenth of its `train`. Given `dev`, the tenth is free to pick
the epoch and any thresholds, if it is large enough. Otherwise nothing is picked, and the last step is scored.
A classifier's few examples all train, and with no `dev` are scored by cross-validation.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bert_jax.commands.comparison.suite import SuiteTask
from bert_jax.commands.finetune import FinetuneResult, finetune
from bert_jax.config.task import DevSet
from bert_jax.data.labelled.examples import Predictions
from bert_jax.errors import InputError
from bert_jax.evaluation.evaluator import Evaluator
from bert_jax.inference.models import SearchPrompts, load_model
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.runs.finetuning import dataset_for
from bert_jax.runs.frozen_vectors import FrozenVectors
from bert_jax.runs.recipe import finetuning_config
from bert_jax.runs.request import finetuning_request
from bert_jax.storage.files import Path
from bert_jax.tasks.parts.dataset import Dataset
from bert_jax.tasks.task import task_named

_FOR_SCORING = (
    *("text.", "speed.", "task.labels", "task.unlabelled"),
    *("task.text_column", "task.second_column", "task.label_column", "task.long_texts"),
)


class Scored(NamedTuple):
    """One model on one task."""

    result: FinetuneResult
    scores: list[float]  # Of each seed.
    scored_on: DevSet
    baseline: float | None  # That of the task, such as a constant answer.
    bag_of_words: float | None
    frozen_vectors: float | None  # That of a linear model on this model's vectors.

    @property
    def picked_by(self) -> DevSet | None:
        return self.result.dev_set if self.result.dev_set.chooses else None


@dataclass(frozen=True)
class ScoredByItsRuns:
    """The runs get the task's `dev`, and their dev scores are the result."""

    task: SuiteTask

    def run(self, model: Pretrained, folder: Path, seeds: int) -> Scored:
        result = _finetune(self.task, model, folder, seeds)
        metric, others = result.metric, result.alternatives
        scores, baseline = [run[metric] for run in result.runs], result.metrics.get(f"baseline_{metric}")
        return Scored(
            result, scores, result.dev_set, baseline, others.get("bag_of_words"), others.get("frozen_vectors")
        )


@dataclass(frozen=True)
class ScoredAfterwards:
    """The runs never see the task's `dev`. Each finished one is scored on it, as `evaluate` would."""

    task: SuiteTask
    scored_on: DevSet
    bag_of_words: float | None

    def run(self, model: Pretrained, folder: Path, seeds: int) -> Scored:
        result = _finetune(replace(self.task, dev=None), model, folder, seeds)
        settings = {key: x for key, x in self.task.overrides.items() if key.startswith(_FOR_SCORING)}
        found = [
            load_model(run["out"]).score(self.task.dev, SearchPrompts(), settings) for run in result.runs
        ]
        scores = [of_seed[result.metric] for of_seed in found]
        baseline = found[0].get(f"baseline_{result.metric}")
        return Scored(
            result, scores, self.scored_on, baseline, self.bag_of_words, self._frozen_vectors(model)
        )

    def _frozen_vectors(self, model: Pretrained) -> float | None:
        if not task_named(self.task.task).data.has_classes:
            return None
        with quietly():
            picking, whole = read_task(replace(self.task, dev=None), model), read_task(self.task, model)
        if not FrozenVectors.suits(model, picking):
            return None
        frozen = FrozenVectors(model, picking)
        return _scored_afterwards(
            picking, whole, frozen.predictions(picking.dev), lambda _: frozen.predictions(whole.dev)
        )


def choose_protocol(task: SuiteTask, model: Pretrained) -> ScoredByItsRuns | ScoredAfterwards:
    """The split is the same for every model, so any will do."""
    if (picking := _picking_split(task, model)) is None:
        return ScoredByItsRuns(replace(task, overrides=task.overrides | {"task.keep_last": True}))
    whole = read_task(task, model)  # It warns of dev examples that are in the training data too.
    scored_on = whole.dev_set.model_copy(update={"chooses": False})
    return ScoredAfterwards(task, scored_on, _bag_of_words(picking, whole))


def read_task(task: SuiteTask, model: Pretrained) -> Dataset:
    config = finetuning_config(finetuning_request(task.task, model.name, overrides=task.overrides), model)
    return dataset_for(config, model, task.train, task.dev)


def _picking_split(task: SuiteTask, model: Pretrained) -> Dataset | None:
    """None unless a tenth of `train` can pick the epoch for a model that is scored on `dev`."""
    if task.dev is None or not task_named(task.task).data.independent_examples:
        return None
    try:
        with quietly():
            dataset = read_task(replace(task, dev=None), model)
    except InputError:  # The files have been checked, so there are too few examples to hold out any.
        return None
    return dataset if dataset.dev_set.chooses else None


def _bag_of_words(picking: Dataset, whole: Dataset) -> float | None:
    if (predictions := picking.evaluator.bag_of_words(picking.train.examples)) is None:
        return None
    return _scored_afterwards(
        picking, whole, predictions, lambda x: x.bag_of_words(picking.train.examples) or []
    )


def _scored_afterwards(
    picking: Dataset, whole: Dataset, of_the_tenth: Predictions, predict: Callable[[Evaluator], Predictions]
) -> float:
    """Like the models, a baseline learns from nine tenths, and fits any thresholds to the last."""
    head = picking.tuned_head(*picking.dev_scores(of_the_tenth))
    evaluator = picking.evaluator_for(head, whole.dev.examples)
    return evaluator.score(predict(evaluator))[picking.metric]


def _finetune(task: SuiteTask, model: Pretrained, folder: Path, seeds: int) -> FinetuneResult:
    if seeds == 1:  # Where it would be among several, so that more can be added.
        folder /= f"seed-{task.overrides.get('seed', 0)}"
    files: dict[str, Any] = {"train": task.train, "dev": task.dev}
    return finetune(task.task, model, **files, out=folder, seeds=seeds, overrides=task.overrides)
