"""Tells whether files hold what they held before."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from bert_jax.data.readers.context import Source
from bert_jax.errors import ResumableError
from bert_jax.progress import progress_bar


def local_version(status: os.stat_result) -> str:
    """Tools restore a file's time of modification, but none can restore its time of change."""
    return f"{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def by_content(sources: Sequence[Source]) -> list[Source]:
    """With a digest as each local file's version, which survives a `touch` or a copy back into place."""
    hashed = []
    with progress_bar("Checking", sum(x.size for x in sources), unit="B", unit_scale=True) as bar:
        for source in sources:
            hashed.append(replace(source, version=_digest(source.name)) if _is_local(source) else source)
            bar.update(source.size)
    return hashed


def check_unchanged(sources: Iterable[Source]) -> None:
    """To call after reading them: a file that was being written gives parts of two versions."""
    for source in filter(_is_local, sources):
        if not os.path.exists(source.name) or local_version(os.stat(source.name)) != source.version:
            raise ResumableError(
                f"{source.name} changed while it was being read. Run the same command once it is complete."
            )


def _is_local(source: Source) -> bool:
    """An object in a bucket has a new generation for each content, and TFDS's data has a version."""
    return source.name.startswith("/") and source.rows is None


def _digest(name: str) -> str:
    try:
        with open(name, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return "unreadable"  # The reader will say why.
