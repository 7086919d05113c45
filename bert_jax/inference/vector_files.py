"""Stored vectors: `X.npy`, a line for each row in `X.ids.jsonl`, and their origin in `X.meta.json`."""

import json
import mmap
import os
import shutil
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, Self

import numpy as np
from pydantic import Field, ValidationError

from bert_jax.config.base import Section
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.config.loading import settings_of
from bert_jax.data.labelled.examples import Example
from bert_jax.data.readers import Source, tfds
from bert_jax.data.readers.versions import by_content
from bert_jax.errors import InputError
from bert_jax.inference.embedder import Embedder
from bert_jax.storage.files import Path, as_path, check_format, explain_write_errors, is_remote, replacing
from bert_jax.storage.lock import renaming_lock
from bert_jax.storage.own_files import is_vector_file, listed_checksums, vector_paths
from bert_jax.storage.ownership import check_output

FORMAT_VERSION = 1
_EARLIER_CHECKSUMS = 8

Entry = dict[str, Any]  # What is kept of a row's input: its `id`, and perhaps more.
Parts = Iterable[tuple[list[Entry], np.ndarray]]


class VectorOrigin(Section):
    """What made some vectors, and from what."""

    model: str
    model_fingerprint: str
    embedder: EmbedderConfig
    prompt: str
    normalized: bool = False
    whitened: bool = False
    data: tuple[str, ...] = ()  # The paths that were given. Empty for inputs in memory.
    files: tuple[tuple[str, int, str], ...] = ()  # The name, size and digest of each file.
    left_out: dict[str, str] = Field(default_factory=dict)  # Why some of the files could not be read.
    reading: dict[str, Any]  # The settings that chose the text in them.
    data_version: int = 1  # Release 0.2.0, which stored none, read some files by other rules.

    @classmethod
    def of(
        cls, embedder: Embedder, prompt: str, data: Iterable[str], sources: Sequence[Source], **rest: bool
    ) -> Self:
        settings = settings_of(embedder.config).items()
        return cls(
            model=embedder.model.name,
            model_fingerprint=embedder.model.encoder_fingerprint,
            embedder=embedder.settings,
            prompt=prompt,
            data_version=2,
            data=tuple(path if path.startswith(tfds.PREFIX) else str(as_path(path)) for path in data),
            files=tuple((source.name, source.size, source.version) for source in by_content(sources)),
            reading={k: x for k, x in settings if k.startswith("text.") or k.endswith("_column")},
            **rest,
        )

    def is_of(self, sources: Sequence[Source]) -> bool:
        """Whether these files hold what they held when the vectors were made."""
        if [(source.name, source.size) for source in sources] != [file[:2] for file in self.files]:
            return False
        stored = [version for *_, version in self.files]
        if self.data_version > 1:
            return stored == [source.version for source in by_content(sources)]
        # Release 0.2.0 stored only the time of modification, with which a local file's version starts.
        return all(f"{x.version}:".startswith(f"{old}:") for x, old in zip(sources, stored, strict=True))


def id_of(example: Example) -> str | int:
    return example.row if example.id is None else example.id


class EntryLines:
    """A file with a line of JSON for each row. It is mapped, and so stays the same if its path is reused."""

    def __init__(self, file: IO[bytes]) -> None:
        file.flush()
        is_empty = not os.fstat(file.fileno()).st_size
        self.content = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Self:
        with explain_write_errors("a temporary file"), tempfile.TemporaryFile() as file:
            file.writelines(map(_json, entries))
            return cls(file)

    def __call__(self, rows: Collection[int]) -> dict[int, Entry]:
        return {row: json.loads(line) for row, line in enumerate(self._lines()) if row in rows}

    def __iter__(self) -> Iterator[Entry]:
        return map(json.loads, self._lines())

    def blank_rows(self) -> list[int]:
        if self.content.find(b'"blank": true') < 0:  # Far quicker than parsing each line.
            return []
        return [row for row, entry in enumerate(self) if entry.get("blank")]

    def _lines(self) -> Iterator[bytes]:
        start = 0
        while stop := self.content.find(b"\n", start) + 1:
            yield self.content[start:stop]
            start = stop


