"""Chooses the platform, and sets the process up to run fast on it."""

import contextlib
import importlib.util
import logging
import os
import pathlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from bert_jax.distributed import cpu, gpus, hosts, jax_compat, tpu_pod
from bert_jax.errors import BertJaxError, InputError, ResumableError
from bert_jax.storage.files import cache_dir

log = logging.getLogger(__name__)

_ADVICE = {
    "tpu": "Run it on a TPU VM with the `tpu` extra installed, or use --platform cpu.",
    "gpu": f"{gpus.EXTRAS} Or use --platform cpu.",
    "cpu": "Start a new process, or use --platform auto.",
}
_NO_LIBTPU = "Failed to open libtpu"
_LASTING_FAULTS = re.compile(
    rf"{_NO_LIBTPU}|not in the list of known backends|insufficient|no visible GPU|compute capability", re.I
)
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
_LONE_START_SECONDS = 300
_why_on_cpu: str | None = None  # Set if this process left an accelerator unused, and the user had not asked.


class _AccidentalCpuError(InputError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason} To train on the CPU, use --platform cpu or set JAX_PLATFORMS=cpu.")
        self.reason = reason


def select_platform(wanted: str) -> str:
    """Tells JAX what to use, before it looks. Returns `wanted`, with "auto" settled where it can be."""
    global _why_on_cpu
    if wanted not in ("auto", *_ADVICE):
        raise InputError(f"The platform is {wanted!r}, but it should be auto, cpu, gpu or tpu.")
    if wanted == "tpu" and not jax_compat.has_tpu():
        raise InputError(f"--platform tpu was given, but this machine has no TPU. {_ADVICE['tpu']}")
    if _why_on_cpu and wanted != "cpu":
        raise _AccidentalCpuError(_why_on_cpu)
    _why_on_cpu = None
    if jax_compat.backends_are_initialized():
        if wanted == "cpu" == jax.default_backend():
            jax.config.update("jax_platforms", "cpu")  # So that later calls know that it was asked for.
        return wanted
    # JAX_PLATFORMS sets this, and on a TPU VM so does JAX itself.
    configured = _configured_platform()
    if wanted == "auto" and configured:
        wanted = configured if configured in ("cpu", "tpu") else "auto"
        if configured in ("cuda", "gpu"):
            _check_gpu()
    else:
        wanted = _detect_platform() if wanted == "auto" else wanted
        if wanted == "gpu":
            _check_gpu()
        if wanted != "auto":
            jax.config.update("jax_platforms", {"cpu": "cpu", "gpu": "cuda,cpu", "tpu": "tpu,cpu"}[wanted])
    if jax.config.values["jax_platforms"] == "cpu":
        cpu.keep_freed_memory()
        # In the background, a step frees its working space only after its results are ready, by when
        # the next step may have taken as much again.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    return wanted


def settle_for_cpu(reason: str) -> None:
    """Chooses the CPU on the user's behalf. Training here is then refused, if there is an accelerator."""
    global _why_on_cpu
    if _configured_platform() != "cpu":
        select_platform("cpu")
        if _configured_platform() == "cpu" and (jax_compat.has_tpu() or gpus.is_present()):
            _why_on_cpu = reason


def default_platform() -> str:
    """The platform that JAX has or will have. It starts no device, so a model's shapes are known without."""
    if jax_compat.backends_are_initialized():
        return jax.default_backend()
    if (configured := _configured_platform()) in ("cpu", "tpu"):
        return configured
    return "tpu" if jax_compat.has_tpu() else "gpu" if gpus.has_plugin() and gpus.is_present() else "cpu"


def _configured_platform() -> str:
    return str(jax.config.values["jax_platforms"] or "").partition(",")[0]


def _detect_platform() -> str:
    """Without a TPU, libtpu would wait on the metadata server; with one, a CPU run would be a mistake."""
    if jax_compat.has_tpu():
        return "tpu"
    _check_gpu()
    has_gpu_for_plugin = gpus.is_present() or not gpus.has_plugin()  # Without one, CUDA's plugin fails.
    return "auto" if importlib.util.find_spec("jax_plugins") and has_gpu_for_plugin else "cpu"


