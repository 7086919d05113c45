"""Progress on stderr: a live bar on a terminal, a line now and then in a log."""

import functools
import logging
import os
import pathlib
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from tqdm import tqdm

from bert_jax.errors import printable

_SECONDS_BETWEEN_LOG_LINES = 10
_SECONDS_WITHOUT_A_BAR, _ITEMS_WITHOUT_A_BAR = 1, 256
T = TypeVar("T")
_IS_QUIET = ContextVar("is_quiet", default=False)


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


def counted(items: Iterable[T], description: str, unit: str) -> Iterator[T]:
    """Shows a bar once the work proves long, so that a quick call neither prints nor pays for one."""
    items, start = iter(items), time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        if time.monotonic() - start > _SECONDS_WITHOUT_A_BAR and count >= _ITEMS_WITHOUT_A_BAR:
            with progress_bar(description, None, unit=unit, initial=count, iterable=items) as bar:
                yield from bar


@contextmanager
def quietly() -> Iterator[None]:
    """For reading inputs on trial, when their messages would mislead or be repeated.

    Other threads are still heard.
    """
    _filter_every_logger()
    token = _IS_QUIET.set(True)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)


@functools.cache
def _filter_every_logger() -> None:
    """A level would silence other threads too, and a filter on the package's logger misses its children."""
    package = pathlib.Path(__file__).parent
    for file in package.rglob("*.py"):
        name = ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        logging.getLogger(name).addFilter(_is_heard)


def _is_heard(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR or not _IS_QUIET.get()
