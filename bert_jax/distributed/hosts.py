"""The processes of one run: how they join, exchange small values, and all end when one fails."""

import ctypes
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import Any, NoReturn, TypeVar

import jax

from bert_jax.distributed import gpus, jax_compat, tpu_pod
from bert_jax.distributed.out_of_memory import is_out_of_memory, out_of_memory
from bert_jax.errors import BertJaxError, InputError, ResumableError
from bert_jax.installs import install_command
from bert_jax.storage.files import is_transient

T = TypeVar("T")

_ALARMS = "bert_jax/alarms"  # Every process polls the keys under it.
_FAILURE, _ROLL_CALL = f"{_ALARMS}/failure", f"{_ALARMS}/roll_call"
_PRESENT = "bert_jax/present"
_LOST = "Contact with another host or with the bucket was lost. Run the same command again to resume."
_POLL_SECONDS = 0.5
_HEARTBEAT_SECONDS = 30
_ROLL_CALL_SECONDS = 5
_exchanges = count()
_is_alone = ContextVar("is_alone", default=False)


@dataclass(frozen=True)
class Cluster:
    """Where to find the other processes. Left empty, TPU VMs, GKE and Slurm are detected."""

    coordinator: str | None = None
    num_processes: int | None = None
    process_id: int | None = None

    def __post_init__(self) -> None:
        given = [value is not None for value in (self.coordinator, self.num_processes, self.process_id)]
        if any(given) != all(given):
            raise InputError(
                "Give --coordinator, --num-processes and --process-id together, or none of them."
            )
        if self.coordinator is not None and not self.coordinator.rpartition(":")[2].isdigit():
            raise InputError(f"--coordinator {self.coordinator} should be HOST:PORT, such as 10.0.0.2:8476.")
        if self.process_id is not None and self.process_id not in range(self.num_processes or 0):
            raise InputError(f"--process-id {self.process_id} should be from 0 to --num-processes minus 1.")


def is_leader() -> bool:
    """The one process that writes the run's files and reports."""
    return jax.process_index() == 0


@contextmanager
def joined(cluster: Cluster, platform: str, join_seconds: float) -> Iterator[None]:
    """Inside, a failure on any process ends every process, each with the reason."""
    if joins := _must_join(cluster, platform):
        _join(cluster, platform, join_seconds)
    if not jax.distributed.is_initialized() or jax_compat.num_processes() == 1:
        yield
        return
    finished = threading.Event()
    threading.Thread(target=_watch_peers, args=(finished,), name="peers", daemon=True).start()
    try:
        if joins:
            _share_gpus(platform)
        yield
        exchange(None)
    except BaseException as error:  # Unwinding would wait for peers that are inside a collective.
        abort(error)
    finished.set()


@contextmanager
def alone(command: str) -> Iterator[None]:
    """Runs that start inside train on this host's devices, even on a pod or under Slurm."""
    if jax_compat.num_processes() > 1:
        raise InputError(
            f"`{command}` runs on one host, and this process has joined others. Call it in a new process."
        )
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def exchange(value: Any) -> list[Any]:
    """Every process's JSON value. All must call it in the same order; it waits for as long as they live."""
    return _exchange(value, jax.process_index(), jax.process_count())


def _exchange(value: Any, process: int, processes: int) -> list[Any]:
    if processes == 1:
        return [value]
    client, number = _client(), next(_exchanges)
    folder = f"bert_jax/exchange/{number}"
    client.key_value_set(f"{folder}/{process:06}", json.dumps(value))
    pause = 0.005
    while len(entries := client.key_value_dir_get(folder)) < processes:
        time.sleep(pause := min(2 * pause, _POLL_SECONDS))
    if process == 0 and number:  # All have come this far, so all have read the exchange before.
        client.key_value_delete(f"bert_jax/exchange/{number - 1}/")
    return [json.loads(entry) for _, entry in sorted(entries)]


def on_leader(function: Callable[[], T]) -> T:
    """Runs `function` on the leader while the others wait, and gives all of them its JSON result."""
    return exchange(function() if is_leader() else None)[0]


