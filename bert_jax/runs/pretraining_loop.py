"""Gives the loop what an open pretraining run needs: its state, batches, scores, logs and checkpoints."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bert_jax import hosts
from bert_jax.config.layout import Layout
from bert_jax.config.stages import Stage
from bert_jax.data.batches import Batches
from bert_jax.data.heldout import heldout_batch, masked_samples, unigram_log_probabilities, unigram_loss
from bert_jax.errors import InputError
from bert_jax.files import write_json
from bert_jax.model.neighbour_init import look_at_neighbours
from bert_jax.model.self_check import check_kernel
from bert_jax.runs.assembly import build_stepper, build_task, layout_for, loop_for
from bert_jax.runs.opening import OpenRun
from bert_jax.runs.student import frozen_weights, student_weights
from bert_jax.runs.warm_start import inherited_weights
from bert_jax.sharding import place
from bert_jax.training.loop import Loop, Score
from bert_jax.training.scoring import Scorer
from bert_jax.training.step import State, Stepper

log = logging.getLogger(__name__)


def build_loop(run: OpenRun, devices: Sequence[Any]) -> Loop:
    config, folder = run.config, run.folder
    layout = layout_for(config, devices)
    stepper = build_stepper(config, layout, devices, teacher=run.origins.teacher_facts)
    for seq_len in {stage.seq_len for stage in layout.microbatches}:
        check_kernel(config.model, seq_len, stepper.task.execution)
    _introduce(run, stepper, layout, devices)
    state, score = _starting_state(run, stepper), _scorer(run, stepper, layout)
    inputs = run.inputs  # The closure must not keep `run`, and its copy of the weights, alive.

    def source(stage: Stage, start: int, rows: NDArray[np.int64]) -> Iterator[Any]:
        from bert_jax.data.pipeline import batch_stream

        batches = Batches(
            inputs.train_streams(), inputs.tokenizer, config.objective, stage, config.seed, inputs.weights
        )
        log.info(
            "Steps %s to %s: %s rows of %s tokens in %d microbatch(es), %.3g passes over the text.",
            *(f"{n:,}" for n in (stage.start + 1, stage.stop, stage.batch_size, stage.seq_len)),
            layout.microbatches[stage],
            (stage.stop - stage.start) / batches.steps_in_epoch,
        )
        return batch_stream(batches, start, rows)

    return loop_for(stepper, layout, source, score, state, run.step, folder, inputs.tokenizer)


def _introduce(run: OpenRun, stepper: Stepper, layout: Layout, devices: Sequence[Any]) -> None:
    streams = run.inputs.train_streams()
    log.info(
        "%s parameters, %s documents, %s tokens; %d x %s (%s). Writing to %s.",
        *(
            f"{n:,}"
            for n in (
                stepper.parameters,
                sum(s.documents for s in streams),
                sum(s.tokens for s in streams),
            )
        ),
        len(devices),
        devices[0].device_kind,
        layout,
        run.folder.path,
    )
    if run.step == run.config.train.steps:
        log.info("This run has finished already, at step %s. A larger --steps extends it.", f"{run.step:,}")
    elif run.step:
        log.info("Resuming from step %s.", f"{run.step:,}")


def _starting_state(run: OpenRun, stepper: Stepper) -> State:
    if run.checkpoint:
        return place(run.checkpoint.groups, stepper.shardings)
    config, blueprint, start, teacher = (
        run.config,
        stepper.task.blueprint,
        run.origins.start,
        run.origins.teacher,
    )
    given = inherited_weights(start, blueprint) if start else {}
    if teacher and not start:
        given = student_weights(teacher, config.model, blueprint)
    is_fresh, bias = not given, "generator.mlm.bias" if config.objective.generator_share else "mlm.bias"
    if config.train.unigram_bias and bias not in given:
        counts = run.inputs.token_counts()
        unused_ids = math.prod(blueprint.weights[bias].shape) - len(counts)
        given[bias] = unigram_log_probabilities(np.pad(counts, (0, unused_ids)))
    params = blueprint.initialize(
        config.seed, given | (frozen_weights(teacher, blueprint) if teacher else {})
    )
    if config.train.neighbour_init and is_fresh and config.model.positions == "rope":
        params = look_at_neighbours(params, config.model)
    return stepper.initial_state(params)


def _scorer(run: OpenRun, stepper: Stepper, layout: Layout) -> Score | None:
    config, streams = run.config, run.inputs.eval_streams()
    if not streams:
        log.warning("No text is held out, so this run is not scored. Give --eval-data, or more documents.")
        return None
    rows = heldout_batch(
        streams, run.inputs.tokenizer, config.data.seq_len, config.objective.pairs, config.eval.max_tokens
    )
    if not rows.masked.weights.any():
        raise InputError("The held-out text has only unknown tokens. Use a tokenizer that suits it.")
    if hosts.is_leader():
        write_json(run.folder.samples_file, masked_samples(rows, run.inputs.tokenizer))
    baseline = {"unigram_loss": unigram_loss(rows, run.inputs.token_counts())}
    stage, microbatches = next(iter(layout.microbatches.items()))
    scorer = Scorer(
        build_task(config, stepper.mesh, run.origins.teacher_facts),
        stepper.mesh,
        rows,
        config.eval.batch_size or stage.batch_size // microbatches,
    )
    return lambda params, _, after_batch: scorer(params, after_batch) | baseline
