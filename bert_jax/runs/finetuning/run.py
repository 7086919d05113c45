"""One fine-tuning run: opens its folder, and gives the loop its state, batches and judge."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from bert_jax import hosts
from bert_jax.checkpoint import Checkpoint, read_newest
from bert_jax.config import Config, load_config
from bert_jax.config.stages import Stage
from bert_jax.downstream.epochs import Epochs
from bert_jax.errors import InputError
from bert_jax.files import write_json
from bert_jax.inference.session import head_engine
from bert_jax.model.self_check import check_kernel
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder import RunFacts, RunFolder
from bert_jax.runs.assembly import build_stepper, layout_for, loop_for
from bert_jax.runs.ending import check_finished
from bert_jax.runs.finetuning.dataset import Dataset
from bert_jax.runs.finetuning.judge import Judge
from bert_jax.runs.finetuning.recipe import first_weights
from bert_jax.runs.identity import check_continues
from bert_jax.runs.opening import check_hosts_agree, resume_point
from bert_jax.sharding import place

log = logging.getLogger(__name__)


def run_finetuning(
    config: Config, start: Pretrained, dataset: Dataset, folder: RunFolder, devices: Sequence[Any]
) -> dict[str, float]:
    """The best epoch's `step` and scores."""
    head, train = dataset.problem.head, config.train
    typed = config.model.type_vocab_size > 1
    epochs = Epochs(dataset.train.all_windows, head.task, train.batch_size, config.seed, typed=typed)
    # The step sees rows, where the config counts the examples in them.
    shape = {"train.batch_size": epochs.most_rows(train.steps), "data.seq_len": epochs.row_length}
    layout = layout_for(load_config(config, shape), devices)
    checkpoint = _open(config, start, dataset, folder)
    if checkpoint is None or checkpoint.step < train.steps:
        stepper = build_stepper(config, layout, devices, head=head)
        task = stepper.task
        check_kernel(config.model, epochs.row_length, task.execution)
        log.info(
            f"{len(dataset.train.examples):,} examples, {train.steps / epochs.steps_in_epoch:.3g} epochs of "
            f"{epochs.steps_in_epoch:,} steps at a rate of {train.learning_rate:g}; "
            f"{len(devices)} x {devices[0].device_kind}. Writing to {folder.path}."
        )
        if checkpoint:
            log.info("Resuming from step %s.", f"{checkpoint.step:,}")
            state, step = place(checkpoint.groups, stepper.shardings), checkpoint.step
        else:
            state, step = stepper.initial_state(first_weights(start, head, task.blueprint, config.seed)), 0

        def source(stage: Stage, start: int, rows: NDArray[np.int64]) -> Iterator[Any]:
            for members in epochs.members(start, stage.stop):
                yield jax.tree.map(lambda x: x[rows], epochs.batch(members, stage.batch_size))

        engine = head_engine(task.blueprint, task.execution, per_token=head.per_token)
        tunes = head.no_answer_threshold is not None and config.task.no_answer_threshold is None
        judge = Judge(dataset, engine, stepper.mesh, folder.best, tunes=tunes)
        loop = loop_for(stepper, layout, source, judge, state, step, folder, start.tokenizer)
        check_finished(loop.run(), loop, folder)
    return _best_scores(folder)


def _open(config: Config, start: Pretrained, dataset: Dataset, folder: RunFolder) -> Checkpoint | None:
    check_hosts_agree(config, folder)
    check_continues(folder, config)
    facts = RunFacts(
        setup={},
        tokenizer_fingerprint=start.tokenizer.fingerprint,
        corpora=[dataset.train.facts()],
        eval_corpora=[dataset.dev.facts()],
        head=dataset.problem.head,
    )

    def claim() -> None:
        if not (folder.exists() and folder.facts().started):
            folder.write_facts(RunFacts(setup={}))
            start.tokenizer.save(folder.tokenizer)
            write_json(folder.samples_file, dataset.dev.samples())

    hosts.exchange(None)  # All have looked at the folder before the leader changes it.
    hosts.on_leader(claim)
    return resume_point(folder, config, facts)


def _best_scores(folder: RunFolder) -> dict[str, float]:
    if (best := read_newest(folder.best, ["scores"])) is None:
        raise InputError(f"{folder.best} has been removed, and the best epoch with it. Choose another --out.")
    # Printed, a float32 shows the digits that it has and no more.
    return {"step": best.step} | {name: float(str(score)) for name, score in best.groups["scores"].items()}