def abort(error: BaseException) -> NoReturn:
    """Ends this process at once, from any thread, and tells the others why."""
    if isinstance(error, KeyboardInterrupt):
        error = ResumableError("Interrupted. Run the same command to go on.")
    elif is_out_of_memory(error):
        error = out_of_memory(error)
    elif _is_lost_connection(error):
        error = ResumableError(f"{_LOST} ({str(error).strip().partition(chr(10))[0][:200]})")
    if isinstance(error, BertJaxError):
        code, reason = error.exit_code, str(error)
    else:
        traceback.print_exception(error)
        code, reason = 1, f"{type(error).__name__}: {error}".partition("\n")[0]
    _print_error(reason)
    if jax.distributed.is_initialized():
        failure = {"host": jax_compat.process_id(), "code": code, "reason": reason}
        threading.Thread(target=_tell_peers, args=(failure,), daemon=True).start()
        _linger()
    os._exit(code)


@contextmanager
def deadline(seconds: float, on_expiry: Callable[[], object]) -> Iterator[None]:
    """Calls `on_expiry` from another thread if the body takes longer, as when it hangs in native code."""
    timer = threading.Timer(seconds, on_expiry)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _print_error(message: str) -> None:
    print(f"error: {message}", file=sys.stderr, flush=True)


def _client() -> Any:
    if (client := jax_compat.coordination_client()) is None:
        raise InputError(
            "These devices span several hosts, which were not detected. "
            "Give --coordinator, --num-processes and --process-id on each."
        )
    return client


def _must_join(cluster: Cluster, platform: str) -> bool:
    if jax.distributed.is_initialized() or _is_alone.get():
        return False
    has_peers = bool(cluster.coordinator) or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    if not jax_compat.backends_are_initialized():
        # A lone host that is listed joins nothing, since JAX would take Kaggle's "local" for its name.
        return has_peers or (platform == "tpu" and tpu_pod.listed_hosts() != 1)
    if has_peers or (jax.default_backend() == "tpu" and tpu_pod.has_other_hosts()):
        raise InputError(
            "This process has already used its devices on its own, so it cannot join the other hosts. "
            "Train first, or in a new process."
        )
    return False


def _share_gpus(platform: str) -> None:
    """Every process calls this, whatever it has. It must come before JAX starts its devices."""
    uuids = [gpu.uuid for gpu in gpus.visible() or []] if platform in ("auto", "gpu") else []
    seen = _exchange(uuids, jax_compat.process_id(), jax_compat.num_processes())
    if uuids and not _has_chosen_gpus():
        share = gpus.share_of(jax_compat.process_id(), seen)
        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, share)))


def _has_chosen_gpus() -> bool:
    return (
        bool(os.environ.get("JAX_LOCAL_DEVICE_IDS")) or jax.config.values["jax_cuda_visible_devices"] != "all"
    )


