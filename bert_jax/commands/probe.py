"""`pretrain --probe`: at an evaluation, fine-tunes a copy of the weights briefly and scores it."""

import dataclasses
import hashlib
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from bert_jax.checkpoint import list_steps
from bert_jax.commands.overlap_probe import overlap_records
from bert_jax.config import Config, TaskConfig, load_config
from bert_jax.config.adaptation import ProbeFacts
from bert_jax.config.loading import given_settings
from bert_jax.config.task import OVERLAP
from bert_jax.distributed import hosts
from bert_jax.errors import InputError, ResumableError
from bert_jax.interop.families import family_of
from bert_jax.model.weights import Params
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs.finetuning import dataset_for
from bert_jax.runs.origin import report_change
from bert_jax.runs.recipe import finetuning_config
from bert_jax.runs.request import Request
from bert_jax.runs.trainer import Trainer
from bert_jax.tasks.pretraining.inputs import Inputs
from bert_jax.tasks.task import evident_task, task_named
from bert_jax.training.signals import Watchdog

log = logging.getLogger(__name__)

_SHARED_SETTINGS = "task.", "text.", "speed.", "mesh.", "train.stall_minutes"
_OF_THE_CORPUS = "text.field", "text.layout"
_COLUMNS = {"text_column", "second_column", "label_column"}  # What they lead to is compared by content.
_MOST_DEV_EXAMPLES, _EXAMPLES_FOR_A_STEP = 1000, 32


def probe_settings(config: Config) -> dict[str, Any]:
    """Those of its fine-tuning. It reads the file, so that a bad one is refused before text is prepared."""
    every, evaluated = config.eval.probe_every_steps, config.eval.every_steps
    if every and every % evaluated:
        raise InputError(
            f"The probe runs at evaluations, so eval.probe_every_steps ({every:,}) should be a multiple of "
            f"eval.every_steps ({evaluated:,}). Change either."
        )
    chosen = given_settings(config)
    settings = {k: x for k, x in chosen.items() if k.startswith(_SHARED_SETTINGS) and k not in _OF_THE_CORPUS}
    settings |= {"init": "the run", "train.steps": config.eval.probe_steps}
    file = str(config.eval.probe)
    if file == OVERLAP:
        if config.eval.probe_task or config.task != TaskConfig():
            raise InputError(f"--probe {OVERLAP} makes its own examples. Leave out --probe-task and task.*.")
        return {key: value for key, value in settings.items() if not key.startswith("text.")}
    reading = load_config(Config(), settings | {"task.name": (task := config.eval.probe_task)})
    if task:
        with quietly():
            task_named(task).data.read(reading, file)
    return settings | {"task.name": task or evident_task(file, reading)}


def probe_model(
    settings: dict[str, Any], run: Config, devices: Sequence[Any], model: Pretrained
) -> tuple[float, ProbeFacts]:
    """The score of any model on the run's probe."""
    request = _request(settings)
    with quietly():
        dataset = dataset_for(finetuning_config(request, model), model, str(run.eval.probe))
    dataset = dataset.sampled(*_most_examples(run))
    scores = Trainer(finetuning_config(request, model, dataset), dataset, devices).fit_and_score(model)
    if not scores:
        raise ResumableError("The probe was stopped, or diverged. Run the same command to try it again.")
    return scores[dataset.metric], ProbeFacts(metric=dataset.metric, examples=len(dataset.dev.examples))


def _request(settings: dict[str, Any]) -> Request:
    """Unknown text must not keep a run from resuming, so `Probe._record_in` checks it for a new run only."""
    # It measures how far fine-tuning takes the model, quickly, and on examples that are held out.
    usual: dict[str, Any] = {"eval.every_steps": settings["train.steps"]}
    if task_named(settings["task.name"]).data.has_classes:
        usual |= {"task.method": "full", "task.long_texts": "truncate"}
    given = {key: x for key, x in settings.items() if x is not None or key not in usual}
    return Request(load_config(Config(), usual | given | {"text.allow_unknown": True}), {})


def _most_examples(run: Config) -> tuple[int, int]:
    """To train on, and to score."""
    return _EXAMPLES_FOR_A_STEP * run.eval.probe_steps, _MOST_DEV_EXAMPLES


