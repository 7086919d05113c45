"""All that relies on how Orbax and TensorStore work inside: their paths, their logs and their errors."""

import errno
import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from bert_jax.errors import BertJaxError, InputError, ResumableError
from bert_jax.storage.files import Path, is_remote, is_transient

# Orbax logs each failure with its traceback and then raises it, and we explain it once.
logging.getLogger("absl").addFilter(
    lambda record: record.levelno < logging.ERROR or "orbax" not in record.pathname
)
logging.getLogger("asyncio").addFilter(lambda record: "orbax" not in record.getMessage())

_PLAIN = re.compile(r"[\w./=,+-]*", re.ASCII)
# TensorStore raises ValueError for everything, with the cause in the text.
_NO_ACCESS = re.compile(
    r"^(ABORTED|CANCELLED|PERMISSION_DENIED|RESOURCE_EXHAUSTED|UNAUTHENTICATED):"
    rf"|http_response_code='(?!404|416)|curl_code=|os_error_code='(?!{errno.ENOENT}'|{errno.ENOTDIR}')"
)


@contextmanager
def plain_path(folder: Path) -> Iterator[Path]:
    """`folder`, or a link to it. Orbax reads a path as a glob pattern, and TensorStore reads it as a URL."""
    if is_remote(folder) or _PLAIN.fullmatch(os.fspath(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="bert-jax-") as scratch:
        link = Path(scratch) / "checkpoints"
        os.symlink(folder, link, target_is_directory=True)
        yield link


def raise_if_inaccessible(error: BaseException, path: Path) -> None:
    """Raises if `error`, or a cause of it, is a fault of the network or the machine, and not of the files."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ResumableError | MemoryError) or (
            isinstance(cause, BertJaxError) and isinstance(cause, PermissionError)
        ):
            raise cause
        is_missing = isinstance(cause, FileNotFoundError | NotADirectoryError | IsADirectoryError)
        if (
            is_transient(cause)
            or _NO_ACCESS.search(str(cause))
            or (isinstance(cause, OSError) and not is_missing)
        ):
            reason = str(cause).partition(" [")[0].partition("\n")[0][:300]
            if is_remote(path):
                raise ResumableError(
                    f"Could not reach {path}: {reason}. Run the same command again."
                ) from error
            raise InputError(f"Cannot use {path}: {reason}. Check the disk and your permissions.") from error
        cause = cause.__cause__
