"""The formats that `export` writes. Each module here is a `Format`, named as `--format` names it."""

from collections.abc import Callable, Mapping
from typing import Protocol

from bert_jax.config.registry import import_entries
from bert_jax.data.labelled.examples import Chunks
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import Path


class Format(Protocol):
    FILES: tuple[str, ...]  # Those that set it apart. The first marks a folder as whole, and is moved last.
    CHECKED: str  # What its check shows, for the user.
    # A `write` for each name of --quantize. It also takes any real inputs, on which to measure the drift.
    QUANTIZED: Mapping[str, Callable[[Pretrained, Path, Chunks], None]]

    def write(self, model: Pretrained, folder: Path) -> None:
        """Writes the model and checks the result. If that fails, it leaves nothing that loads."""

    def read(self, folder: Path, name: str) -> Pretrained: ...


FORMATS: dict[str, Format] = import_entries("interop.formats")
