"""The launcher's way into buckets: the client and the credentials that the rest of bert-jax uses."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import fsspec

from bert_jax.errors import InputError
from bert_jax.tpu.launcher.worker.bucket import Folder

# gcsfs logs a traceback for each error that it also raises.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


def open_folder(address: str) -> Folder:
    return Folder(_send, address)


def _send(method: str, url: str, body: bytes | None = None) -> bytes:
    try:
        return bytes(fsspec.filesystem("gs").call(method, url, data=body)[1])
    except OSError:
        raise
    except Exception as error:  # gcsfs passes on its own, aiohttp's and google-auth's errors.
        raise OSError(str(error) or type(error).__name__) from error


@contextmanager
def explain_bucket_errors(address: str) -> Iterator[None]:
    from gcsfs.retry import HttpError

    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{address} is not there. Check the bucket's name.") from error
    except (OSError, HttpError) as error:
        reason = (str(error).splitlines() or [type(error).__name__])[-1].rstrip(".")
        raise InputError(
            f"Cannot use {address}: {reason}. Check the connection and your access to the bucket, "
            "and log in with `gcloud auth application-default login`."
        ) from error
