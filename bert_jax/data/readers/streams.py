"""Opens a source as streams of plain bytes, through any compression and archive."""

import bz2
import errno
import gzip
import io
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any

import fsspec

from bert_jax.data.readers import names
from bert_jax.data.readers.reading import Reading, raise_if_transient
from bert_jax.errors import BertJaxError
from bert_jax.files import is_remote

HEAD_BYTES = 1 << 20
_REMOTE_BLOCK_BYTES = 16 << 20
_MAX_LAYERS = 4
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_NOT_THE_DISK = (None, errno.EINVAL)  # A damaged index leads to a seek before the start.


@dataclass(frozen=True)
class Content:
    """A file's bytes, with the first of them at hand for telling what it is."""

    head: bytes
    stream: IO[bytes]  # From the start.

    @property
    def is_whole(self) -> bool:
        """Whether `head` is all of the file."""
        return len(self.head) < HEAD_BYTES

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        if self.stream.seekable():
            yield self.stream
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(self.stream, copy)
            copy.seek(0)
            yield copy


class _Tap(io.RawIOBase):
    """Gives `head` and then the rest of `stream`, and counts the bytes."""

    def __init__(self, stream: Any, head: bytes = b"", on_bytes: Callable[[int], object] | None = None):
        self._stream, self._head, self._on_bytes = stream, memoryview(head), on_bytes
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head[: len(buffer)] if self._head else self._stream.read(len(buffer))
        self._head = self._head[len(data) :]
        buffer[: len(data)] = data
        self.count += len(data)
        if self._on_bytes:
            self._on_bytes(len(data))
        return len(data)


class _SeekableTap(_Tap):
    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._stream.seek(offset, whence))


@contextmanager
def explain_read_errors(reading: Reading) -> Iterator[None]:
    try:
        yield
    except BertJaxError:
        raise
    except Exception as error:
        raise_if_transient(error, reading.name)
        # The GCS client raises an OSError with no number for a 403, and a class of its own for a 401.
        is_denied = str(error).startswith("Forbidden") or type(error).__module__.startswith("gcsfs")
        has_number = getattr(error, "errno", None) not in _NOT_THE_DISK
        if is_denied or has_number or isinstance(error, FileNotFoundError):
            reason = getattr(error, "strerror", None) or error
            raise reading.refusal(f"cannot be read: {reason}. Check the path and your access.") from error
        if isinstance(error, _DAMAGE):
            raise reading.refusal(f"is cut short or damaged ({error}). Copy or download it again.") from error
        raise


def open_contents(reading: Reading) -> Iterator[tuple[Reading, Content]]:
    """The file `reading.name`, or each data file inside it. Read each before asking for the next."""
    if is_remote(reading.name):
        file = fsspec.filesystem("gs").open(reading.name, "rb", block_size=_REMOTE_BLOCK_BYTES)
    else:
        file = open(reading.name, "rb", buffering=0)  # noqa: SIM115
    with file:
        if file.seekable():
            head = file.read(HEAD_BYTES)
            file.seek(0)
            content = Content(head, io.BufferedReader(_SeekableTap(file, on_bytes=reading.on_bytes), 1 << 16))
        else:
            content = _peek(io.BufferedReader(file))
        yield from _unwrap(reading, content, layers=0)


def _peek(stream: Any) -> Content:
    head = stream.read(HEAD_BYTES)
    return Content(head, io.BufferedReader(_Tap(stream, head), 1 << 16))


def _unwrap(reading: Reading, content: Content, layers: int) -> Iterator[tuple[Reading, Content]]:
    if layers > _MAX_LAYERS:
        raise reading.refusal(f"is packed more than {_MAX_LAYERS} layers deep. Unpack it first.")
    if (decompressed := _decompress(content)) is not None:
        yield from _unwrap(reading, _peek(decompressed), layers + 1)
        return
    if content.head.startswith(b"PK\x03\x04"):
        members = _zip_members(reading, content)
    elif content.head[257:262] == b"ustar" and b"\0" in content.head[:257]:
        members = _tar_members(reading, content)
    else:
        yield reading, content
        return
    for name, files, stream in members:
        member = replace(reading, name=f"{reading.name}/{name}", files=max(files, reading.files))
        if stream is None:
            member.leave_out("not data, going by the name")
        else:
            yield from _unwrap(member, _peek(stream), layers + 1)


def _decompress(content: Content) -> Any | None:
    """By content, not by name: browsers and servers often unpack a file and keep its name."""
    head = content.head
    if head.startswith(b"\x1f\x8b"):
        return gzip.open(content.stream)
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.open(content.stream)
    if head.startswith(b"\xfd7zXZ\0"):
        return lzma.open(content.stream)
    for magic, codec in ((b"\x28\xb5\x2f\xfd", "zstd"), (b"P*M\x18", "zstd"), (b"\x04\x22\x4d\x18", "lz4")):
        if head.startswith(magic):
            import pyarrow  # Its reader notices a stream that is cut short; the zstandard package's does not.

            return pyarrow.CompressedInputStream(content.stream, codec)
    return None


_Members = Iterator[tuple[str, int, IO[bytes] | None]]


def _zip_members(reading: Reading, content: Content) -> _Members:
    with content.seekable() as file, zipfile.ZipFile(file) as archive:
        files = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
        if "[Content_Types].xml" in files or "mimetype" in files:
            raise reading.refusal("is an office document or an e-book. Save it as plain text or CSV.")
        chosen = names.choose_data(files)
        for name in sorted(set(files) - set(chosen)):
            if not names.is_clutter(name):
                yield name, 0, None
        for name in chosen:
            try:
                stream = archive.open(name)
            except RuntimeError as error:  # Encrypted, or packed by a method that Python lacks.
                raise reading.refusal(f"cannot be unpacked here ({error}). Unpack it first.") from error
            with stream:
                yield name, len(chosen), stream


def _tar_members(reading: Reading, content: Content) -> _Members:
    files = 0  # A tar file has no index, so the files in its head stand for all.
    with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(content.head), mode="r|") as archive:
        for entry in archive:
            files += entry.isfile() and not names.is_clutter(entry.name)

    tap = _Tap(content.stream)
    with tarfile.open(fileobj=tap, mode="r|") as archive:
        for entry in archive:
            if not entry.isdir() and not names.is_clutter(entry.name):
                is_data = entry.isfile() and (names.is_data(entry.name) or not names.suffix(entry.name))
                yield entry.name, files, archive.extractfile(entry) if is_data else None
        # tarfile stops without a word at a header that is missing or damaged.
        while tap.read(HEAD_BYTES):
            pass
        if not tarfile.BLOCKSIZE <= tap.count - archive.offset <= HEAD_BYTES:
            raise EOFError("the archive has no proper end")