@dataclass(frozen=True)
class StoredVectors:
    """One whole version of the files, whatever is written to their paths afterwards."""

    vectors: np.ndarray  # Mapped, so that only the rows in use take memory.
    entries: EntryLines | None = None  # These two are None for a .npy file with nothing beside it.
    origin: VectorOrigin | None = None


class VectorFiles:
    def __init__(self, path: Path) -> None:
        self.path, self.ids, self.metadata = vector_paths(path)

    def check_replaceable(self, inputs: Sequence[str]) -> None:
        for path in (self.ids, self.metadata, self.path):
            check_output(path, is_vector_file, inputs=inputs)

    def write(self, parts: Parts, width: int, origin: VectorOrigin) -> StoredVectors:
        """All three files are written before any replaces an older one.

        The metadata goes first and names the older files too, so that after a kill all are known as ours.
        """
        rows = of_vectors = of_ids = 0
        with (
            ExitStack() as lock,
            replacing(self.path) as npy,
            replacing(self.ids) as ids,
            replacing(self.metadata) as metadata,
        ):
            _write_header(npy, rows, width)
            for entries, vectors in parts:
                npy.write(content := vectors.astype("<f4").tobytes())
                ids.write(lines := b"".join(_json(entry) for entry in entries))
                of_vectors, of_ids = zlib.crc32(content, of_vectors), zlib.crc32(lines, of_ids)
                rows += len(entries)
            _write_header(npy, rows, width)
            for file in (npy, ids):
                file.flush()
                os.fsync(file.fileno())
            written = StoredVectors(_mapped(npy), EntryLines(ids), origin)
            lock.enter_context(renaming_lock(self.path.parent))
            checksums = [of_vectors, of_ids]
            earlier = [x for x in listed_checksums(self.metadata) if x not in checksums][:_EARLIER_CHECKSUMS]
            stored = {"format_version": FORMAT_VERSION, "checksums": checksums, "replaces": earlier}
            metadata.write(_json(stored | origin.model_dump(mode="json")))
        return written

    def open(self) -> StoredVectors:
        """Refuses files that were not written together."""
        try:
            with renaming_lock(self.path.parent):
                with _local(self.path) as npy:
                    vectors = _mapped(npy)
                if not (beside := [path for path in (self.ids, self.metadata) if path.exists()]):
                    return StoredVectors(vectors)
                if len(beside) == 1:
                    raise self._mismatch()
                with _local(self.ids) as ids:
                    entries, metadata = EntryLines(ids), self.metadata.read_bytes()
        except InputError:
            raise
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"Cannot read vectors from {self.path}: {error}. Write them with `bert-jax embed`."
            ) from error
        checksums = vectors.flags.c_contiguous and [zlib.crc32(vectors.data), zlib.crc32(entries.content)]
        return StoredVectors(vectors, entries, self._origin(metadata, checksums))

    def _origin(self, metadata: bytes, checksums: object) -> VectorOrigin:
        with suppress(json.JSONDecodeError, UnicodeDecodeError, ValidationError):
            if isinstance(stored := json.loads(metadata), dict) and "checksums" in stored:
                check_format(self.metadata, stored.pop("format_version", None), FORMAT_VERSION)
                stored.pop("replaces", None)
                if stored.pop("checksums") == checksums:
                    return VectorOrigin.model_validate(stored)
        raise self._mismatch()

    def _mismatch(self) -> InputError:
        return InputError(
            f"{self.path}, {self.ids.name} and {self.metadata.name} were not written together, or one "
            "is missing. Run `bert-jax embed` again."
        )


@contextmanager
def _local(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as stored:
        if not is_remote(path):
            yield stored
            return
        with tempfile.NamedTemporaryFile() as copy:
            shutil.copyfileobj(stored, copy)
            copy.flush()
            yield copy


def _mapped(file: IO[bytes]) -> np.ndarray:
    """Maps the open file, since its path may lead to another file by now."""
    file.seek(0)
    is_short = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects")
    return np.memmap(file, dtype, "r", file.tell(), shape, "F" if is_fortran else "C")


def _write_header(file: IO[bytes], rows: int, width: int) -> None:
    """NumPy pads the header so that its length is the same for any number of rows."""
    file.seek(0)
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
    np.lib.format.write_array_header_1_0(file, header)


def _json(value: Any) -> bytes:
    """A file's name may hold bytes that are not UTF-8, which become JSON escapes."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
