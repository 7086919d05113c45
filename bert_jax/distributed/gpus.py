"""What NVIDIA's driver says of the GPUs before JAX starts: whether JAX can use them, and whose they are."""

import ctypes
import importlib.util
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass

from bert_jax.distributed import jax_compat
from bert_jax.errors import InputError
from bert_jax.installs import install_command

log = logging.getLogger(__name__)

EXTRAS = (
    "Install bert-jax with its `cuda` extra, or with `cuda12` for a driver below 580 or a GPU as old as "
    "the V100."
)
_LIBRARY = "libcuda.so.1"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_CAPABILITY_ATTRIBUTES = 75, 76  # Its major and minor number.


@dataclass(frozen=True)
class _Build:
    """A build of JAX's CUDA plugin, with the least that it needs."""

    extra: str
    cuda: int
    driver: int
    capability: tuple[int, ...]

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(f"jax_cuda{self.cuda}_plugin") is not None


_BUILDS = _Build("cuda", 13, 580, (7, 5)), _Build("cuda12", 12, 525, (5, 2))


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    capability: tuple[int, ...]
    cuda: int  # The newest major version that its driver supports.


def visible() -> list[Gpu] | None:
    """The GPUs that this process may use, in CUDA's order. None if the driver does not answer."""
    try:
        driver = ctypes.CDLL(_LIBRARY)
    except OSError:
        return None
    if status := driver.cuInit(0):
        return [] if status == _NO_DEVICE else None

    def number(function: str, *arguments: int) -> int:
        getattr(driver, function)(ctypes.byref(result := ctypes.c_int()), *arguments)
        return result.value

    def describe(device: int) -> Gpu:
        uuid, name = ctypes.create_string_buffer(16), ctypes.create_string_buffer(256)
        # The second version tells the parts of a partitioned GPU apart. Drivers before 470 lack it.
        (getattr(driver, "cuDeviceGetUuid_v2", None) or driver.cuDeviceGetUuid)(uuid, device)
        driver.cuDeviceGetName(name, len(name), device)
        capability = tuple(number("cuDeviceGetAttribute", key, device) for key in _CAPABILITY_ATTRIBUTES)
        return Gpu(uuid.raw.hex(), name.value.decode(), capability, number("cuDriverGetVersion") // 1000)

    return [describe(number("cuDeviceGet", index)) for index in range(number("cuDeviceGetCount"))]


def is_present() -> bool:
    """Whether there is an NVIDIA GPU that the user has not hidden, even one whose driver does not work."""
    if not jax_compat.has_nvidia_gpu() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    # JAX takes this file for a GPU, but WSL has it with any graphics chip.
    return not os.path.exists("/dev/dxg") or visible() is not None


def has_plugin() -> bool:
    return any(build.is_installed for build in _BUILDS)


def problem() -> str | None:
    """Why JAX will be unable to use the GPU that is present, and the fix, as far as that is known now."""
    if not is_present():
        return None
    installed = [build for build in _BUILDS if build.is_installed]
    if (gpus := visible()) == []:
        return "CUDA shows none to this process. Check CUDA_VISIBLE_DEVICES, and that the job asks for a GPU."
    if gpus is None:
        return None if installed else f"JAX has no CUDA plugin. {EXTRAS}"
    gpu = min(gpus, key=lambda gpu: gpu.capability)
    able = [build for build in _BUILDS if gpu.cuda >= build.cuda and gpu.capability >= build.capability]
    if any(build in able for build in installed):
        return None
    if able and not installed:
        return (
            f"JAX has no CUDA plugin. For the {gpu.name}, install the `{able[0].extra}` extra "
            f"({install_command(able[0].extra)})."
        )
    build = installed[0] if able else _BUILDS[-1]
    if gpu.capability < build.capability:
        has, needs = (".".join(map(str, x.capability)) for x in (gpu, build))
        cause = f"The {gpu.name} has compute capability {has}, and JAX for CUDA {build.cuda} needs {needs}."
    else:
        cause = f"The driver is below {build.driver}, which JAX for CUDA {build.cuda} needs."
    if not able:
        return cause
    return (
        f"{cause} Run `pip uninstall jax-cuda{build.cuda}-plugin jax-cuda{build.cuda}-pjrt`, and "
        f"install the `{able[0].extra}` extra ({install_command(able[0].extra)})."
    )


def share_of(process: int, seen: Sequence[Sequence[str]]) -> range:
    """Which of its visible GPUs a process takes, given the UUIDs that each process sees.

    Processes that see the same GPUs split them evenly. CUDA's numbers would not show who does, since with
    Slurm's --gpus-per-task=1 every task calls its own GPU number 0.
    """
    sharers, count = [other for other, uuids in enumerate(seen) if uuids == seen[process]], len(seen[process])
    each, idle = divmod(count, len(sharers))
    advice = "Start one process on each machine (with Slurm, --ntasks-per-node=1), or one for each GPU."
    if not each:
        raise InputError(f"{len(sharers)} processes share {count} GPU(s), and each needs its own. {advice}")
    if idle and process == sharers[0]:
        log.warning(f"{len(sharers)} processes share {count} GPUs, which leaves {idle} idle. {advice}")
    first = each * sharers.index(process)
    return range(first, first + each)
