"""What follows from the statuses with which all workers ended."""

from __future__ import annotations

from .mailbox import Ending

NEW = "new"  # The status of a worker that has not trained since it booted.


def judge(statuses: dict[str, str]) -> Ending | None:
    """How the run ends, or None to start it again.

    One host's complaint outranks the rest, because its peers then die of having lost it.
    """
    seen = set(statuses.values())
    if "2" in seen:
        return Ending.REFUSED
    if "3" in seen:
        return Ending.DIVERGED
    return Ending.FINISHED if seen == {"0"} else None


def culprit(statuses: dict[str, str]) -> str:
    """The worker whose last words most likely name the cause."""
    order = {"2": 0, "3": 1, "1": 2, "75": 3, "0": 5, NEW: 6}
    return min(sorted(statuses), key=lambda worker: order.get(statuses[worker], 4))
