"""The two lists of dependencies, and a Python that has only the shorter."""

import importlib.metadata
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
FULL, LIGHT = (tomllib.loads((x / "pyproject.toml").read_text())["project"] for x in (ROOT, ROOT / "light"))

_HIDE = """
import sys
from importlib.machinery import PathFinder

class Hiding(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in {hidden} else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Hiding
"""


def installed_with(requirements):
    """The names of these distributions, and of all that they need."""
    seen, waiting = set(), [(line, "") for line in requirements]
    while waiting:
        line, asked = waiting.pop()
        if (need := Requirement(line)).marker is None or need.marker.evaluate({"extra": asked}):
            new = {(canonicalize_name(need.name), extra) for extra in ("", *need.extras)} - seen
            waiting += [(x, extra) for name, extra in new for x in importlib.metadata.requires(name) or ()]
            seen |= new
    return {name for name, _ in seen}


def run_with_only(project, code, *arguments, cwd=None):
    """Runs Python code that can import only what installing `project` brings."""
    allowed = installed_with(project["dependencies"]) | {"bert-jax"}
    owners = importlib.metadata.packages_distributions()
    hidden = {module for module, names in owners.items() if allowed.isdisjoint(map(canonicalize_name, names))}
    command = [sys.executable, "-c", _HIDE.format(hidden=hidden) + code, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)
