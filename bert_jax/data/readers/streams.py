"""Opens a source as streams of plain bytes, through any compression and archive."""

import bz2
import errno
import gzip
import io
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any, TypeVar

import fsspec

from bert_jax.data.readers import names
from bert_jax.data.readers.context import NOT_UNICODE, WHOLE_FILE, ReadContext, raise_if_transient
from bert_jax.errors import BertJaxError
from bert_jax.installs import needing
from bert_jax.storage.files import is_remote

HEAD_BYTES = 1 << 20
_REMOTE_BLOCK_BYTES = 16 << 20
_MAX_LAYERS = 4
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_NOT_THE_DISK = (None, errno.EINVAL)  # A damaged index leads to a seek before the start.
_EXTRACT = "Extract its text first, and give that as plain text or JSON Lines."
_CLEAN = "For pretraining, `bert-jax prepare --clean` does that."
PDF_START, WARC_START = rb"%PDF-", rb"WARC/\d"
HTML_START = rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<(?i:!doctype html|html)"
GZIP_START, GZIP_BITS = b"\x1f\x8b\x08", 16 + zlib.MAX_WBITS
_LFS = rb"version https://git-lfs"
_NOT_TEXT = {
    PDF_START: f"is a PDF. {_EXTRACT} {_CLEAN}",
    rb"\{\\rtf": f"is an RTF document. {_EXTRACT}",
    rb"\xd0\xcf\x11\xe0": "is an office document, old or with a password. Save it as text, CSV or .xlsx.",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": f"is an image. {_EXTRACT}",
    rb"7z\xbc\xaf|Rar!\x1a": "is a 7z or RAR archive. Unpack it first.",
    WARC_START: f"is a web archive. {_EXTRACT} {_CLEAN}",
    HTML_START: f"is HTML. {_EXTRACT} {_CLEAN}",
    _LFS: "is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.",
    rb"(?:\xef\xbb\xbf)?\s*<mediawiki": "is a raw Wikipedia dump. Run WikiExtractor on it first.",
    rb"(?:\xef\xbb\xbf)?\s*<(?i:\?xml)": f"is XML. {_EXTRACT}",
}
# Known by content, not by name, since browsers and servers often unpack a file and keep its name.
COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"(?s)BZh.(1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd|P\*M\x18": lambda stream: _open_with_arrow(stream, "zstd"),
    rb"\x04\x22\x4d\x18": lambda stream: _open_with_arrow(stream, "lz4"),
}

T = TypeVar("T")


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


class _CountingReader(io.RawIOBase):
    def __init__(self, stream: Any, on_bytes: Callable[[int], object] | None = None, seekable: bool = False):
        self._stream, self._on_bytes, self._seekable, self.count = stream, on_bytes, seekable, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._seekable

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._stream.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        count = int(self._stream.readinto(buffer))
        self.count += count
        if self._on_bytes:
            self._on_bytes(count)
        return count


def read_files(context: ReadContext, read: Callable[[ReadContext, Content], Iterator[T]]) -> Iterator[T]:
    """What `read` gives for the file `context.name`, or for each data file inside it."""
    with explained(context), open_file(context.name) as file:
        stream = _CountingReader(file, context.on_bytes, file.seekable())
        for member, content in _unwrap(context, stream, layers=0):
            yield from read(member, content)


@contextmanager
def explained(context: ReadContext) -> Iterator[None]:
    """Turns what goes wrong in reading the file `context.name` into a message."""
    try:
        yield
    except UnicodeError as error:  # UTF-16 and -32 have faults that cannot be escaped.
        raise context.refusal(f"{NOT_UNICODE} ({error})") from error
    except BertJaxError:
        raise
    except Exception as error:
        raise_if_transient(error, context.name)
        has_errno = getattr(error, "errno", None) not in _NOT_THE_DISK
        if has_errno or isinstance(error, FileNotFoundError) or type(error).__module__.startswith("gcsfs"):
            reason = getattr(error, "strerror", None) or error
            raise context.refusal(f"cannot be read: {reason}. Check the path and your access.") from error
        if isinstance(error, _DAMAGE):
            problem = f"is cut short or damaged ({error}). Copy or download it again."
            if context.hints.reads_crawl and names.suffix(context.name) in names.PAGE_SUFFIXES:
                context.bad_record(problem, WHOLE_FILE)  # The file is one page, so the loss can be counted.
                return
            raise context.refusal(problem) from error
        raise


def is_workbook(context: ReadContext, content: Content) -> bool:
    return content.head.startswith(b"PK\x03\x04") and names.suffix(context.name) in ("xlsx", "xlsm")


def is_page(context: ReadContext) -> bool:
    return context.hints.reads_pages and names.suffix(context.name) in names.PAGE_SUFFIXES


