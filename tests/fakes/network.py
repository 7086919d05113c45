"""Runs a test where nothing but loopback can be reached."""

import functools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

_INSIDE = "BERT_JAX_TEST_OFFLINE"
_ROOT = Path(__file__).parents[2]
_LOOPBACK_UP = ["sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"]


def is_offline() -> bool:
    """Whether this process is inside the namespace that `offline` makes."""
    return _INSIDE in os.environ


def require_offline() -> None:
    assert is_offline(), "Mark this test with @offline: real Google clients look for real hosts."
    addresses = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not addresses, f"There are routes out of {socket.gethostname()}: {addresses}"


@functools.cache
def _unshare() -> list[str] | None:
    if shutil.which("unshare"):
        for command in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
            if subprocess.run([*command, *_LOOPBACK_UP, "true"], capture_output=True).returncode == 0:
                return [*command, *_LOOPBACK_UP]
    return None


def offline(test):
    """Runs this one test again in a new pytest process, inside an empty network namespace.

    The test's subprocesses are in the namespace too. Its fixtures are set up twice: first outside, where they
    may warm a download cache and must not touch a Google client, and then inside.
    """
    if is_offline():
        return test

    @functools.wraps(test)
    def run_in_namespace(*_, **__):
        if (unshare := _unshare()) is None:
            pytest.skip("needs `unshare --net` and `ip`, and this machine does not allow them")
        node = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_XDIST")}
        with tempfile.TemporaryDirectory() as scratch:
            report = Path(scratch, "report.xml")
            options = ["-q", "-m", "", "-p", "no:cacheprovider", f"--basetemp={scratch}/tmp"]
            inner = subprocess.run(
                [*unshare, sys.executable, "-m", "pytest", *options, f"--junitxml={report}", node],
                cwd=_ROOT,
                env=environment | {_INSIDE: "1"},
                capture_output=True,
                text=True,
            )
            if inner.returncode:
                pytest.fail(inner.stdout + inner.stderr, pytrace=False)
            if (skipped := ElementTree.parse(report).find(".//skipped")) is not None:
                pytest.skip(skipped.attrib["message"])

    return run_in_namespace
