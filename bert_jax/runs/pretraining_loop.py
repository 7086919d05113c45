"""Gives the loop what an open pretraining run needs: its state, batches, scores, logs and checkpoints."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from bert_jax.config.stages import Stage
from bert_jax.data.pretraining.batches import Batches
from bert_jax.data.pretraining.heldout import heldout_batch, samples_of
from bert_jax.data.pretraining.pipeline import batch_stream
from bert_jax.distributed import hosts
from bert_jax.distributed.sharding import place
from bert_jax.errors import InputError
from bert_jax.model.definition import Params
from bert_jax.model.kernel_check import check_kernel
from bert_jax.run_folder.metrics import Callback
from bert_jax.runs.build import build_train_step, layout_for, loop_for
from bert_jax.runs.init_record import InitLoss, keep_declared
from bert_jax.runs.passes import warn_of_many_passes
from bert_jax.runs.setup import OpenRun
from bert_jax.sizing.layout import Layout
from bert_jax.storage.files import write_json
from bert_jax.tasks.pretraining.objective import Objective
from bert_jax.training.loop import Loop, Score
from bert_jax.training.scoring import Scorer
from bert_jax.training.step import TrainStep

log = logging.getLogger(__name__)

Probe = Callable[[Params, int], dict[str, float]]  # More scores for the weights at a step.


def build_loop(
    run: OpenRun, devices: Sequence[Any], probe: Probe | None = None, callbacks: Sequence[Callback] = ()
) -> Loop:
    config, inputs, (facts, init, teacher) = run.config, run.inputs, run.models
    layout = layout_for(config, devices, facts.teacher)
    train_step = build_train_step(config, layout, devices, teacher=facts.teacher)
    for seq_len in {stage.seq_len for stage in layout.microbatches}:
        check_kernel(config.model, seq_len, train_step.task.compute)
    _log_summary(run, train_step, layout, devices)
    if run.step < config.train.steps:
        warn_of_many_passes(config, inputs)
    objective = train_step.task
    assert isinstance(objective, Objective)
    if run.checkpoint:
        state = place(run.checkpoint.groups, train_step.shardings)
    else:
        start = init and keep_declared(init, config, run.folder)
        state = train_step.initial_state(objective.initial_weights(start, teacher, inputs.token_counts()))
    score = _scorer(run, objective, train_step.mesh, layout, probe)

    # This closure must not refer to `run`, which would keep a copy of the weights alive.
    def source(stage: Stage, start: int, rows: NDArray[np.int64]) -> Iterator[Any]:
        batches = Batches(
            inputs.train_streams(),
            inputs.tokenizer,
            config.objective,
            stage,
            config.seed,
            inputs.weights,
            config.model,
        )
        log.info(
            "Steps %s to %s: %s rows of %s tokens in %d microbatch(es), %.3g passes over the text.",
            *(f"{n:,}" for n in (stage.start + 1, stage.stop, stage.batch_size, stage.seq_len)),
            layout.microbatches[stage],
            (stage.stop - stage.start) / batches.steps_in_epoch,
        )
        return batch_stream(batches, start, rows)

    return loop_for(
        train_step, layout, source, score, state, run.step, run.folder, inputs.tokenizer, callbacks
    )


def _log_summary(run: OpenRun, train_step: TrainStep, layout: Layout, devices: Sequence[Any]) -> None:
    if run.step == run.config.train.steps:  # `resume_point` has said that it is finished.
        log.info(f"It ended at step {run.step:,}. More --steps or --epochs extend it.")
        return
    streams = run.inputs.train_streams()
    log.info(
        f"{train_step.parameters:,} parameters, {sum(s.documents for s in streams):,} documents, "
        f"{sum(s.tokens for s in streams):,} tokens; {len(devices)} x {devices[0].device_kind} ({layout}). "
        f"Writing to {run.folder.path}."
    )
    if run.step:
        log.info("Resuming from step %s.", f"{run.step:,}")


def _scorer(
    run: OpenRun, objective: Objective, mesh: Mesh, layout: Layout, probe: Probe | None
) -> Score | None:
    config, streams = run.config, run.inputs.eval_streams()
    if not streams:
        log.warning("No text is held out, so this run is not scored. Give --eval-data, or more documents.")
        return None
    rows = heldout_batch(streams, run.inputs.tokenizer, config)
    if not rows.weights.any():
        raise InputError("The held-out text has only unknown tokens. Use a tokenizer that suits it.")
    if hosts.is_leader():
        write_json(run.folder.samples_file, samples_of(rows, run.inputs.tokenizer))
    baseline = objective.corpus_baselines(rows, run.inputs.token_counts())
    stage, microbatches = next(iter(layout.microbatches.items()))
    scorer = Scorer(objective, mesh, rows, config.eval.batch_size or stage.batch_size // microbatches)
    init_loss = InitLoss(config, run.folder, run.models.start, run.step, baseline)

    def score(params: Params, step: int, after_batch: Callable[[], None]) -> dict[str, float]:
        probed = probe(params, step) if probe else {}
        scores = scorer(params, after_batch)
        return scores | baseline | init_loss(step, scores) | probed

    return score
