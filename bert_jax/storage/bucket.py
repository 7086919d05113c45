"""A gcsfs file system that tells an outage from bad input. Every gs:// path is opened through it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from bert_jax.errors import InputError, ResumableError
from bert_jax.installs import needing
from bert_jax.storage.files import is_transient

with needing("A gs:// path"):
    import gcsfs
    from gcsfs.retry import is_retriable
    from google.api_core.exceptions import PermissionDenied, RetryError, Unauthenticated
    from google.auth.exceptions import RefreshError, TransportError

# gcsfs logs a traceback for each error that it also raises.
logging.getLogger("gcsfs").addFilter(lambda record: not record.exc_info)

# How long to keep trying. gcsfs's own retries take about 35 s, and always run to their end.
OUTAGE_SECONDS = 150.0  # With a bucket that has answered before.
FIRST_CONTACT_SECONDS = 3.0
GRPC_RETRY_SECONDS = 35.0
_PAUSE_SECONDS = 2.0
# For each bucket. They are the process's, since epath makes a file system of its own.
_granted: dict[str, set[str]] = {}  # The kinds of request that it has answered.
_gave_up: dict[str, tuple[float, str]] = {}  # Until when requests fail at once, and the message.


class AccessDeniedError(InputError, PermissionError):
    pass


class BucketFileSystem(gcsfs.GCSFileSystem):
    """Waits out a short outage, and raises ResumableError for a long one.

    A 401 or 403 is an outage if the same access has been granted before, and otherwise bad input.
    gcsfs sends requests in four ways, and each has its method here: the JSON API, downloads to a file,
    batches of deletions, and gRPC for a bucket's layout and folders. Emulators get neither of the last two.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        # Other hosts write to the same bucket, so a cached listing would be wrong.
        super().__init__(*args, **{"use_listings_cache": False} | options)

    async def _call(self, method: str, path: str, *args: Any, **options: Any) -> Any:
        send = partial(super()._call, method, path, *args, **options)
        if path == self.batch_url_base:
            return await send()
        bucket, _, inside = path.format(*args).partition("b/")[2].partition("?")[0].partition("/")
        if not inside:  # Few IAM roles may read a bucket's metadata, and gcsfs handles that refusal.
            return await self._patiently(send, bucket, "metadata", _is_forbidden)
        return await self._patiently(send, bucket, "read" if method == "GET" else "write")

    async def _get_file_request(self, rpath: str, *args: Any, **options: Any) -> Any:
        send = partial(super()._get_file_request, rpath, *args, **options)
        return await self._patiently(send, self.split_path(rpath)[0], "read")

    async def _rm_files(self, paths: list[str]) -> list[Any]:
        """A batch reports its failures only as text, so what it leaves is deleted one by one."""
        try:
            deleted = [path for path in await super()._rm_files(paths) if isinstance(path, str)]
        except Exception:
            deleted = []
        left = (self._rm_file(path) for path in paths if path not in deleted)
        return deleted + await asyncio.gather(*left, return_exceptions=True)

    def _get_retry_config(self, **options: Any) -> Callable[..., Any]:
        """The decorator in which gcsfs wraps each gRPC call."""
        retry = super()._get_retry_config(**{"timeout": GRPC_RETRY_SECONDS} | options)

        async def call(function: Callable[..., Any], request: Any, *args: Any, **settings: Any) -> Any:
            async def send() -> Any:
                self.credentials.maybe_refresh()  # gRPC would report a login that has expired as an outage.
                return await retry(function)(request, *args, **settings)

            resource = getattr(request, "name", None) or request.parent  # projects/_/buckets/NAME/...
            expected = self._means_flat_layout if resource.endswith("/storageLayout") else None
            return await self._patiently(send, resource.split("/")[3], type(request).__name__, expected)

        return lambda function: partial(call, function)

    def _means_flat_layout(self, error: Exception) -> bool:
        """After these refusals gcsfs goes on without the layout, and the next request settles the matter."""
        grpc_has_no_login = self.credentials.credentials is None or self._use_client_cert
        return isinstance(error, PermissionDenied) or (
            isinstance(error, Unauthenticated) and grpc_has_no_login
        )

    async def _patiently(
        self,
        send: Callable[[], Awaitable[Any]],
        bucket: str,
        access: str,
        expected: Callable[[Exception], bool] | None = None,
    ) -> Any:
        """Sends until the bucket answers. An `expected` error is left for gcsfs to handle."""
        granted, started = _granted.setdefault(bucket, set()), time.monotonic()
        until, message = _gave_up.get(bucket, (0.0, ""))
        if started < until:  # Cleaning up after a failure must not wait all over again.
            raise ResumableError(message)
        while True:
            try:
                response = await send()
            except FileNotFoundError:
                granted.add(access)
                raise
            except Exception as error:
                is_denied = is_denial(error)
                if not (is_denied or is_retriable(error) or is_transient(error)):
                    raise
                if expected and expected(error):
                    raise
                known = access in granted if is_denied else bool(granted)
                if time.monotonic() - started >= (OUTAGE_SECONDS if known else FIRST_CONTACT_SECONDS):
                    raise self._give_up(bucket, error, is_refused=is_denied and not known) from error
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                granted.add(access)
                return response

    def _give_up(self, bucket: str, error: Exception, *, is_refused: bool) -> Exception:
        cause = error.__cause__ if isinstance(error, RetryError) or _token_failure(error) else error
        reason = (str(cause).strip().splitlines() or [_without_words(error)])[-1][:300].rstrip(".")
        if is_refused:
            return AccessDeniedError(
                f"gs://{bucket} refuses access: {reason}. Grant this account roles/storage.objectAdmin "
                "on it, or log in with `gcloud auth application-default login`."
            )
        message = f"Could not reach gs://{bucket}: {reason}. Run the same command again."
        _gave_up[bucket] = time.monotonic() + _PAUSE_SECONDS, message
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


def is_denial(error: Exception) -> bool:
    """Whether the bucket or the token server answered, and refused this account."""
    if failure := _token_failure(error):  # gcsfs reports each as a 401, even if the token server is down.
        if isinstance(transport := failure.__cause__, TransportError):
            # The metadata server answers 404 on a VM that has no service account.
            return getattr(transport.args[-1], "status", None) == 404
        return not failure.retryable
    return getattr(error, "code", None) in (401, 403) or _is_forbidden(error)


def _is_forbidden(error: Exception) -> bool:
    return str(error).startswith("Forbidden")


def _token_failure(error: Exception) -> RefreshError | None:
    return error.__cause__ if isinstance(error.__cause__, RefreshError) else None


def _without_words(error: Exception) -> str:
    return "it timed out" if isinstance(error, TimeoutError) else "502 Bad Gateway"