def _join(cluster: Cluster, platform: str, seconds: float) -> None:
    def give_up() -> None:
        _print_error(
            f"Not every host joined within {seconds:.0f} s. Check that the same command runs on all of them "
            "and that they can reach the coordinator (on TPU VMs, port 8482 of worker 0), "
            "or raise mesh.join_minutes."
        )
        os._exit(ResumableError.exit_code)

    # The loop handles SIGTERM itself, in the same way for one process and for many.
    jax.config.update("jax_enable_preemption_service", False)
    ctypes.CDLL(None).signal(signal.SIGABRT, _on_abort)
    on_loopback = (cluster.coordinator or "").startswith(("127.", "localhost:"))
    try:
        with deadline(seconds, give_up):  # JAX's deadline aborts with no word of the cause.
            jax.distributed.initialize(
                cluster.coordinator,
                cluster.num_processes,
                cluster.process_id,
                # Under Slurm, JAX would keep one GPU for each task. An empty list keeps them all.
                local_device_ids=None if os.environ.get("JAX_LOCAL_DEVICE_IDS") else [],
                cluster_detection_method="deactivate" if cluster.coordinator else None,
                initialization_timeout=int(seconds) + 30,
                heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
                coordinator_bind_address=cluster.coordinator if on_loopback else None,
            )
    except (RuntimeError, OSError) as error:  # The metadata server, which lists the hosts, may fail too.
        raise ResumableError(
            f"Could not join the other hosts: {error} Run the same command again."
        ) from error
    except ValueError as error:
        if platform == "tpu" and not jax_compat.has_libtpu():  # Without it, JAX does not look for a TPU VM.
            raise InputError(no_libtpu()) from error
        if platform == "tpu" and not tpu_pod.listed_hosts() and "TPU_SKIP_MDS_QUERY" not in os.environ:
            raise ResumableError(
                f"The metadata server did not list this TPU's hosts ({error}). Run the same command again."
            ) from error
        raise InputError(
            f"Could not find the other hosts: {error} Give --coordinator, --num-processes and --process-id."
        ) from error


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def _on_abort(_signal: int) -> None:
    """JAX aborts when a peer is lost, and so does a crash. A handler set through `signal` would not run."""
    signal.alarm(6 * _ROLL_CALL_SECONDS)  # Ends the process if the crash left a lock held.
    if _all_are_alive():
        abort(BertJaxError("This process crashed (SIGABRT) while every host was alive. See the log above."))
    os.write(2, f"error: JAX ended this process, as it does when a host dies. {_LOST}\n".encode())
    os._exit(ResumableError.exit_code)


def _watch_peers(finished: threading.Event) -> None:
    while not finished.wait(_POLL_SECONDS):
        try:
            alarms = dict(_client().key_value_dir_get(_ALARMS))
            if _ROLL_CALL in alarms:
                _client().key_value_set(f"{_PRESENT}/{jax_compat.process_id()}", "", allow_overwrite=True)
        except Exception:  # A lost coordinator is JAX's to report.
            continue
        failure = json.loads(alarms.get(_FAILURE, "null"))
        if failure and failure["host"] != jax_compat.process_id():
            _print_error(f"Host {failure['host']} stopped: {failure['reason']}")
            _linger()
            os._exit(failure["code"] if failure["code"] != 1 else ResumableError.exit_code)


def _all_are_alive() -> bool:
    """Tells a crash here from the loss of a peer, by whether every process answers a roll call."""
    answered = threading.Event()

    def call() -> None:
        with suppress(Exception):  # The coordinator is gone.
            _client().key_value_set(f"{_PRESENT}/{jax_compat.process_id()}", "", allow_overwrite=True)
            _client().key_value_set(_ROLL_CALL, "", allow_overwrite=True)
            while len(_client().key_value_dir_get(_PRESENT)) < jax_compat.num_processes():
                time.sleep(_POLL_SECONDS)
            answered.set()

    threading.Thread(target=call, daemon=True).start()  # A call to a lost coordinator may never return.
    return answered.wait(_ROLL_CALL_SECONDS)


def _tell_peers(failure: dict[str, Any]) -> None:
    with suppress(Exception):  # Another host has told them already, or the coordinator is gone.
        _client().key_value_set(_FAILURE, json.dumps(failure))


def _linger() -> None:
    """The coordinator holds the reason, so it leaves last."""
    time.sleep(_POLL_SECONDS * (6 if jax_compat.process_id() == 0 else 2))


def _is_lost_connection(error: BaseException) -> bool:
    if isinstance(error, BertJaxError):
        return False
    if is_transient(error) or any(word in str(error) for word in ("Gloo", "CoordinationService")):
        return True
    # On accelerators, a collective that has lost a peer fails as any other error of the runtime does.
    return isinstance(error, jax.errors.JaxRuntimeError) and not _all_are_alive()


def no_libtpu() -> str:
    return (
        "This machine has a TPU, but JAX has no library for it. Install the `tpu` extra "
        f"({install_command('tpu')}), or set JAX_PLATFORMS=cpu."
    )
