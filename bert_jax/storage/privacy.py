"""A copy of users' text is as private as the original."""

import glob
import os
import pathlib
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, reduce
from operator import or_

from bert_jax.storage.files import PathLike, as_path, is_remote

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO
_masks: list[int] = []  # The process's umask, and then that of each open block, on any thread.
_masks_lock = threading.Lock()


def as_private_as(sources: Iterable[PathLike], out: PathLike) -> AbstractContextManager[None]:
    """Inside this block, new files and folders are closed to whoever cannot read all of `sources`.

    `sources` are files, folders or globs, and other names are ignored. `out` is where the copy goes.
    """
    return _masked(0 if is_remote(out) else _who_cannot_read(sources, pathlib.Path(as_path(out)).resolve()))


def for_the_user_alone() -> AbstractContextManager[None]:
    return _masked(_GROUP | _OTHERS)


def close_to_others(path: pathlib.Path) -> None:
    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~(_GROUP | _OTHERS))


@contextmanager
def _masked(mask: int) -> Iterator[None]:
    """Tightens the umask, which also applies to what Orbax and worker processes write."""
    with _masks_lock:
        _masks[:] = [*(_masks or [os.umask(_GROUP | _OTHERS)]), mask]
        os.umask(reduce(or_, _masks))
    try:
        yield
    finally:
        with _masks_lock:
            del _masks[_masks.index(mask, 1)]
            os.umask(reduce(or_, _masks))
            if len(_masks) == 1:
                _masks.clear()


def _who_cannot_read(sources: Iterable[PathLike], out: pathlib.Path) -> int:
    """Returns a umask. A folder that holds both a source and `out` protects both, so it does not count."""
    parent = next(path for path in (out, *out.parents) if os.path.isdir(path)).stat()
    group = parent.st_gid if parent.st_mode & stat.S_ISGID else os.getegid()  # The group of a new file.

    @cache
    def barred_above(folder: pathlib.Path) -> int:
        return 0 if out.is_relative_to(folder) else barred(folder, stat.S_IXOTH)

    def barred(path: pathlib.Path, right: int) -> int:
        status = path.stat()
        others_may = bool(status.st_mode & right)
        group_may = bool(status.st_mode & right << 3) if status.st_gid == group else others_may
        return (0 if others_may else _OTHERS) | (0 if group_may else _GROUP) | barred_above(path.parent)

    mask = 0
    for file in _files_in(sources):
        with suppress(OSError):  # The reader will say what is wrong with it.
            mask |= barred(pathlib.Path(os.path.realpath(file)), stat.S_IROTH)
        if mask == _GROUP | _OTHERS:
            break
    return mask


def _files_in(sources: Iterable[PathLike]) -> Iterator[str]:
    for source in (os.fspath(as_path(source)) for source in sources if not is_remote(source)):
        for match in [source] if os.path.exists(source) else glob.iglob(source, recursive=True):
            if not os.path.isdir(match):
                yield match
            for folder, folders, files in os.walk(match):
                folders[:] = [name for name in folders if not name.startswith(".")]
                links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
                yield from (os.path.join(folder, x) for x in files + links if not x.startswith("."))
