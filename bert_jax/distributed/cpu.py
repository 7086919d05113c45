"""What this machine's processor can do, and the settings that make a step fast on it."""

import contextlib
import ctypes
import functools
import pathlib
import platform
from typing import Any

import jax

_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,  # The other scheduler saves memory.
    "xla_cpu_copy_insertion_use_region_analysis": True,  # Without it, each step copies the optimizer's state.
}
_has_busy_threads = False


def expect_busy_threads() -> None:
    """Threads that compile or serve at once would queue for a single arena, so glibc keeps several."""
    global _has_busy_threads
    _has_busy_threads = True


def keep_freed_memory() -> None:
    """By default glibc hands each large buffer back, and every step faults its pages in again.

    Threads that exist already keep their separate arenas, so this must come before JAX starts its threads.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        libc = ctypes.CDLL(None)
        if not _has_busy_threads:
            libc.mallopt(arena_max, 1)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def release_freed_memory() -> None:
    """Gives freed memory back to the system. It is for moments when much was freed, as after compiling."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def is_intel() -> bool:
    return "GenuineIntel" in _description()


def has_fast_bfloat16() -> bool:
    """Without AMX, Intel's bfloat16 instructions do no more work in a cycle than its float32 ones."""
    return ("amx_bf16" if is_intel() else "avx512_bf16") in _description()


@functools.cache
def _description() -> str:
    description = pathlib.Path("/proc/cpuinfo")
    return description.read_text() if description.exists() else ""


@functools.cache
def compiler_options() -> dict[str, Any]:
    """These options change only speed, and XLA may drop any of them, so unknown ones are left out."""
    known = {}
    for name, value in _OPTIONS.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0).lower().compile({name: value})
            known[name] = value
    return known
