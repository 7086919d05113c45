"""The TPU compiler in libtpu, run offline."""

import logging
import os
import re
from typing import Any

import jax
from jax.experimental import topologies

from bert_jax.config import Config, Teacher
from bert_jax.config.stages import Stage
from bert_jax.distributed.devices import select_platform
from bert_jax.errors import InputError
from bert_jax.runs.build import build_train_step
from bert_jax.sizing.layout import Layout, choose_layout
from bert_jax.tpu.catalogue import Slice
from bert_jax.tpu.planner.hlo import Program
from bert_jax.tpu.planner.sizing import StepCost
from bert_jax.training.step import TrainStep

log = logging.getLogger(__name__)

# With these, libtpu asks no metadata server, writes no logs and takes no lock on a chip.
_OFFLINE = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_LOG_DIR": "disabled",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}
_UNITS = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


class Compiler:
    name = "compiler"
    error = 0.0

    def __init__(self, tpu: Slice, slices: int = 1) -> None:
        self._slices, self._devices = slices, absent_devices(tpu, slices)
        self.memory_limit = _memory_limit(self._devices[0])

    def first_phase(
        self, config: Config, teacher: Teacher | None = None
    ) -> tuple[TrainStep, jax.stages.Compiled]:
        """The step that a run of `config` would start with."""
        layout = choose_layout(
            config,
            devices=len(self._devices),
            slices=self._slices,
            memory_bytes=self.memory_limit,
            teacher=teacher,
        )
        return self._compile(config, teacher, layout, next(iter(layout.microbatches)))

    def _compile(
        self, config: Config, teacher: Teacher | None, layout: Layout, stage: Stage
    ) -> tuple[TrainStep, jax.stages.Compiled]:
        train_step = build_train_step(config, layout, self._devices, teacher=teacher)
        lowered = train_step.lower(stage.batch_size, stage.seq_len, layout.microbatches[stage])
        return train_step, lowered.compile()

    def cost(self, config: Config, teacher: Teacher | None, layout: Layout, stage: Stage) -> StepCost:
        log.info(
            "Compiling %d rows of %d tokens in %d microbatch(es), on a mesh of %s%s.",
            stage.batch_size,
            stage.seq_len,
            layout.microbatches[stage],
            layout,
            ", with remat" if config.speed.remat else "",
        )
        try:
            _, compiled = self._compile(config, teacher, layout, stage)
        except jax.errors.JaxRuntimeError as error:
            return StepCost(False, _bytes_wanted(error), {})
        peak = compiled.memory_analysis().peak_memory_in_bytes  # type: ignore[union-attr]
        return StepCost(peak <= self.memory_limit, peak, Program(compiled.as_text() or "").collective_bytes())


def absent_devices(tpu: Slice, slices: int = 1) -> list[Any]:
    """Devices that can be compiled for, but not run on."""
    select_platform("cpu")
    for name, value in _OFFLINE.items():
        os.environ.setdefault(name, value)
    description = topologies.get_topology_desc(
        platform="tpu",
        topology_name=tpu.compiler_topology,
        chip_config_name=tpu.chip_config_name,
        chips_per_host_bounds=tpu.chips_per_host_bounds,
        wrap=list(tpu.wrap),
        num_slices=slices,
    )
    return list(description.devices)


def _memory_limit(device: Any) -> int:
    return int(device.device_memory_bytes_limit)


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
