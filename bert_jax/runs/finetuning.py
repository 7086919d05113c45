"""Gives open runs what fine-tuning needs: the starting model, the dataset, and a loop that keeps the best."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

from bert_jax.checkpoint import list_steps
from bert_jax.config import Config
from bert_jax.config.task import LEAST_DEV_EXAMPLES
from bert_jax.data.readers import Data
from bert_jax.distributed import hosts
from bert_jax.errors import InputError
from bert_jax.evaluation.seen_data import file_roles
from bert_jax.inference.embedder import Embedder
from bert_jax.inference.models import load_model
from bert_jax.interop.families import family_of
from bert_jax.interop.loading import read_run
from bert_jax.model.weights import Params
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder.folder import RunFolder, RunMetadata
from bert_jax.run_folder.metrics import Callback
from bert_jax.runs.best_epoch import BestEpoch, best_scores, record_bag_of_words, still_improving
from bert_jax.runs.cross_validation import cross_validated_logits
from bert_jax.runs.open import Run
from bert_jax.runs.origin import Origin
from bert_jax.runs.recipe import finetuning_config
from bert_jax.runs.request import Request
from bert_jax.runs.resolve import with_vocab_size
from bert_jax.runs.student import cut
from bert_jax.runs.train import build_loop, check_finished
from bert_jax.runs.trainer import Trainer
from bert_jax.storage.files import write_json
from bert_jax.tasks.dev_scoring import DevScorer
from bert_jax.tasks.kinds import declares_vectors
from bert_jax.tasks.parts.data import Sources
from bert_jax.tasks.parts.dataset import Dataset
from bert_jax.tasks.parts.transfer_set import TransferSet
from bert_jax.tasks.reading import read_dataset
from bert_jax.tasks.task import task_named
from bert_jax.tokenization import load_tokenizer

log = logging.getLogger(__name__)


def starting_model(
    request: Request, stored: Config | None, origin: Origin, train: Data, folders: Sequence[RunFolder]
) -> Pretrained:
    """Runs that all have a checkpoint need no other files, even if --init has gone since."""
    config, begun = stored or request.config, [folder for folder in folders if folder.has_begun()]
    if len(begun) == len(folders) and all(list_steps(folder.checkpoints) for folder in begun):
        return read_run(begun[0])
    data = task_named(config.task.name).data
    if (start := origin.load("init")) is None:  # It has no weights, so all are drawn.
        tokenizer = load_tokenizer(begun[0].tokenizer) if begun else data.untrained_tokenizer(config, train)
        model = with_vocab_size(config, tokenizer.vocab_size).model
        start = Pretrained("the new model", model, {}, tokenizer)
    start = cut(start, config)
    config = stored or finetuning_config(request, start)
    separators = family_of(config.model).separators  # The run may make the model sparse.
    start = replace(start, tokenizer=start.tokenizer.with_separators(separators))
    if begun and begun[0].metadata().tokenizer_fingerprint == start.tokenizer.fingerprint:
        return start  # A run keeps the vocabulary that it began with.
    return data.fitted_start(start, config, train)


def dataset_for(
    config: Config,
    start: Pretrained,
    train: Data,
    dev: Data | None = None,
    run: RunFolder | None = None,
    origin: Origin | None = None,
    extra_text: Data | None = None,
) -> Dataset:
    """`run` is one that has begun on this data."""

    @cache
    def miner() -> Embedder:
        settings = {f"speed.{key}": x for key, x in config.speed.model_dump(exclude_defaults=True).items()}
        model = load_model(cast(Pretrained, (origin or Origin(config)).load("task.miner")))
        return model.as_embedder(settings | {"text.allow_unknown": config.text.allow_unknown}, "finetune")

    def search(queries: Any, passages: Any) -> Any:
        return miner().similarities(queries, passages)

    sources = Sources(
        config, start, family_of(config.model), train, dev, search if config.task.miner else None
    )
    teacher = None if run else (origin or Origin(config)).load("task.teacher")
    return read_dataset(replace(sources, teacher=teacher, extra_text=extra_text), run)


def finetune_in(
    run: Run,
    config: Config,
    origin: Origin,
    start: Pretrained,
    dataset: Dataset,
    devices: Sequence[Any],
    callbacks: Sequence[Callback] = (),
    transfer_set: TransferSet | None = None,
) -> dict[str, float]:
    """Trains to the end. Returns the scores of the epoch that is the model, with its `step`."""
    folder, steps, precision = run.folder, config.train.steps, run.precision(config, devices)
    trainer = Trainer(config, dataset, devices, precision, transfer_set)
    _start(run, config, origin, dataset, precision, transfer_set)
    if not run.is_finished:
        trainer.check_kernel()
        _log_summary(trainer, devices, folder)
        # The folds and the run share one pass over the examples, and a resumed run needs none.
        first_weights = cache(partial(trainer.first_weights, start))
        if dataset.dev_set.folds:
            logits = cross_validated_logits(trainer, first_weights, folder, has_trained=run.step > 0)
            trainer.score = DevScorer(trainer.loss, trainer.predicting, logits)

        def weights() -> Params:
            found = first_weights()(dataset.train.all_rows)
            first_weights.cache_clear()  # It holds a copy of the model.
            return found

        best = BestEpoch(trainer, folder)
        # Plain text may spoil a good embedder.
        if dataset.unlabelled and declares_vectors(start) and not config.task.keep_last and run.step == 0:
            best.offer_start(trainer.unchanged_weights(start))
        loop = build_loop(run, trainer.train_step, trainer.layout, trainer.source, best, weights, callbacks)
        loop.scores_first, loop.stops_early = False, best.stops_early  # A new head would only guess.
        check_finished(loop.run(), loop.step, folder)
    record_bag_of_words(folder, dataset)
    if stopped_at := folder.metadata().stopped_at:
        log.info(
            f"The run stopped early, at step {stopped_at:,} of {steps:,}: "
            f"{config.task.patience} dev score(s) in a row gave no better {dataset.metric}."
        )
    if message := still_improving(folder, dataset.metric):
        log.warning(message)
    if (scores := best_scores(folder)) is None:
        raise InputError(f"{folder.best} has been removed, and the best epoch with it. Choose another --out.")
    if scores["step"] == 0:
        reason = "Training did not improve the dev score"
        if dataset.dev_set.too_small:
            reason = f"With under {LEAST_DEV_EXAMPLES} dev queries, no gain can be shown"
        log.warning(f"{reason}, so the model keeps its starting weights. Give more text or some pairs.")
    return scores


def _start(
    run: Run,
    config: Config,
    origin: Origin,
    dataset: Dataset,
    precision: str,
    transfer_set: TransferSet | None,
) -> None:
    folder, tokenizer = run.folder, dataset.data.tokenizer
    stored = folder.metadata() if run.stored else RunMetadata(setup={})

    def claim() -> None:
        folder.write_metadata(stored)
        tokenizer.save(folder.tokenizer)
        write_json(folder.samples_file, dataset.samples())
        if dataset.mined:
            write_json(folder.negatives_file, {"mined": dataset.mined})
        if transfer_set:
            folder.write_transfer_set(transfer_set.arrays())

    hosts.exchange(None)  # Every process must have read the folder before process 0 changes it.
    if not run.stored:
        hosts.on_leader(claim)
    run.start(
        config,
        origin,
        precision,
        data_version=dataset.data_version,
        dev_set=dataset.dev_set,
        file_roles=stored.file_roles | file_roles(config, dev_chooses=dataset.dev_set.chooses),
        tokenizer_fingerprint=tokenizer.fingerprint,
        corpora=[dataset.train.metadata()],
        eval_corpora=[dataset.dev.metadata()],
        extra_corpora=dataset.transfer.extra_corpora() if dataset.transfer else [],
        head=dataset.model.head,
    )


def _log_summary(trainer: Trainer, devices: Sequence[Any], folder: RunFolder) -> None:
    config, dev_set, steps_in_epoch = trainer.config, trainer.dataset.dev_set, trainer.epochs.steps_in_epoch
    length = (
        f", {config.train.steps / steps_in_epoch:.3g} epochs of {steps_in_epoch:,} steps at a rate of "
        f"{config.train.learning_rate:g}"
    )
    log.info(
        f"{len(trainer.dataset.train.examples):,} examples{length * (config.task.method != 'linear')}; "
        f"{len(devices)} x {devices[0].device_kind} in {trainer.precision}. Writing to {folder.path}."
    )
    if frozen := config.task.frozen_layers:
        trained = trainer.train_step.parameters
        log.info(f"With the embeddings and {frozen} layer(s) frozen, {trained:,} weights train.")
    may_keep_start = (
        trainer.dataset.unlabelled and config.task.method == "linear" and not config.task.keep_last
    )
    if dev_set.folds or may_keep_start:
        return
    effect = "the last step will be the model"
    if config.task.patience:
        effect += ", and task.patience is not used"
    if not dev_set.chooses and dev_set.too_small:
        log.warning(
            f"A dev set of {dev_set.size} is too small to pick an epoch or a threshold, so {effect}. "
            f"That takes a --dev of {LEAST_DEV_EXAMPLES} examples, or ten times as many in --train."
        )
    elif not dev_set.chooses and not config.task.teacher:
        log.info(f"With task.keep_last, {effect}.")