def _check_gpu() -> None:
    if problem := gpus.problem():
        raise _AccidentalCpuError(f"This machine has an NVIDIA GPU that JAX cannot use. {problem}")


def open_devices(wanted: str = "auto") -> list[Any]:
    """The devices to train on, of all hosts that have joined. Never the CPU in place of an accelerator."""
    wanted = select_platform(wanted)
    try:
        with _alone_unless_joined(wanted):
            devices = jax.devices()
    except (RuntimeError, AssertionError) as error:
        raise _start_failure(str(error).partition("\n")[0].partition(" (set JAX_PLATFORMS")[0]) from error
    platform = devices[0].platform
    if wanted not in ("auto", platform):
        raise InputError(f"--platform {wanted} was given, but JAX has {platform}. {_ADVICE[wanted]}")
    if platform == "cpu" != _configured_platform() and gpus.is_present():
        fix = gpus.problem() or f"Check that `nvidia-smi` works. {gpus.EXTRAS}"
        raise _AccidentalCpuError(f"This machine has an NVIDIA GPU that JAX did not start. {fix}")
    _set_compilation_cache(platform)
    return devices


def open_local_devices() -> list[Any]:
    """This host's devices, for work that needs no other host. A GPU that JAX cannot use is only a warning."""
    if not _why_on_cpu:
        try:
            open_devices()
        except _AccidentalCpuError as error:
            log.warning("%s Using the CPU.", error.reason)
            settle_for_cpu(error.reason)
    if _why_on_cpu:
        _set_compilation_cache("cpu")
    return jax.local_devices()


@contextlib.contextmanager
def _alone_unless_joined(platform: str) -> Iterator[None]:
    if platform != "tpu" or jax.distributed.is_initialized() or jax_compat.backends_are_initialized():
        yield
        return
    waits = InputError(
        f"This host's TPU chips did not start in {_LONE_START_SECONDS // 60} minutes, and may be waiting for "
        "the other hosts of their slice. Set JAX_PLATFORMS=cpu, or use a machine with a TPU of one host."
    )
    with tpu_pod.as_only_host(), hosts.deadline(_LONE_START_SECONDS, lambda: hosts.abort(waits)):
        yield


def _set_compilation_cache(platform: str) -> None:
    if platform != "tpu" and jax.process_count() > 1:
        # GPU processes share out the autotuning of a program, and only process 0 writes the cache, so on
        # resuming the others would wait for a share that it never makes. With JAX 0.12, CPU processes that
        # load their program from the cache deadlock in its collectives.
        jax.config.update("jax_enable_compilation_cache", False)
    elif jax.config.values["jax_compilation_cache_dir"] is None and _is_writable(cache_dir("compiled")):
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("compiled")))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _is_writable(folder: pathlib.Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


def _start_failure(reason: str) -> BertJaxError:
    """A device that is there may be busy or not ready yet. A missing device or library will stay missing."""
    platform = "tpu" if "tpu" in reason.lower() or jax_compat.has_tpu() else "gpu"
    is_there = jax_compat.has_tpu() if platform == "tpu" else gpus.is_present()
    if is_there and _NO_LIBTPU in reason:
        return InputError(f"{hosts.no_libtpu()} ({reason})")
    if is_there and not _LASTING_FAULTS.search(reason):
        return ResumableError(
            f"The {platform.upper()} did not start: {reason} It may not be ready yet, or another process may "
            "hold it. Run the same command again, or set JAX_PLATFORMS=cpu to do without it."
        )
    return InputError(f"JAX could not start its devices: {reason} {_ADVICE[platform]}")


def compiler_options(platform: str) -> dict[str, Any]:
    return cpu.compiler_options() if platform == "cpu" else {}


def slice_count(devices: Sequence[Any]) -> int:
    is_tpu = devices[0].platform == "tpu"
    return len({getattr(device, "slice_index", 0) for device in devices}) if is_tpu else 1


def memory_bytes() -> int | None:
    """The memory of one accelerator, or None on CPU."""
    device = jax.local_devices()[0]
    return None if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit")


def peak_flops(device: Any) -> float | None:
    return next((1e12 * peak for kind, peak in _PEAK_TERAFLOPS.items() if kind in device.device_kind), None)
