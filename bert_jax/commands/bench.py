"""`bench`: times the real training step on this machine's devices, under each speed setting."""

import logging
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from bert_jax.arrays.batch import Batch, PretrainingBatch, Tokens
from bert_jax.config import Config, Teacher, load_config
from bert_jax.config.attention import usable_backends
from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.config.stages import Stage, stages
from bert_jax.distributed import hosts
from bert_jax.distributed.devices import open_devices, peak_flops, select_platform
from bert_jax.distributed.sharding import place
from bert_jax.errors import InputError
from bert_jax.runs.origin import load_initial_models
from bert_jax.runs.resolve import resolve_config
from bert_jax.runs.train import build_train_step
from bert_jax.storage.files import PathLike
from bert_jax.training.layout import check_memory, layout_for
from bert_jax.training.step import TrainStep

log = logging.getLogger(__name__)

_SECONDS = 3.0  # Of timed steps for each variant.
_AGREEMENT = 0.02  # Relative.
COMPARED = ("loss", "gradient_norm")  # The metrics that tell whether a step is right.


def bench(
    config: Config | PathLike = "demo", *, overrides: Overrides = (), platform: str = "auto"
) -> dict[str, Any]:
    """For each phase, every variant tried and the fastest one that agrees with plain attention."""
    request = load_config(config, overrides)
    facts = load_initial_models(request).facts
    settings = resolve_config(request, parse_overrides(overrides), facts)
    with hosts.joined(hosts.Cluster(), select_platform(platform), 60 * settings.mesh.join_minutes):
        devices = open_devices(platform)
        leanest = {"speed.remat": True, "train.microbatches": "auto", "eval.batch_size": None}
        check_memory(load_config(settings, leanest), devices, facts.teacher)
        phases = [_tune(settings, facts.teacher, stage, devices) for stage in stages(settings)]
    return {"device": devices[0].device_kind, "devices": len(devices), "phases": phases}


def _tune(config: Config, teacher: Teacher | None, stage: Stage, devices: Sequence[Any]) -> dict[str, Any]:
    """Starts from plain attention, and keeps each change that is right and faster."""
    layout = layout_for(config, devices, teacher)
    microbatches, measure = layout.microbatches[stage], partial(_measure, config, teacher, stage, devices)
    best = {"speed.attention": "plain", "speed.remat": config.speed.remat, "train.microbatches": microbatches}
    reference = measure(best)
    if reference is None:  # One row at a time gives the same loss and gradient.
        best["train.microbatches"] = stage.batch_size // layout.row_shards
        reference = measure(best | {"speed.remat": True})
    if reference is None:
        raise InputError(
            "Even one row does not fit with plain attention. Lower data.seq_len, or raise mesh.fsdp."
        )
    variants: list[dict[str, Any]] = [reference | {"agrees": True}]
    fastest = variants[0]
    for change in _changes(config, microbatches, devices[0].platform):
        if measured := measure(fastest["settings"] | change):
            agrees = all(math.isclose(measured[k], reference[k], rel_tol=_AGREEMENT) for k in COMPARED)
            variants.append(measured | {"agrees": agrees})
            fastest = max((v for v in variants if v["agrees"]), key=lambda v: v["tokens_per_second"])
    shape = {"seq_len": stage.seq_len, "batch_size": stage.batch_size}
    return shape | {"variants": variants, "best": fastest["settings"]}


def _changes(config: Config, microbatches: int, platform: str) -> Iterator[dict[str, Any]]:
    for backend in usable_backends(config.model, platform):
        if backend.stores_scores or backend.platforms[platform] is None:  # The reference, or only for tests.
            continue
        chosen = {"speed.attention": backend.name}
        for block in (128, 256, 512):
            yield chosen | {"speed.attention_block": block, "train.microbatches": microbatches}
    yield {"speed.remat": not config.speed.remat}
    yield from ({"train.microbatches": n} for n in (microbatches // 2, 2 * microbatches) if n)


def _measure(
    config: Config, teacher: Teacher | None, stage: Stage, devices: Sequence[Any], settings: dict[str, Any]
) -> dict[str, Any] | None:
    """None if these settings do not fit the batch or the memory."""
    one_phase = {"data.seq_len": stage.seq_len, "train.batch_size": stage.batch_size, "train.phases": []}
    config = load_config(config, settings | one_phase)
    described = " ".join(f"{key}={value}" for key, value in settings.items())
    log.info(f"Timing {stage.batch_size} x {stage.seq_len} with {described}.")
    try:
        train_step = build_train_step(config, layout_for(config, devices, teacher), devices, teacher=teacher)
        _, figures = time_steps(train_step, stage, settings["train.microbatches"])
    except (InputError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, InputError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        log.info("That does not fit.")
        return None
    return {"settings": settings} | figures


def time_steps(train_step: TrainStep, stage: Stage, microbatches: int) -> tuple[float, dict[str, Any]]:
    """The seconds that a step takes; and its speed, with the first step's loss and gradient norm."""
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
        count = math.ceil(_SECONDS / 2 / times[-1])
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
