"""A gcsfs file system that tells an outage from bad input. Every gs:// path is opened through it."""

import asyncio
import logging
import time
from typing import Any

import gcsfs
from gcsfs.retry import is_retriable

from bert_jax.errors import InputError, ResumableError

log = logging.getLogger(__name__)
# gcsfs logs a traceback for each error that it also raises.
logging.getLogger("gcsfs").addFilter(lambda record: not record.exc_info)

# How long to keep trying. gcsfs's retries of a 5xx take about 35 s, and always run to their end.
OUTAGE_SECONDS = 150.0  # With a bucket that has answered before.
FIRST_CONTACT_SECONDS = 3.0
_PAUSE_SECONDS = 2.0


class AccessDeniedError(InputError, PermissionError):
    pass


class BucketFileSystem(gcsfs.GCSFileSystem):
    """Waits out a short outage, and raises ResumableError for a long one.

    A 401 or 403 is an outage if the same access has been granted before, and otherwise bad input.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        # Other hosts write to the same bucket, so a cached listing would be wrong.
        super().__init__(*args, **{"use_listings_cache": False} | options)
        self._granted: set[tuple[str, bool]] = set()
        self._gave_up: dict[str, tuple[float, str]] = {}

    async def _call(self, method: str, path: str, *args: Any, **options: Any) -> Any:
        bucket, _, inside = path.format(*args).partition("b/")[2].partition("/")
        if not inside:  # Few IAM roles may read a bucket's metadata, and gcsfs handles that refusal.
            return await super()._call(method, path, *args, **options)
        access, started = (bucket, method != "GET"), time.monotonic()
        until, message = self._gave_up.get(bucket, (0.0, ""))
        if started < until:  # Cleaning up after a failure must not wait all over again.
            raise ResumableError(message)
        while True:
            try:
                response = await super()._call(method, path, *args, **options)
            except FileNotFoundError:
                self._granted.add(access)
                raise
            except Exception as error:
                if not (is_retriable(error) or isinstance(error, TimeoutError) or _is_denial(error)):
                    raise
                known = access in self._granted
                if time.monotonic() - started >= (OUTAGE_SECONDS if known else FIRST_CONTACT_SECONDS):
                    raise self._give_up(bucket, error, known) from error
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                self._granted.add(access)
                return response

    def _give_up(self, bucket: str, error: Exception, known: bool) -> Exception:
        reason = (str(error).strip().splitlines() or ["502 Bad Gateway"])[-1].rstrip(".")
        if _is_denial(error) and not known:
            return AccessDeniedError(
                f"gs://{bucket} refuses access: {reason}. Grant this account roles/storage.objectAdmin "
                "on it, or log in with `gcloud auth application-default login`."
            )
        message = f"Could not reach gs://{bucket}: {reason}. Run the same command again."
        self._gave_up[bucket] = time.monotonic() + _PAUSE_SECONDS, message
        return ResumableError(message)

    async def _isdir(self, path: str) -> bool:
        """gcsfs's version answers False when access is refused, and this one raises."""
        return await self._type(path) == "directory"

    async def _isfile(self, path: str) -> bool:
        return await self._type(path) == "file"

    async def _type(self, path: str) -> str | None:
        try:
            return str((await self._info(path))["type"])
        except FileNotFoundError:
            return None

    async def _ls(self, path: str, detail: bool = False, **options: Any) -> list[Any]:
        """Leaves out the placeholder of a folder made in the console, which gcsfs lists inside itself."""
        itself = self._strip_protocol(path).rstrip("/"), "directory"
        entries = [e for e in await super()._ls(path, True, **options) if (e["name"], e["type"]) != itself]
        return entries if detail else [entry["name"] for entry in entries]


def _is_denial(error: Exception) -> bool:
    return getattr(error, "code", None) == 401 or str(error).startswith("Forbidden")
