"""How much memory this process may use."""

import os
import pathlib
import resource
from collections.abc import Iterator
from contextlib import suppress

_MEMBERSHIP, _GROUPS = pathlib.Path("/proc/self/cgroup"), pathlib.Path("/sys/fs/cgroup")


def host_memory_bytes() -> int:
    """The machine's memory, or less under `ulimit -v` or in a container."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(limit for limit in (installed, address_space, *_group_limits()) if limit > 0)


def _group_limits() -> Iterator[int]:
    """The limits of this process's control group and those above it, in version 2 or 1."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = pathlib.Path(name.lstrip("/"))
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):  # With no limit, the file is absent or says "max".
                yield int((_GROUPS / controllers / level / file).read_text())
