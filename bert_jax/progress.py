"""Progress on stderr: a live bar on a terminal, a line now and then in a log."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from bert_jax.errors import printable

_SECONDS_BETWEEN_LOG_LINES = 10


class _LineBar(tqdm):
    @staticmethod
    def status_printer(file: Any) -> Any:
        return lambda line: print(line, file=file, flush=True) if line else None

    def clear(self, nolock: bool = False) -> None:
        """Lines in a log stay where they are."""


def _has_terminal() -> bool:
    """One that a script opened may have no columns, and would show nothing."""
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns > 0
    except (OSError, ValueError):
        return False


def progress_bar(description: str, total: int | None, **options: Any) -> tqdm:
    description = printable(description)
    if _has_terminal():
        return tqdm(desc=description, total=total, dynamic_ncols=True, **options)
    wait = _SECONDS_BETWEEN_LOG_LINES
    return _LineBar(desc=description, total=total, mininterval=wait, maxinterval=wait, delay=wait, **options)


@contextmanager
def quietly() -> Iterator[None]:
    """For reading inputs on trial, when their messages would mislead or be repeated."""
    logger = logging.getLogger("bert_jax")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
