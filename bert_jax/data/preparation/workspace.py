"""Claims an output folder, and keeps the unfinished work in a hidden folder inside it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import fsspec

from bert_jax.data.corpus import MANIFEST, is_corpus
from bert_jax.errors import BertJaxError, InputError
from bert_jax.storage.files import Path, explain_write_errors, is_remote
from bert_jax.storage.lock import LOCK_FILE, FolderInUseError, exclusive
from bert_jax.storage.own_files import is_corpus_manifest
from bert_jax.storage.ownership import check_output

WORK = ".preparing"
_HARMLESS = (".DS_Store", ".gitkeep", ".gitignore", "lost+found")


def list_names(folder: Path) -> list[str]:
    """The names in a folder, without the files that operating systems and Git put anywhere."""
    with explain_write_errors(folder):
        if not folder.exists():
            return []
        if not folder.is_dir():
            raise InputError(f"{folder} is a file. Give a new or empty folder to write to.")
        return sorted(path.name for path in folder.iterdir() if path.name not in _HARMLESS)


def refuse_foreign_files(out: Path, names: list[str]) -> None:
    if names:
        listed = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
        raise InputError(
            f"{out} already holds other files ({listed}). Give a new or empty folder to write to."
        )


@contextmanager
def claim(out: Path) -> Iterator[Path]:
    """Gives the work folder, which is removed once `out` is a corpus and kept for resuming until then."""
    work, names = out / WORK, list_names(out)
    is_new = not out.exists()
    if WORK not in names and not is_corpus(out):
        refuse_foreign_files(out, names)
    check_output(out / MANIFEST, is_corpus_manifest)
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive(work))
        except FolderInUseError:
            raise InputError(
                f"Another process is preparing {out}. Wait for it, or give another folder."
            ) from None
        try:
            yield work
        finally:
            with suppress(OSError, BertJaxError):
                if is_corpus(out):
                    _remove(work)
                elif list_names(work) == [LOCK_FILE] and list_names(out) == [WORK]:
                    _remove(work)  # Nothing was done, so nothing is left behind.
                    if is_new and not is_remote(out):
                        out.rmdir()


def _remove(folder: Path) -> None:
    if is_remote(folder):
        with suppress(FileNotFoundError):
            fsspec.filesystem("gs").rm(os.fspath(folder), recursive=True)
    else:
        shutil.rmtree(folder, ignore_errors=True)
