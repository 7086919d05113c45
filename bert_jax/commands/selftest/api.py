"""Runs each check on every host, and gathers the results."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import jax

from bert_jax.commands.selftest import hardware, speed, training
from bert_jax.commands.selftest.check import Check, describe, on_every_host
from bert_jax.distributed import hosts
from bert_jax.distributed.devices import open_devices, select_platform
from bert_jax.errors import BertJaxError
from bert_jax.storage.files import PathLike, as_path
from bert_jax.storage.lock import check_bucket_path
from bert_jax.version import __version__

log = logging.getLogger(__name__)

_JOIN_SECONDS = 240
_CHECK_SECONDS = 600


def selftest(
    out: PathLike | None = None,
    *,
    platform: str = "auto",
    coordinator: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> dict[str, Any]:
    """`ok`, and `checks`, each with `name`, `ok` and `detail`. A check that fails does not raise.

    A checkpoint is written under `out`, by default a temporary folder, and then removed.
    """
    folder = None if out is None else as_path(out)
    if folder:
        check_bucket_path(folder)
    cluster, platform = hosts.Cluster(coordinator, num_processes, process_id), select_platform(platform)
    with hosts.joined(cluster, platform, _JOIN_SECONDS):
        devices, timing = open_devices(platform), speed.Timing()
        checks = [
            *_run("hosts", lambda: [hardware.check_hosts(devices)]),
            *_run("collectives", lambda: [hardware.check_collectives(devices)]),
            *_run("attention", hardware.check_attention),
            *_run("training", lambda: [training.check_steps(devices)]),
            *_run("checkpoint", lambda: [training.check_checkpoint(devices, folder)]),
            *_run("speed", lambda: [speed.check_step_time(devices, timing)]),
            *_run("input", lambda: [speed.check_input(timing)]),
        ]
    return {
        "ok": all(check["ok"] for check in checks),
        "checks": checks,
        "device": devices[0].device_kind,
        "devices": len(devices),
        "hosts": jax.process_count(),
        "step_seconds": timing.step_seconds,
        "tokens_per_second": timing.tokens_per_second,
        "mfu": timing.mfu,
        "versions": _versions(),
    }


def _run(name: str, function: Callable[[], list[Check]]) -> Iterator[dict[str, Any]]:
    """A check passes only if it passes on every host."""
    if hosts.is_leader():
        log.info("Checking %s.", name)
    # A broken link between devices shows as a collective that never returns.
    hung = BertJaxError(f"The {name} check FAILED: it did not finish in {_CHECK_SECONDS // 60} minutes.")
    with hosts.deadline(_CHECK_SECONDS, lambda: hosts.abort(hung)):
        try:
            by_host = hosts.exchange(on_every_host(function))
        except Exception as error:
            by_host = [[Check(name, False, describe(error))]]
    for results in zip(*by_host, strict=True):
        host, check = min(enumerate(Check(*result) for result in results), key=lambda pair: pair[1].ok)
        detail = f"host {host}: {check.detail}" if host else check.detail
        yield check._replace(detail=detail)._asdict()


def _versions() -> dict[str, str]:
    found = {"bert-jax": __version__}
    for package in ("jax", "jaxlib", "libtpu", "flax", "orbax-checkpoint"):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
