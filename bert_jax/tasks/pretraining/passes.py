"""A pretraining run's batches, how often they read its text, and the steps that `--epochs` stands for."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bert_jax.config import Config, load_config
from bert_jax.config.sections import MOST_STEPS
from bert_jax.config.stages import Stage, phase_shapes, stages, steps_reaching
from bert_jax.data.pretraining.batches import Batches
from bert_jax.data.pretraining.pipeline import batch_stream
from bert_jax.errors import InputError
from bert_jax.sizing.layout import Layout
from bert_jax.tasks.pretraining.inputs import Inputs

log = logging.getLogger(__name__)

# Muennighoff et al. (2023) find little gain past 16 passes. BERT made 40, and Gururangan et al. (2020) 100.
MANY_PASSES = 100


def batches(
    config: Config, inputs: Inputs, layout: Layout, stage: Stage, start: int, rows: NDArray[np.int64]
) -> Iterator[Any]:
    """These rows of each batch, from step `start` to the end of the stage."""
    streams = inputs.train_streams()
    source = Batches(
        streams, inputs.tokenizer, config.objective, stage, config.seed, inputs.weights, config.model
    )
    log.info(
        f"Steps {stage.start + 1:,} to {stage.stop:,}: {stage.batch_size:,} rows of {stage.seq_len:,} "
        f"tokens in {layout.microbatches[stage]} microbatch(es), "
        f"{(stage.stop - stage.start) / source.steps_in_epoch:.3g} passes over the text."
    )
    return batch_stream(source, start, rows)


def steps_of_epochs(config: Config, inputs: Inputs, epochs: float) -> int:
    """The fewest steps that read `epochs` times as much text as all the corpora hold."""
    steps = steps_reaching(config, 1 / _steps_in_epoch(config, inputs).sum(axis=1), epochs)
    if steps > MOST_STEPS:
        raise InputError(f"--epochs {epochs:g} would take more than {MOST_STEPS:,} steps. Give fewer.")
    return steps


def with_steps(config: Config, steps: int) -> Config:
    return load_config(config, {"train.steps": steps})


def passes_over_each(config: Config, inputs: Inputs) -> np.ndarray:
    """In the whole run, for each corpus."""
    needed = _steps_in_epoch(config, inputs)
    weights = np.broadcast_to(inputs.weights, needed.shape) if inputs.weights else needed
    each_step = weights / weights.sum(axis=1, keepdims=True) / needed
    return np.sum([(stage.stop - stage.start) * each_step[stage.index] for stage in stages(config)], axis=0)


def warn_of_many_passes(config: Config, inputs: Inputs) -> None:
    passes = passes_over_each(config, inputs)
    index = int(passes.argmax())
    if passes[index] > 1.1 * MANY_PASSES:  # `--epochs 100` rounds up to whole steps.
        is_weighted = len(inputs.weights) > 1
        log.warning(
            f"This run will make {passes[index]:,.0f} passes over the "
            f"{inputs.train_streams()[index].tokens:,} tokens of "
            f"{config.data.paths[index] if is_weighted else 'its text'}. Past a few dozen, a model mostly "
            f"memorises. {'Lower its share in data.weights' if is_weighted else 'Add text'}, or stop the run "
            "and set its length with --epochs; `bert-jax advise` suggests one."
        )


def _steps_in_epoch(config: Config, inputs: Inputs) -> np.ndarray:
    """[phases, corpora]: the steps that one pass over that corpus alone would take."""
    phases = [Stage(index, 0, 0, *shape) for index, shape in enumerate(phase_shapes(config))]
    return np.array(
        [
            [
                Batches(
                    [stream], inputs.tokenizer, config.objective, phase, config.seed, model=config.model
                ).steps_in_epoch
                for stream in inputs.train_streams()
            ]
            for phase in phases
        ]
    )