def crawl_format(context: ReadContext, head: bytes) -> str | None:
    """WARC, PDF or HTML, by the content or else by the name. A WARC file may still be in gzip."""
    suffix, is_gzip = names.suffix(context.name), head.startswith(GZIP_START)
    if is_gzip:
        with suppress(zlib.error):
            if re.match(WARC_START, zlib.decompressobj(GZIP_BITS).decompress(head, 16)):
                return "WARC"
        return "WARC" if suffix in names.WARC_SUFFIXES else None
    for form, signature in (("WARC", WARC_START), ("PDF", PDF_START), ("HTML", HTML_START)):
        if re.match(signature, head):
            return form
    if suffix not in names.CRAWL_SUFFIXES or any(re.match(start, head) for start in (*COMPRESSIONS, _LFS)):
        return None
    return "WARC" if suffix in names.WARC_SUFFIXES else "PDF" if suffix == "pdf" else "HTML"


def open_file(name: str, remote_block_bytes: int = _REMOTE_BLOCK_BYTES) -> Any:
    if is_remote(name):
        return fsspec.filesystem("gs").open(name, "rb", block_size=remote_block_bytes)
    return open(name, "rb")


def _unwrap(context: ReadContext, raw: _CountingReader, layers: int) -> Iterator[tuple[ReadContext, Content]]:
    if layers > _MAX_LAYERS:
        raise context.refusal(f"is packed more than {_MAX_LAYERS} layers deep. Unpack it first.")
    buffered = io.BufferedReader(raw, HEAD_BYTES)
    content = Content(buffered.peek(HEAD_BYTES), buffered)
    if context.hints.reads_crawl and crawl_format(context, content.head):
        yield context, content
        return
    for signature, problem in _NOT_TEXT.items():
        if re.match(signature, content.head) and not is_page(context):
            raise context.refusal(problem)
    for signature, decompress in COMPRESSIONS.items():
        if re.match(signature, content.head):
            yield from _unwrap(context, _CountingReader(decompress(content.stream)), layers + 1)
            return
    if content.head.startswith(b"PK\x03\x04") and not is_workbook(context, content):
        members = _zip_members(context, content)
    elif content.head[257:262] == b"ustar" and b"\0" in content.head[:257]:
        members = _tar_members(context, content)
    else:
        yield context, content
        return
    for name, files, stream in members:
        member = replace(context, name=f"{context.name}/{name}", files=max(files, context.files))
        if stream is None:
            member.leave_out("not data, going by the name")
        else:
            yield from _unwrap(member, _CountingReader(stream), layers + 1)


def _open_with_arrow(stream: IO[bytes], codec: str) -> Any:
    with needing(f"A file that is compressed with {codec}"):
        import pyarrow  # Its reader notices a stream that is cut short; the zstandard package's does not.

    return pyarrow.CompressedInputStream(stream, codec)


_Members = Iterator[tuple[str, int, IO[bytes] | None]]


def _also_data(context: ReadContext) -> tuple[str, ...]:
    return names.CRAWL_SUFFIXES if context.hints.reads_crawl else ()


def _zip_members(context: ReadContext, content: Content) -> _Members:
    with content.seekable() as file, zipfile.ZipFile(file) as archive:
        files = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
        if "[Content_Types].xml" in files or "mimetype" in files:
            raise context.refusal("is an office document or an e-book. Save it as text, CSV or .xlsx.")
        chosen = names.choose_data(files, _also_data(context))
        for name in sorted(set(files) - set(chosen)):
            if not names.is_clutter(name):
                yield name, 0, None
        for name in chosen:
            try:
                stream = archive.open(name)
            except RuntimeError as error:  # Encrypted, or packed by a method that Python lacks.
                raise context.refusal(f"cannot be unpacked here ({error}). Unpack it first.") from error
            with stream:
                yield name, len(chosen), stream


def _tar_members(context: ReadContext, content: Content) -> _Members:
    files = 0  # A tar file has no index, so the files in its head stand for all.
    with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(content.head), mode="r|") as archive:
        for entry in archive:
            files += entry.isfile() and not names.is_clutter(entry.name)

    counted = _CountingReader(content.stream)
    with tarfile.open(fileobj=counted, mode="r|") as archive:
        for entry in archive:
            if not entry.isdir() and not names.is_clutter(entry.name):
                is_data = entry.isfile() and (
                    names.is_data(entry.name) or names.suffix(entry.name) in ("", *_also_data(context))
                )
                yield entry.name, files, archive.extractfile(entry) if is_data else None
        # tarfile stops without a word at a header that is missing or damaged.
        while counted.read(HEAD_BYTES):
            pass
        if not tarfile.BLOCKSIZE <= counted.count - archive.offset <= HEAD_BYTES:
            raise EOFError("the archive has no proper end")
