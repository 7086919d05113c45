"""`plan`: what a run would need on a TPU slice, before one is rented."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from bert_jax.config import Config, Teacher, load_config
from bert_jax.config.layout import Layout, choose_layout
from bert_jax.config.loading import Overrides, parse_overrides, pretraining_config
from bert_jax.config.stages import Stage
from bert_jax.data.corpus import Corpus
from bert_jax.errors import InputError
from bert_jax.files import PathLike, path_list
from bert_jax.runs.assembly import build_stepper
from bert_jax.runs.origins import load_origins
from bert_jax.tpu.catalogue import parse_slice
from bert_jax.tpu.planner.compiler import absent_devices, compile_stage
from bert_jax.tpu.planner.hlo import Program

log = logging.getLogger(__name__)

ASSUMED_MFU = (0.25, 0.55)
_UNITS = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def plan(
    config: Config | PathLike,
    tpu: str,
    *,
    slices: int = 1,
    steps: int | None = None,
    data: PathLike | Sequence[PathLike] = (),
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Compiles each phase's step for the slice. `data`, prepared corpora, gives the vocabulary and epochs."""
    if slices < 1:
        raise InputError(f"--slices is {slices}, but it should be at least 1.")
    hardware, corpora = parse_slice(tpu), [Corpus(path) for path in path_list(data)]
    settings, teacher = _resolve(config, parse_overrides(overrides), steps, corpora)
    devices = absent_devices(hardware, slices)
    layout = _layout(settings, devices, slices)
    stepper = build_stepper(settings, layout, devices, teacher=teacher)
    phases = [_plan_stage(settings, teacher, layout, devices, stage) for stage in layout.microbatches]
    flops = sum(phase["steps"] * phase["flops_per_step"] for phase in phases)
    tokens = sum(phase["steps"] * phase["batch_size"] * phase["seq_len"] for phase in phases)
    peak = hardware.peak_flops_per_chip * hardware.chips * slices
    fits = all(phase["fits"] for phase in phases)
    return {
        "fits": fits,
        "fix": None if fits else _find_fix(settings, teacher, layout, devices),
        "tpu": hardware.name,
        "devices": len(devices),
        "hosts": hardware.hosts * slices,
        "mesh": {"slices": slices, "data": layout.data, "fsdp": layout.fsdp, "tensor": layout.tensor},
        "hbm_bytes_per_device": max(phase["hbm_bytes_per_device"] for phase in phases),
        "hbm_limit_bytes": _memory_limit(devices),
        "parameters": stepper.parameters,
        "vocab_size": settings.model.vocab_size,
        "checkpoint_bytes": sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(stepper.state_shapes())),
        "tokens": tokens,
        "epochs": tokens / sum(corpus.tokens for corpus in corpora) if corpora else None,
        "flops": flops,
        "assumed_mfu": list(ASSUMED_MFU),
        "estimated_hours": [flops / (peak * mfu) / 3600 for mfu in reversed(ASSUMED_MFU)],
        "phases": phases,
    }


def _resolve(
    config: Config | PathLike, overrides: dict[str, Any], steps: int | None, corpora: list[Corpus]
) -> tuple[Config, Teacher | None]:
    settings, origins = load_origins(pretraining_config(config, overrides, steps=steps), overrides)
    vocabulary = corpora[0].tokenizer.vocab_size if corpora else settings.tokenizer.vocab_size
    return load_config(
        settings, {"model.vocab_size": settings.model.vocab_size or vocabulary}
    ), origins.teacher_facts


def _memory_limit(devices: Sequence[Any]) -> int:
    return int(devices[0].device_memory_bytes_limit)


def _layout(config: Config, devices: Sequence[Any], slices: int) -> Layout:
    return choose_layout(config, devices=len(devices), slices=slices, memory_bytes=_memory_limit(devices))


def _plan_stage(
    config: Config, teacher: Teacher | None, layout: Layout, devices: Sequence[Any], stage: Stage
) -> dict[str, Any]:
    stepper, microbatches = (
        build_stepper(config, layout, devices, teacher=teacher),
        layout.microbatches[stage],
    )
    log.info(
        "Compiling %d rows of %d tokens in %d microbatch(es).", stage.batch_size, stage.seq_len, microbatches
    )
    facts = {
        "steps": stage.stop - stage.start,
        "seq_len": stage.seq_len,
        "batch_size": stage.batch_size,
        "microbatches": microbatches,
        "attention": "fused"
        if stepper.task.execution.fuses_attention(config.model, stage.seq_len)
        else "plain",
        "flops_per_step": stage.batch_size * stepper.task.flops_per_row(stage.seq_len),
    }
    try:
        compiled = compile_stage(stepper, stage, microbatches)
    except jax.errors.JaxRuntimeError as error:
        return facts | {"fits": False, "hbm_bytes_per_device": _bytes_wanted(error), "collective_bytes": {}}
    needed = compiled.memory_analysis().peak_memory_in_bytes  # type: ignore[union-attr]
    traffic = Program(compiled.as_text() or "").collective_bytes()
    return facts | {
        "fits": needed <= _memory_limit(devices),
        "hbm_bytes_per_device": needed,
        "collective_bytes": traffic,
    }


def _bytes_wanted(error: Exception) -> int:
    """From the compiler's refusal, which names the whole need or one array that alone is too large."""
    if "RESOURCE_EXHAUSTED" not in str(error):
        raise error
    if "vmem" in str(error).partition("\n")[0]:
        raise InputError(
            "The fused attention kernel does not fit in this chip's vector memory at this length and head "
            "size. Lower speed.attention_block or data.seq_len, or set speed.attention=plain."
        ) from error
    if used := re.search(r"(?:Used|temporaries \(|requirement \() ?([\d.]+)([BKMGT])", str(error)):
        return int(float(used[1]) * _UNITS[used[2]])
    if single := re.search(r"size=(\d+)", str(error)):
        return int(single[1])
    raise error


def _find_fix(
    config: Config, teacher: Teacher | None, layout: Layout, devices: Sequence[Any]
) -> list[str] | None:
    """The mildest of some changes that makes every phase fit, each tried with the compiler."""
    tried = [(layout, config.speed)]
    for changes in _candidates(config, layout):
        try:
            candidate = load_config(config, changes)
            new_layout = _layout(candidate, devices, layout.slices)
        except InputError:
            continue
        if (new_layout, candidate.speed) not in tried:
            tried.append((new_layout, candidate.speed))
            log.info("It does not fit; trying %s.", " ".join(changes))
            longest_first = sorted(new_layout.microbatches, key=lambda stage: -stage.seq_len)
            if all(
                _plan_stage(candidate, teacher, new_layout, devices, stage)["fits"] for stage in longest_first
            ):
                return changes
    return None


def _candidates(config: Config, layout: Layout) -> Iterator[list[str]]:
    changes = []
    if config.train.microbatches != "auto":
        changes = ["train.microbatches=auto"]
        yield changes
    if config.speed.attention == "plain" and config.model.positions != "alibi":
        changes = [*changes, "speed.attention=fused"]
        yield changes
    widest = max(
        n
        for n in range(1, layout.data * layout.fsdp + 1)
        if layout.data * layout.fsdp % n == config.model.hidden_size % n == 0
    )
    if widest > layout.fsdp:
        changes = [*changes, f"mesh.fsdp={widest}"]
        yield changes
    if not config.speed.remat:
        changes = [*changes, "speed.remat=true"]
        yield changes
    one_row_each = min(stage.batch_size for stage in layout.microbatches) // layout.row_shards
    yield [*(c for c in changes if not c.startswith("train.")), f"train.microbatches={one_row_each}"]
