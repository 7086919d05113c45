"""The folder of stored indexes. They hold users' text, so only the user can read them, and old ones go."""

import itertools
import logging
import os
import pathlib
import re
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress

from bert_jax.data.keywords import Keywords
from bert_jax.errors import InputError
from bert_jax.inference.vector_files import Entry, EntryLines, Parts, StoredVectors, VectorFiles, VectorOrigin
from bert_jax.storage.files import (
    as_path,
    cache_dir,
    explain_write_errors,
    read_json,
    remove_abandoned,
    replacing,
)
from bert_jax.storage.lock import renaming_lock
from bert_jax.storage.privacy import close_to_others, for_the_user_alone

log = logging.getLogger(__name__)

MOST_INDEXES = 20
MOST_DAYS_UNUSED = 30
_INDEX_FILE = re.compile(r"[0-9a-f]{24}\.(npy|ids\.jsonl|meta\.json|words)")
_LOST_FILES = "", 0, ""  # It stands for the files that an index was pruned of, so that it is never current.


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
        return stored

    def keywords(self, key: str, entries: EntryLines, count: int) -> Keywords:
        """The keyword index of the entries, which is made when it is first needed."""
        path, checksum = self.folder / f"{key}.words", zlib.crc32(entries.content).to_bytes(4)
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
            if file.read(len(checksum)) == checksum:  # Another search may have stored other entries since.
                return Keywords.load(file)
        keywords = Keywords.of(lambda: (entry["text"] for entry in entries), count)
        with suppress(InputError, OSError), for_the_user_alone(), replacing(as_path(path)) as new:
            new.write(checksum)
            keywords.save(new)
        return keywords

    def tidy(self) -> None:
        """Removes old indexes, and the text of files that are gone. A search that has one open keeps it."""
        outdated = set()
        for metadata in (x for x in self.folder.glob("*.meta.json") if _INDEX_FILE.fullmatch(x.name)):
            if not _has_its_files(metadata) and not self._pruned(_key_of(metadata)):
                outdated.add(metadata)
        with suppress(OSError), renaming_lock(as_path(self.folder)):
            remove_abandoned(self.folder.glob(".*.partial"))
            files = [path for path in self.folder.iterdir() if _INDEX_FILE.fullmatch(path.name)]
            used = {path: path.stat().st_mtime for path in files if path.name.endswith(".meta.json")}
            oldest = time.time() - MOST_DAYS_UNUSED * 24 * 3600
            alive = [path for path in used if used[path] > oldest and path not in outdated]
            kept = set(map(_key_of, sorted(alive, key=used.__getitem__)[-MOST_INDEXES:]))
            close_to_others(self.folder)
            for path in files:
                close_to_others(path) if _key_of(path) in kept else path.unlink()

    def _pruned(self, key: str) -> bool:
        """Drops the rows of files that are gone, and says whether any rows remain."""
        with suppress(InputError, OSError), for_the_user_alone():
            stored, last_use = (files := self._files(key)).open(), os.stat(files.metadata).st_mtime
            if stored.origin is None or stored.entries is None:
                return False
            left = {file[0]: file for file in stored.origin.files if file[0] and _exists(file[0])}
            rows = zip(stored.entries, stored.vectors, strict=True)
            parts = (([entry], vector) for entry, vector in rows if source_of(entry, left))
            reasons = {name: reason for name, reason in stored.origin.left_out.items() if name in left}
            origin = stored.origin.model_copy(
                update={"files": (*left.values(), _LOST_FILES), "left_out": reasons}
            )
            if first := next(parts, None):
                (self.folder / f"{key}.words").unlink(missing_ok=True)
                files.write(itertools.chain([first], parts), stored.vectors.shape[1], origin)
                os.utime(files.metadata, (last_use, last_use))
                return True
        return False

    def _files(self, key: str) -> VectorFiles:
        return VectorFiles(as_path(self.folder / f"{key}.npy"))


@contextmanager
def open_cache() -> Iterator[IndexCache]:
    """It is tidied last, so that a renamed file still finds its vectors."""
    try:
        yield (cache := IndexCache(cache_dir("search")))
    finally:
        cache.tidy()


def source_of(entry: Entry, sources: Container[str | None]) -> str | None:
    """Which of these files an entry is from. Its own `file` may be inside an archive."""
    name = entry.get("file", "")
    while name and name not in sources:
        name = name.rpartition("/")[0]
    return name or None


def _key_of(path: pathlib.Path) -> str:
    return path.name.partition(".")[0]


def _exists(name: str) -> bool:
    """A file in a bucket is not looked for."""
    return not name.startswith("/") or os.path.exists(name)


def _has_its_files(metadata: pathlib.Path) -> bool:
    with suppress(InputError, OSError, KeyError, TypeError):
        return all(_exists(name) for name, *_ in read_json(as_path(metadata))["files"])
    return False
