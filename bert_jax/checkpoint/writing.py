"""Saves checkpoints in the background. An old one goes only after a newer one is complete."""

import errno
import logging
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import fsspec
import jax
import orbax.checkpoint as ocp

from bert_jax.checkpoint.checksum import MODULUS, own_checksum
from bert_jax.checkpoint.reading import FACTS_FILE, FORMAT_VERSION, list_steps
from bert_jax.errors import DivergedError, InputError
from bert_jax.files import Path, explain_write_errors, is_remote, write_json
from bert_jax.hosts import exchange, is_leader

log = logging.getLogger(__name__)
# Orbax logs each failure with its traceback, and then raises it to us, who explain it once.
logging.getLogger("absl").addFilter(
    lambda record: record.levelno < logging.ERROR or "orbax" not in record.pathname
)
logging.getLogger("asyncio").addFilter(lambda record: "orbax" not in record.getMessage())


class _Handler(ocp.PyTreeCheckpointHandler):
    """Puts our facts in the folder before Orbax commits it, so that both appear together."""

    facts: dict[str, Any]

    def finalize(self, directory: Path) -> None:
        super().finalize(directory)
        write_json(directory / FACTS_FILE, self.facts)


@ocp.args.register_with_handler(_Handler, for_save=True)
class _Save(ocp.args.PyTreeSave):
    pass


@ocp.args.register_with_handler(_Handler, for_restore=True)
class _Restore(ocp.args.PyTreeRestore):
    pass


class CheckpointWriter:
    def __init__(self, folder: Path, keep: int, tokenizer_fingerprint: str) -> None:
        self._folder, self._keep, self._fingerprint = folder, keep, tokenizer_fingerprint
        self._handler = _Handler()
        self._saver = ocp.AsyncCheckpointer(self._handler)
        self._saving = False
        self._bytes = 0

    def save(self, step: int, state: Mapping[str, Any]) -> None:
        """Returns once the arrays are copied, so the caller may donate them. All hosts call it together."""
        self.wait()
        self._handler.facts = {
            "format_version": FORMAT_VERSION,
            "tokenizer_fingerprint": self._fingerprint,
            "checksums": _checksums(state, step),
        }
        self._bytes = sum(array.nbytes for array in jax.tree.leaves(state))
        with self._explained():
            if is_leader() and self._is_short_of_space():  # Met in mid-write, it makes TensorStore noisy.
                raise OSError(errno.ENOSPC, "No space left on device")
            self._saver.save(self._folder / str(step), args=_Save(dict(state)))
        self._saving = True

    def poll(self) -> None:
        """Finishes a save that has ended in the background, so that its failure is not left for the next."""
        thread = self._saver._async_manager._thread
        if self._saving and not (thread and thread.is_alive()):
            self.wait()

    def wait(self) -> None:
        if not self._saving:
            return
        self._saving = False
        with self._explained():
            self._saver.wait_until_finished()
        if is_leader():
            for step in list_steps(self._folder)[: -self._keep]:
                _remove(self._folder / str(step))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        with explain_write_errors(self._folder):
            try:
                yield
            except Exception as error:
                # TensorStore reports the system's error only as text.
                if "No space left" in str(error) or "ENOSPC" in str(error) or self._is_short_of_space():
                    raise OSError(errno.ENOSPC, "No space left on device") from error
                if isinstance(error.__cause__, InputError):
                    raise error.__cause__ from None
                raise

    def _is_short_of_space(self) -> bool:
        return not is_remote(self._folder) and shutil.disk_usage(self._folder.parent).free < self._bytes


def _checksums(state: Mapping[str, Any], step: int) -> dict[str, dict[str, int]]:
    shares = exchange(jax.tree.map(own_checksum, state))

    def total(group: str, name: str) -> int:
        parts = [share[group][name] for share in shares]
        if None in parts:
            raise DivergedError(
                f"{name} is not finite at step {step}, so it was not saved; earlier checkpoints are kept. "
                "Lower train.learning_rate, and use --init with a new --out to go on from the newest."
            )
        return sum(parts) % MODULUS

    return {group: {name: total(group, name) for name in arrays} for group, arrays in state.items()}


def discard_after(folder: Path, step: int) -> None:
    """Before resuming from `step`: sets later, damaged checkpoints aside and removes unfinished ones."""
    if not folder.exists():
        return
    finished = list_steps(folder)
    for path in list(folder.iterdir()):
        if path.name.isdigit() and int(path.name) in finished:
            if int(path.name) > step:
                aside = path.with_name(f"damaged-{path.name}-{time.strftime('%Y%m%dT%H%M%S')}")
                _move(path, aside)
                log.warning("Set the damaged checkpoint aside as %s.", aside)
        elif path.name.isdigit() or path.name.endswith(".removed") or ".orbax-checkpoint-tmp" in path.name:
            path.rmtree()


def _move(path: Path, to: Path) -> None:
    if is_remote(path):
        fsspec.filesystem("gs").copy(str(path), str(to), recursive=True)
        _remove(path)
    else:
        path.rename(to)


def _remove(path: Path) -> None:
    """In two steps, so that a kill cannot leave half a checkpoint that looks finished."""
    if is_remote(path):
        (path / "commit_success.txt").unlink()
    else:
        path = path.rename(path.with_name(f"{path.name}.removed"))
    path.rmtree()
