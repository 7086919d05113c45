"""Remembers what was written to a file that has no place for a checksum, so that a user's edit is noticed.

People correct predictions in place, and such a table still looks like ours. With no note of a file, as on
another machine or with no cache, it is judged by its content alone.
"""

import hashlib
import os
import pathlib
from contextlib import suppress

from bert_jax.errors import InputError
from bert_jax.storage.files import Path, cache_dir, is_remote
from bert_jax.storage.privacy import for_the_user_alone


def note_written(path: Path) -> None:
    if not is_remote(path):
        with suppress(OSError), for_the_user_alone():
            (note := _note(path)).parent.mkdir(parents=True, exist_ok=True)
            # Earlier versions stay listed, since a user may put one of them back.
            with note.open("a") as file:
                file.write(f"{_digest(path)}\n")


def check_unedited(path: Path) -> None:
    with suppress(OSError):
        if not is_remote(path) and os.path.getsize(path) and _digest(path) not in _note(path).read_text():
            raise InputError(
                f"{path} has been changed since bert-jax wrote it, and would be overwritten. "
                "Move it, or choose another --out."
            )


def _note(path: Path) -> pathlib.Path:
    return cache_dir("written") / hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]


def _digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
