"""The folder of stored indexes. They hold users' text, so only the user can read them, and old ones go."""

import logging
import os
import pathlib
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress

from bert_jax.errors import InputError
from bert_jax.inference.vector_files import Parts, StoredVectors, VectorFiles, VectorOrigin
from bert_jax.storage.files import as_path, explain_write_errors, read_json, remove_abandoned
from bert_jax.storage.lock import renaming_lock
from bert_jax.storage.own_files import vector_paths
from bert_jax.storage.privacy import close_to_others, for_the_user_alone

log = logging.getLogger(__name__)

MOST_INDEXES = 20
MOST_DAYS_UNUSED = 30
_INDEX_FILE = re.compile(r"[0-9a-f]{24}\.(npy|ids\.jsonl|meta\.json)")


class IndexCache:
    def __init__(self, folder: pathlib.Path) -> None:
        self.folder = folder

    def get(self, key: str) -> StoredVectors | None:
        with suppress(InputError):  # Missing or damaged, and so made again.
            stored = (files := self._files(key)).open()
            with suppress(OSError):
                os.utime(files.metadata)  # The time of modification records the last use.
            return stored
        return None

    def put(self, key: str, parts: Callable[[], Parts], width: int, origin: VectorOrigin) -> StoredVectors:
        """Where the folder cannot be written, the index lasts only as long as the result."""
        try:
            with for_the_user_alone(), explain_write_errors(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
                if self.folder.stat().st_uid == os.geteuid():
                    close_to_others(self.folder)
                stored = self._files(key).write(parts(), width, origin)
        except InputError as error:
            if not isinstance(error.__cause__, OSError):
                raise
            log.warning(
                f"Cannot store the vectors in {self.folder} ({error.__cause__.strerror}), so each search "
                "makes them anew. To keep them, set XDG_CACHE_HOME to a folder that you can write to."
            )
            with explain_write_errors("the vectors"), tempfile.TemporaryDirectory(prefix="bert-jax-") as temp:
                return VectorFiles(as_path(temp) / "index.npy").write(parts(), width, origin)
        self.tidy()
        return stored

    def tidy(self) -> None:
        """Removes indexes that are old or whose files are gone. A search that has one open keeps it."""
        with suppress(OSError), renaming_lock(as_path(self.folder)):
            remove_abandoned(self.folder.glob(".*.partial"))
            files = [path for path in self.folder.iterdir() if _INDEX_FILE.fullmatch(path.name)]
            used = {path: path.stat().st_mtime for path in files if path.name.endswith(".meta.json")}
            oldest = time.time() - MOST_DAYS_UNUSED * 24 * 3600
            alive = [path for path in used if used[path] > oldest and _has_its_files(path)]
            recent = sorted(alive, key=used.__getitem__)[-MOST_INDEXES:]
            kept = {file.name for path in recent for file in vector_paths(as_path(path))}
            close_to_others(self.folder)
            for path in files:
                close_to_others(path) if path.name in kept else path.unlink()

    def _files(self, key: str) -> VectorFiles:
        return VectorFiles(as_path(self.folder / f"{key}.npy"))


def _has_its_files(metadata: pathlib.Path) -> bool:
    with suppress(InputError, KeyError, TypeError):
        names = [name for name, *_ in read_json(as_path(metadata))["files"]]
        return all(os.path.exists(name) for name in names if name.startswith("/"))
    return False
