"""Classifies the errors of the Hub's client, for the messages of downloads and uploads."""

from bert_jax.errors import ResumableError


class HubUnreachableError(ResumableError):
    """A download failed because the Hub is down, busy or out of reach."""


def status_of(error: BaseException | None) -> int | None:
    """The HTTP status of the Hub's answer, which the client may have wrapped. None if there was no answer."""
    if error is None:
        return None
    return getattr(getattr(error, "response", None), "status_code", None) or status_of(error.__cause__)


def is_temporary(error: BaseException) -> bool:
    status = status_of(error)
    return status is None or status >= 500 or status in (408, 429)


def reason_of(error: BaseException) -> str:
    if message := getattr(error, "server_message", None):
        return " ".join(message.split())
    if status := status_of(error):
        return f"HTTP {status}"
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
