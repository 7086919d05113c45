"""Times the real training step on random tokens."""

import math
import statistics
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from bert_jax.arrays.batch import Batch, PretrainingBatch, Tokens
from bert_jax.config.stages import Stage
from bert_jax.distributed import hosts
from bert_jax.distributed.devices import peak_flops
from bert_jax.distributed.sharding import place
from bert_jax.training.step import TrainStep

COMPARED = ("loss", "gradient_norm")  # The metrics that tell whether a step is right.


def time_steps(
    train_step: TrainStep, stage: Stage, microbatches: int, duration: float = 3.0
) -> tuple[float, dict[str, Any]]:
    """Steps for about `duration` seconds. Returns a step's seconds; and its speed, with its first metrics."""
    steps = repeated_steps(train_step, stage, microbatches)
    _, first = jax.block_until_ready(next(steps))
    times, count = [], 1
    for _ in range(3):
        started = time.perf_counter()
        for _ in range(count):
            state, _ = next(steps)
        jax.block_until_ready(state)
        # All hosts take the leader's time, so that they choose alike.
        times.append(hosts.exchange((time.perf_counter() - started) / count)[0])
        count = math.ceil(duration / 2 / times[-1])
    seconds, devices = statistics.median(times), train_step.mesh.devices
    peak, flops = (
        peak_flops(devices.flat[0]),
        stage.batch_size * train_step.loss_def.flops_per_row(stage.seq_len),
    )
    return seconds, {
        "tokens_per_second": stage.batch_size * stage.seq_len / seconds,
        "mfu": peak and flops / seconds / (peak * devices.size),
        **{name: float(first[name]) for name in COMPARED},
    }


def repeated_steps(train_step: TrainStep, stage: Stage, microbatches: int) -> Iterator[tuple[Any, Any]]:
    """Trains a new model on one random batch without end, and yields each step's state and metrics."""
    step = train_step.compiled(stage.batch_size, stage.seq_len, microbatches)
    state = train_step.initial_state(train_step.loss_def.model_def.initialize(train_step.config.seed))
    batch = random_batch(train_step, stage)
    batch = place(batch, jax.tree.map(lambda _: train_step.batch_sharding, batch))
    requests = place(np.zeros(train_step.mesh.size, np.int32), train_step.request_sharding)
    while True:
        state, metrics = step(state, batch, requests)
        if train_step.loss_def.compute.platform == "cpu":  # Queued steps can deadlock in their collectives.
            jax.block_until_ready(state)
        yield state, metrics


def random_batch(train_step: TrainStep, stage: Stage) -> PretrainingBatch:
    """Rows of two segments. A step's time does not depend on what they hold."""
    rng, vocabulary = np.random.default_rng(0), train_step.config.model.vocab_size or 0
    shapes = train_step.loss_def.batch_shapes(stage.batch_size, stage.seq_len)
    batch: PretrainingBatch = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    for tokens in (part for part in batch if isinstance(part, Tokens)):
        segments, positions = np.divmod(np.arange(length := tokens.ids.shape[1]), 2 * length // 3)
        tokens.segment_ids[:], tokens.positions[:] = segments + 1, positions
        tokens.ids[:] = rng.integers(vocabulary, size=tokens.ids.shape)
    batch.labels[:], batch.weights[:] = rng.integers(vocabulary, size=batch.labels.shape), 1
    if isinstance(batch, Batch):
        batch.masked.indices[:] = rng.integers(stage.seq_len, size=batch.labels.shape)
        batch.pairs.weights[:, 0] = 1
    return batch
