"""Replaces the files of a folder as a set: they are written aside, and moved in once all are whole."""

import os
import pathlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from bert_jax.errors import InputError, disk_full, is_disk_full
from bert_jax.storage.files import PARTIAL_FILE, Path, as_path, explain_write_errors, is_remote, write_bytes
from bert_jax.storage.lock import LOCK_FILE, exclusive
from bert_jax.storage.privacy import as_private_as

_STAGING = ".staging.partial"


def is_leftover(name: str) -> bool:
    """Whether a killed writer leaves files of this name."""
    return name in (_STAGING, LOCK_FILE) or bool(PARTIAL_FILE.fullmatch(name))


@contextmanager
def staging_for(folder: Path) -> Iterator[Path]:
    """Locks `folder`, and gives an empty local folder, on the same disk unless `folder` is in a bucket."""
    with exclusive(folder), explain_write_errors(folder):
        if is_remote(folder):
            staging = pathlib.Path(tempfile.mkdtemp(prefix="bert-jax-"))
        else:
            shutil.rmtree(staging := pathlib.Path(folder, _STAGING), ignore_errors=True)
            remove(folder, [x.name for x in folder.iterdir() if PARTIAL_FILE.fullmatch(x.name)])
            staging.mkdir()
        try:
            with as_private_as([folder], folder):  # The new files are as private as those before them.
                yield as_path(staging)
        except InputError as error:
            if error.__cause__ and is_disk_full(error.__cause__) and not is_remote(folder):
                raise disk_full(folder) from error  # Users know nothing of the staging folder.
            raise
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def files_in(folder: Path) -> list[str]:
    root = pathlib.Path(folder)
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())


def move_in(staging: Path, folder: Path, names: Sequence[str]) -> None:
    """Moves the files in the order given. On a disk this only renames them, which needs no free space."""
    for name in names:
        if is_remote(folder):
            write_bytes(folder / name, (staging / name).read_bytes())
        else:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(staging / name, folder / name)


def remove(folder: Path, names: Iterable[str]) -> None:
    """Removes these files, and any subfolder that becomes empty. Skips a name that leads out of `folder`."""
    for name in map(pathlib.PurePosixPath, names):
        if name.is_absolute() or ".." in name.parts:
            continue
        (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in () if is_remote(folder) else name.parents[:-1]:
                os.rmdir(folder / parent)
