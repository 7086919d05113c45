"""Keeps a second run out of a folder that is in use. Neither kind of lock outlives a killed process."""

import json
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import filelock

from bert_jax.errors import InputError
from bert_jax.files import Path, explain_write_errors, is_remote, write_json
from bert_jax.hosts import abort

log = logging.getLogger(__name__)

LOCK_FILE = ".lock"
_RENEW_SECONDS = 15
_LEASE_SECONDS = 60


def exclusive(folder: Path) -> AbstractContextManager[None]:
    return _lease(folder) if is_remote(folder) else _file_lock(folder)


def _in_use(folder: Path) -> InputError:
    return InputError(f"Another run is using {folder}. Wait for it to end, or choose another --out.")


@contextmanager
def _file_lock(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / LOCK_FILE)
    with explain_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise _in_use(folder) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _lease(folder: Path) -> Iterator[None]:
    """A bucket has no locks, so the holder keeps rewriting a file, and one left unchanged has lapsed."""
    path, owner = folder / LOCK_FILE, uuid.uuid4().hex

    def holder() -> Any:
        try:
            return json.loads(path.read_bytes())
        except FileNotFoundError:
            return None

    if (first := holder()) is not None:
        wait = min(first["renewed"] + _LEASE_SECONDS - time.time(), _LEASE_SECONDS)
        if wait > 0:
            log.info("%s was in use moments ago; waiting up to %.0f s to see if it still is.", folder, wait)
        deadline = time.monotonic() + wait
        while time.monotonic() < deadline and holder() == first:
            time.sleep(1)
        if holder() not in (first, None):
            raise _in_use(folder)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(Exception):  # The bucket is out of reach; a save will say so if it lasts.
                if (holder() or {"owner": owner})["owner"] != owner:
                    abort(_in_use(folder))  # Two started at the same moment, and the other one won.
                write_json(path, {"owner": owner, "renewed": time.time()})

    write_json(path, {"owner": owner, "renewed": time.time()})
    renewer = threading.Thread(target=renew, name="lease", daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        path.unlink(missing_ok=True)
