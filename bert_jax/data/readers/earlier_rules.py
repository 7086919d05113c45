"""Reads files as version 0.2.0 did, so that a run that it began finds the same data and resumes.

A stored run or corpus knows its data by a fingerprint of what was read. So every rule that gives other data
than that version did, or refuses a file that it read, is off inside `earlier_rules()`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_EARLIER = ContextVar("earlier_rules", default=False)


@contextmanager
def earlier_rules() -> Iterator[None]:
    """Readers are lazy, so all reading has to end inside the block."""
    token = _EARLIER.set(True)
    try:
        yield
    finally:
        _EARLIER.reset(token)


def under_earlier_rules() -> bool:
    return _EARLIER.get()
