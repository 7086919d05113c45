"""Decides, from the exit statuses of all workers, whether to start again or how the work has ended."""

from __future__ import annotations

from .mailbox import Ending

NEW = "new"  # The status of a worker that has not trained since it booted.
RESUMABLE = "75"
MAX_CRASHES = 3
MAX_STARTS = 5
_DELIBERATE = {"0", "2", "3", RESUMABLE, NEW}


class RestartPolicy:
    """Both limits count only since the last new checkpoint, so a run that advances is never given up."""

    def __init__(self, max_crashes: int = MAX_CRASHES) -> None:
        self.starts = self.crashes = 0
        self._max_crashes, self._steps = max_crashes, -1

    def decide(self, statuses: dict[str, str], steps_saved: int) -> Ending | None:
        """None means start again. A refusal or divergence on one host explains the other hosts' exits."""
        if steps_saved > self._steps:
            self._steps, self.starts, self.crashes = steps_saved, 0, 0
        else:
            self.starts += 1
            self.crashes += is_crash(statuses)
        seen = set(statuses.values())
        if "2" in seen:
            return Ending.REFUSED
        if "3" in seen:
            return Ending.DIVERGED
        if seen == {"0"}:
            return Ending.FINISHED
        if self.crashes >= self._max_crashes:
            return Ending.FAILED
        return Ending.UNHEALTHY if self.starts >= MAX_STARTS else None


def is_crash(statuses: dict[str, str]) -> bool:
    """When a VM reboots, its peers may die in any way, so that is never counted as their crash."""
    return NEW not in statuses.values() and not _DELIBERATE.issuperset(statuses.values())


def likeliest_cause(statuses: dict[str, str]) -> str:
    """The worker whose error message most likely names the cause."""
    order = {"2": 0, "3": 1, "1": 2, RESUMABLE: 4, "0": 5, NEW: 6}
    return min(sorted(statuses), key=lambda worker: order.get(statuses[worker], 3))
