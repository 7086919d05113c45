"""One fine-tuning run: opens its folder, and gives the loop its state, batches and evaluator."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from bert_jax.checkpoint import Checkpoint, list_steps, read_newest
from bert_jax.config import Config
from bert_jax.config.task import LEAST_DEV_EXAMPLES
from bert_jax.distributed import hosts
from bert_jax.distributed.sharding import place
from bert_jax.errors import InputError
from bert_jax.run_folder.folder import RunFolder, RunMetadata
from bert_jax.run_folder.metrics import Callback
from bert_jax.runs.build import loop_for
from bert_jax.runs.ending import check_finished
from bert_jax.runs.finetuning.dataset import Dataset
from bert_jax.runs.finetuning.evaluator import Evaluator
from bert_jax.runs.finetuning.origin import Origin
from bert_jax.runs.finetuning.trainer import Trainer
from bert_jax.runs.resume_check import check_continues
from bert_jax.runs.seen_data import file_roles
from bert_jax.runs.setup import check_hosts_agree, resume_point
from bert_jax.storage.files import write_json

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    scores: dict[str, float]  # Of the epoch that is the model, with its `step`.
    already_finished: bool


def run_finetuning(
    config: Config,
    origin: Origin,
    dataset: Dataset,
    folder: RunFolder,
    devices: Sequence[Any],
    callbacks: Sequence[Callback] = (),
) -> Outcome:
    start, train, trainer = origin.model, config.train, Trainer(config, dataset, devices)
    checkpoint = _open(config, origin, dataset, folder)
    if trains := checkpoint is None or checkpoint.step < (folder.metadata().stopped_at or train.steps):
        train_step, steps_in_epoch = trainer.train_step, trainer.epochs.steps_in_epoch
        trainer.check_kernel()
        log.info(
            f"{len(dataset.train.examples):,} examples, {train.steps / steps_in_epoch:.3g} epochs of "
            f"{steps_in_epoch:,} steps at a rate of {train.learning_rate:g}; "
            f"{len(devices)} x {devices[0].device_kind}. Writing to {folder.path}."
        )
        if frozen := config.task.frozen_layers:
            log.info(
                f"With the embeddings and {frozen} layer(s) frozen, {train_step.parameters:,} weights train."
            )
        if not dataset.dev_set.chooses:
            _say_why_nothing_is_chosen(dataset)
        if checkpoint:
            log.info("Resuming from step %s.", f"{checkpoint.step:,}")
            state, step = place(checkpoint.groups, train_step.shardings), checkpoint.step
        else:
            state, step = trainer.initial_state(start), 0
        evaluator = Evaluator(dataset, train_step, folder, start.tokenizer.fingerprint)
        loop = loop_for(
            train_step,
            trainer.layout,
            trainer.source,
            evaluator,
            state,
            step,
            folder,
            start.tokenizer,
            callbacks,
        )
        loop.stops_early = evaluator.stops_early
        check_finished(loop.run(), loop, folder)
    if stopped_at := folder.metadata().stopped_at:
        log.info(
            f"The run stopped early, at step {stopped_at:,} of {train.steps:,}: "
            f"{config.task.patience} dev score(s) in a row gave no better {dataset.metric}."
        )
    return Outcome(_best_scores(folder), not trains)


def _say_why_nothing_is_chosen(dataset: Dataset) -> None:
    effect = "the last step will be the model" + ", and task.patience is not used" * bool(
        dataset.settings.patience
    )
    if dataset.dev_set.too_small:
        log.warning(
            f"A dev set of {dataset.dev_set.size} is too small to pick an epoch or a threshold, so {effect}. "
            f"That takes a --dev of {LEAST_DEV_EXAMPLES} examples, or ten times as many in --train."
        )
    else:
        log.info(f"With task.keep_last, {effect}.")


def _open(config: Config, origin: Origin, dataset: Dataset, folder: RunFolder) -> Checkpoint | None:
    check_hosts_agree(config, folder)
    check_continues(folder, config)
    stored = folder.metadata() if folder.exists() else RunMetadata(setup={})
    metadata = RunMetadata(
        setup={"preset": origin.preset} if origin.preset else {},
        data_version=dataset.data_version,
        model_defaults=origin.defaults,
        loaded_fingerprints=origin.fingerprints,
        dev_set=dataset.dev_set,
        file_roles=stored.file_roles | file_roles(config, dev_chooses=dataset.dev_set.chooses),
        tokenizer_fingerprint=origin.model.tokenizer.fingerprint,
        corpora=[dataset.train.metadata()],
        eval_corpora=[dataset.dev.metadata()],
        head=dataset.spec.head,
        bag_of_words=hosts.on_leader(lambda: stored.bag_of_words or dataset.bag_of_words),
        # A run that was killed before it saved that step has yet to reach it again.
        stopped_at=stored.stopped_at if stored.stopped_at in list_steps(folder.checkpoints) else None,
    )

    def claim() -> None:
        if not (folder.exists() and folder.metadata().started):
            folder.write_metadata(RunMetadata(setup={}))
            origin.model.tokenizer.save(folder.tokenizer)
            write_json(folder.samples_file, dataset.dev.samples())
            if dataset.mined:
                write_json(folder.negatives_file, {"mined": dataset.mined})

    hosts.exchange(None)  # Every process must have read the folder before process 0 changes it.
    hosts.on_leader(claim)
    return resume_point(folder, config, metadata)


def _best_scores(folder: RunFolder) -> dict[str, float]:
    if (best := read_newest(folder.best, ["scores"])) is None:
        raise InputError(f"{folder.best} has been removed, and the best epoch with it. Choose another --out.")
    # By way of `str`, a float32 gains no spurious digits.
    return {"step": best.step} | {name: float(str(score)) for name, score in best.groups["scores"].items()}
