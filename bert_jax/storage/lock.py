"""Keeps a second writer out of a folder that is in use. Neither kind of lock outlives a killed process."""

import fcntl
import json
import logging
import os
import re
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import filelock
import fsspec

from bert_jax.errors import InputError
from bert_jax.storage.files import Path, explain_write_errors, is_remote
from bert_jax.storage.ownership import check_output

log = logging.getLogger(__name__)

LOCK_FILE = ".lock"
_RENEW_SECONDS = 15
_LEASE_SECONDS = 60
_RENAMING_TRIES = 500
_SPECIAL_IN_A_BUCKET = re.compile(r"[\[*?#]")


class FolderInUseError(InputError):
    def __init__(self, folder: Path) -> None:
        super().__init__(f"Another run is using {folder}. Wait for it to end, or choose another --out.")


def _exit(error: InputError) -> None:
    print(f"error: {error}", file=sys.stderr, flush=True)
    os._exit(error.exit_code)


def exclusive(folder: Path, abort: Callable[[InputError], object] = _exit) -> AbstractContextManager[None]:
    """`abort` is called, on another thread, if the lock lapses and another writer takes it."""
    check_bucket_path(folder)
    return _lease(folder, abort) if is_remote(folder) else _file_lock(folder)


@contextmanager
def renaming_lock(folder: Path) -> Iterator[None]:
    """A lock to hold briefly, while renaming or opening several files that belong together.

    Where a folder cannot be locked, the files' checksums still show a mix of two versions.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            if not is_remote(folder):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                for _ in range(_RENAMING_TRIES):  # Another program may hold it for good, as flock(1) does.
                    with suppress(BlockingIOError):
                        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.01)
        yield


def check_bucket_path(folder: Path) -> None:
    if is_remote(folder) and (found := _SPECIAL_IN_A_BUCKET.search(os.fspath(folder))):
        raise InputError(
            f"{folder} has {found[0]} in it, which gcsfs reads as a wildcard or a generation. "
            "Choose a bucket path without [, *, ? or #."
        )


@contextmanager
def _file_lock(folder: Path) -> Iterator[None]:
    """On exit, removes the lock's file and any folders that it made and that are still empty."""
    lock = filelock.FileLock(folder / LOCK_FILE)
    # A copy of a run from a bucket may hold a lease under the same name.
    check_output(folder / LOCK_FILE, lambda path: path.read_bytes().startswith(b'{"owner"'))
    with explain_write_errors(folder):
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise FolderInUseError(folder) from None
    try:
        yield
    finally:
        with suppress(OSError):
            os.unlink(lock.lock_file)  # Before releasing it, after which the file could be another writer's.
        lock.release()
        with suppress(OSError):
            for path in made:
                os.rmdir(path)


@contextmanager
def _lease(folder: Path, abort: Callable[[InputError], object]) -> Iterator[None]:
    """A bucket has no locks, so the holder keeps rewriting an object. An unchanged object has lapsed."""
    lease, released = _Lease(os.fspath(folder / LOCK_FILE)), threading.Event()

    def renew() -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(Exception):  # The bucket is out of reach; a save will say so if it lasts.
                if not lease.renew():
                    abort(FolderInUseError(folder))

    with explain_write_errors(folder):
        if not lease.acquire():
            raise FolderInUseError(folder)
    renewer = threading.Thread(target=renew, name="lease", daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(Exception):  # A lease that is left behind lapses by itself.
            lease.release()


class _Lease:
    """Each write names the generation that it replaces, so of two writers only one succeeds."""

    def __init__(self, address: str) -> None:
        self._files, self._address, self._owner = fsspec.filesystem("gs"), address, uuid.uuid4().hex

    def acquire(self) -> bool:
        generation, holder = self._read()
        wait = min(holder.get("renewed", 0) + _LEASE_SECONDS - time.time(), _LEASE_SECONDS)
        if wait > 0:
            log.info(
                "%s was held moments ago; waiting up to %.0f s to see if it still is.", self._address, wait
            )
        deadline, latest = time.monotonic() + wait, generation
        while time.monotonic() < deadline and (latest := self._read()[0]) == generation:
            time.sleep(1)
        return self._write(generation if latest else 0)

    def renew(self) -> bool:
        generation, holder = self._read()
        return holder.get("owner", self._owner) == self._owner and self._write(generation)

    def release(self) -> None:
        if self._read()[1].get("owner") == self._owner:
            self._files.rm_file(self._address)

    def _read(self) -> tuple[int, dict[str, Any]]:
        """The generation is 0 if there is no object."""
        try:
            generation = int(self._files.info(self._address)["generation"])
            return generation, json.loads(self._files.cat_file(self._address))
        except FileNotFoundError:
            return 0, {}

    def _write(self, generation: int) -> bool:
        from gcsfs.retry import GenerationMismatchError

        content = json.dumps({"owner": self._owner, "renewed": time.time()}).encode()
        try:
            self._files.pipe_file(self._address, content, if_generation_match=generation)
        except (FileExistsError, GenerationMismatchError):
            # The precondition also fails when a write that succeeded is sent again.
            return self._read()[1].get("owner") == self._owner
        return True
