"""The TPU compiler in libtpu, run offline."""

import importlib.util
import os
from typing import Any

import jax
from jax.experimental import topologies

from bert_jax.config.stages import Stage
from bert_jax.devices import select_platform
from bert_jax.errors import InputError
from bert_jax.tpu.catalogue import Slice
from bert_jax.training.step import Stepper

# With these, libtpu asks no metadata server, writes no logs and takes no lock on a chip.
_OFFLINE = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_LOG_DIR": "disabled",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


def absent_devices(tpu: Slice, slices: int = 1) -> list[Any]:
    """Devices that can be compiled for, but not run on."""
    if importlib.util.find_spec("libtpu") is None:
        raise InputError(
            "Planning needs the TPU compiler, which runs on x86-64 Linux. Install the `tpu` extra."
        )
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


def compile_stage(stepper: Stepper, stage: Stage, microbatches: int) -> jax.stages.Compiled:
    return stepper.lower(stage.batch_size, stage.seq_len, microbatches).compile()
