"""`bench`: times the real training step on this machine's devices, under each speed setting."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax

from bert_jax.config import Config, Teacher, load_config
from bert_jax.config.attention import usable_backends
from bert_jax.config.loading import Overrides, parse_overrides, with_one_phase
from bert_jax.config.stages import Stage, stages
from bert_jax.distributed import hosts
from bert_jax.distributed.devices import open_devices, select_platform
from bert_jax.errors import InputError
from bert_jax.runs.origin import load_initial_models
from bert_jax.runs.resolve import resolve_config
from bert_jax.runs.train import build_train_step
from bert_jax.storage.files import PathLike
from bert_jax.training.layout import check_memory, layout_for
from bert_jax.training.timing import COMPARED, time_steps

log = logging.getLogger(__name__)

_AGREEMENT = 0.02  # Relative.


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
    config = load_config(with_one_phase(config, stage.seq_len, stage.batch_size), settings)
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
