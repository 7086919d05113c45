"""The result of one check, and how hosts keep in step when one of them fails."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from bert_jax.distributed import hosts
from bert_jax.errors import BertJaxError

T = TypeVar("T")


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str


class _FailedEverywhere(BertJaxError):
    """Raised on all hosts at the same point, so they need not tell each other again."""


def on_every_host(function: Callable[[], T]) -> T:
    """This host's result. If `function` raises on any host, this raises on all of them."""
    problem = None
    try:
        result = function()
    except _FailedEverywhere:
        raise
    except Exception as error:
        problem = describe(error)
    for host, reported in enumerate(hosts.exchange(problem)):
        if reported:
            raise _FailedEverywhere(f"host {host}: {reported}" if host else reported)
    return result


def describe(error: Exception) -> str:
    text = str(error) if isinstance(error, BertJaxError) else f"{type(error).__name__}: {error}"
    return text.strip().partition("\n")[0][:500]