class Probe:
    def __init__(
        self, settings: dict[str, Any], folder: RunFolder, devices: Sequence[Any], run: Config, inputs: Inputs
    ) -> None:
        if not inputs.eval_streams():
            raise InputError("The probe runs at evaluations, but no text is held out. Give --eval-data.")
        tokenizer = inputs.tokenizer.with_separators(family_of(run.model).separators)
        history = {"config": run.model_dump(mode="json")}
        self._run = run
        self._model = Pretrained("the run", run.model, {}, tokenizer, run.objective.heads, history)
        self._name = OVERLAP if run.eval.probe == OVERLAP else None
        data: tuple[Any, Any] = str(run.eval.probe), None
        if self._name:
            data = overlap_records(inputs.eval_streams(), tokenizer, _most_examples(run))
            settings = settings | {
                "task.name": evident_task(data[0][:_MOST_DEV_EXAMPLES], load_config(Config(), settings))
            }
        request = _request(settings)
        try:
            with quietly() if self._name else nullcontext():
                dataset = dataset_for(finetuning_config(request, self._model), self._model, *data)
        except InputError as error:
            raise InputError(
                f"{run.eval.probe} cannot be the probe, as `finetune` would say: {error}"
            ) from error
        dataset = dataset.sampled(*_most_examples(run))
        examples = dataset.train.metadata().fingerprint + dataset.dev.metadata().fingerprint
        if len(set(hosts.exchange(examples))) > 1:
            raise InputError(f"The hosts read different examples from {run.eval.probe}. Give all one file.")
        config = finetuning_config(request, self._model, dataset)
        self._trainer = Trainer(config, dataset, devices)
        log.info(
            f"The probe is `{config.task.name}`: {config.train.steps:,} steps on "
            f"{len(dataset.train.examples):,} examples, scored on {len(dataset.dev.examples):,} others that "
            "are held out. Those pick no step"
            + (", but any thresholds are fitted to them." if dataset.dev_set.chooses else " or threshold.")
        )
        if dataset.dev_set.too_small:
            log.warning(
                f"With only {dataset.dev_set.size} held-out examples, the probe's score means little."
            )
        self._record_in(folder)

    def _record_in(self, folder: RunFolder) -> None:
        """Stores what its scores come from, after comparing that with the run's earlier probe."""
        dataset, config = self._trainer.dataset, self._trainer.config
        made_by = dataset.train.metadata().fingerprint, dataset.dev.metadata().fingerprint, config.train.steps
        settings = sorted(
            config.task.model_dump(exclude_defaults=True, exclude={*_COLUMNS, "method", "long_texts"}).items()
        )
        fingerprint = hashlib.sha256(ascii((made_by, settings)).encode()).hexdigest()[:32]
        metadata, steps = folder.metadata(), list_steps(folder.checkpoints)
        if not steps and not self._name:
            strict = load_config(config, {"text.allow_unknown": self._run.text.allow_unknown})
            data = type(dataset.data)(dataset.model.head, strict, self._model.tokenizer)
            data.check_text(self._model, dataset.train.examples, dataset.dev.examples)
        if steps and metadata.probe_fingerprint not in (None, fingerprint):
            is_finished = max(steps) >= self._run.train.steps
            report_change(folder, f"--probe {self._run.eval.probe}", is_finished=is_finished)
        hosts.exchange(None)  # Every process must have read the folder before process 0 changes it.
        hosts.on_leader(lambda: folder.update_metadata(probe_fingerprint=fingerprint))

    def __call__(self, params: Params, step: int) -> dict[str, float]:
        """`probe_METRIC`, and as its baseline the better of a bag of words and a constant answer."""
        if self._run.adapt.enabled:  # It probes both models at the end, with `probe_model`.
            return {}
        if step % (self._run.eval.probe_every_steps or 1) and step != self._run.train.steps:
            return {}
        with Watchdog(60 * self._run.train.stall_minutes) as watchdog:
            model = dataclasses.replace(self._model, params=params)
            scores = self._trainer.fit_and_score(model, watchdog.allow_compiling)
        if not scores:
            log.warning(f"The probe of step {step:,} was stopped or diverged, so it has no score.")
            return {}
        dataset, metric = self._trainer.dataset, self._trainer.dataset.metric
        constant = scores[f"baseline_{metric}"]
        baseline = max(dataset.bag_of_words.get(metric, constant), constant)
        name = self._name or metric
        log.info(f"step {step:,} probe: {name} {scores[metric]:.3f} (with no model: {baseline:.3f})")
        return {f"probe_{name}": scores[metric], f"baseline_probe_{name}": baseline}
