"""Chooses the platform, and sets the process up to run fast on it."""

import contextlib
import ctypes
import functools
import importlib.util
import pathlib
import platform as system
from collections.abc import Sequence
from typing import Any

import jax
from jax._src import hardware_utils, xla_bridge

from bert_jax.errors import InputError
from bert_jax.files import cache_dir

_ADVICE = {
    "tpu": "Run it on a TPU VM with the `tpu` extra installed, or use --platform cpu.",
    "gpu": "Install JAX for your GPU (pip install 'jax[cuda13]'), or use --platform cpu.",
    "cpu": "Start a new process, or use --platform auto.",
}
# Dense bfloat16 teraflops of one JAX device, by a part of its `device_kind`. The first match counts.
_PEAK_TERAFLOPS = {
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5e": 197,
    "TPU v5": 459,
    "TPU v6": 918,
    "TPU7x": 2307 / 2,
    "A100": 312,
    "H100 80GB HBM3": 989,
    "H200": 989,
}
_CACHE_BYTES = 2**32
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,  # The other scheduler saves memory.
    "xla_cpu_copy_insertion_use_region_analysis": True,  # Without it, each step copies the optimizer's state.
}


def select_platform(wanted: str) -> str:
    """Tells JAX what to use, before it looks. Returns `wanted`, with "auto" settled where it can be."""
    if wanted not in ("auto", *_ADVICE):
        raise InputError(f"The platform is {wanted!r}, but it should be auto, cpu, gpu or tpu.")
    has_tpu = hardware_utils.num_available_tpu_chips_and_device_id()[0] > 0
    if wanted == "tpu" and not has_tpu:
        raise InputError(f"--platform tpu was given, but this machine has no TPU. {_ADVICE['tpu']}")
    if xla_bridge.backends_are_initialized():
        return wanted
    if wanted == "auto" and not jax.config.values["jax_platforms"]:
        # Without a TPU, libtpu would wait on the metadata server; with one, a CPU run would be a mistake.
        wanted = "tpu" if has_tpu else "auto" if importlib.util.find_spec("jax_plugins") else "cpu"
    if wanted != "auto":
        jax.config.update("jax_platforms", {"cpu": "cpu", "gpu": "cuda,cpu", "tpu": "tpu,cpu"}[wanted])
    if jax.config.values["jax_platforms"] == "cpu":
        keep_freed_memory()
        # In the background, a step frees its working space only after its results are ready, by when
        # the next step may have taken as much again.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    return wanted


def open_devices(wanted: str = "auto") -> list[Any]:
    """The devices of all hosts. Never those of another platform than the one asked for."""
    wanted = select_platform(wanted)
    try:
        devices = jax.devices()
    except (RuntimeError, AssertionError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"JAX could not start its devices: {reason} {_ADVICE.get(wanted, '')}") from error
    if wanted not in ("auto", devices[0].platform):
        raise InputError(
            f"--platform {wanted} was given, but JAX has {devices[0].platform}. {_ADVICE[wanted]}"
        )
    if devices[0].platform == "cpu" and jax.process_count() > 1:
        # With JAX 0.12, CPU processes that load their program from the cache deadlock in its collectives.
        jax.config.update("jax_enable_compilation_cache", False)
    elif jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("compiled")))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    return devices


def keep_freed_memory() -> None:
    """By default glibc hands each large buffer back, and every step faults its pages in again.

    Threads that exist already keep their own arenas, so this must come before JAX starts its threads.
    """
    if system.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        libc = ctypes.CDLL(None)
        libc.mallopt(arena_max, 1)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def release_freed_memory() -> None:
    """For the moments, such as after compiling, when much has been freed that will not be needed again."""
    if system.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def is_intel() -> bool:
    description = pathlib.Path("/proc/cpuinfo")
    return description.exists() and "GenuineIntel" in description.read_text()


def compiler_options(platform: str) -> dict[str, Any]:
    return _cpu_options() if platform == "cpu" else {}


@functools.cache
def _cpu_options() -> dict[str, Any]:
    """They change only speed, and XLA promises none of them, so those that it has dropped are left out."""
    known = {}
    for name, value in _CPU_OPTIONS.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0).lower().compile({name: value})
            known[name] = value
    return known


def slice_count(devices: Sequence[Any]) -> int:
    return (
        len({getattr(device, "slice_index", 0) for device in devices}) if devices[0].platform == "tpu" else 1
    )


def memory_bytes() -> int | None:
    """The memory of one accelerator, or None on CPU."""
    device = jax.local_devices()[0]
    return None if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit")


def peak_flops(device: Any) -> float | None:
    return next((1e12 * peak for kind, peak in _PEAK_TERAFLOPS.items() if kind in device.device_kind), None)
