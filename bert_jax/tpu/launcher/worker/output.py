"""The file that collects a worker's output, and how much of it has reached the bucket."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

_PIECE_BYTES = 2**22


class Output:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._sent = self._command_start = 0
        path.write_bytes(b"")

    def say(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text + "\n")

    def begin_command(self) -> None:
        self._command_start = self.path.stat().st_size

    def send_piece(self, send: Callable[[bytes], None]) -> bool:
        """Passes on the next whole lines, if there are any. They count as sent only if `send` returns."""
        with self.path.open("rb") as file:
            file.seek(self._sent)
            content = file.read(_PIECE_BYTES)
        content = content[: content.rfind(b"\n") + 1] or content
        if content:
            send(content)
            self._sent += len(content)
        return bool(content)

    def last_error(self) -> str:
        """The last command's `error:` message if one is near the end of its output, or else its last line."""
        with self.path.open("rb") as file:
            file.seek(max(self.path.stat().st_size - 2**14, self._command_start))
            lines = [line for line in file.read().decode(errors="replace").splitlines() if line.strip()]
        errors = [line[len("error: ") :] for line in lines[-20:] if line.startswith("error: ")]
        return (errors or lines or [""])[-1]
