"""Reads back the output that the workers post to the bucket."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from bert_jax.tpu.launcher.worker.bucket import Folder

_BACKLOG = 100  # Pieces shown on reattaching.
_LATENESS_NS = 600 * 10**9  # A piece is named before it is uploaded, so it may appear behind newer ones.


def read_pieces(folder: Folder, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each line of the pieces, with the worker that wrote it."""
    with ThreadPoolExecutor(16) as pool:
        for name, content in zip(names, pool.map(folder.read, names), strict=True):
            for line in content.decode(errors="replace").splitlines():
                yield name.partition("-")[2], line


class LogFollower:
    """Gives each line once, however many workers print it."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._known: set[str] | None = None
        self._printed_by: Counter[tuple[str, str]] = Counter()
        self._shown: Counter[str] = Counter()

    def new_lines(self) -> list[str]:
        newest = max((int(name.partition("-")[0]) for name in self._known or ()), default=0)
        names = list(self._folder.versions(start=f"{max(newest - _LATENESS_NS, 0):020d}"))
        unread = names[-_BACKLOG:] if self._known is None else [n for n in names if n not in self._known]
        pieces = list(read_pieces(self._folder, unread))  # If this fails, the next call reads them again.
        self._known = set(names)
        lines = []
        for worker, line in pieces:
            self._printed_by[worker, line] += 1
            if self._printed_by[worker, line] > self._shown[line]:
                self._shown[line] += 1
                lines.append(line)
        return lines
