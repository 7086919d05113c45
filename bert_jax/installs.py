"""Says what to install when a package is missing, in a command that suits how bert-jax was installed."""

import importlib.metadata
import json
import pathlib
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlparse

from bert_jax.errors import InputError

_FULL, _LIGHT = "bert-jax", "bert-jax-inference"
# By the name that is imported. Any other package comes with the full install, as do the first two.
_EXTRAS = {"pyarrow": "parquet", "gcsfs": "gcs", "tensorflow": "tfds", "tensorflow_datasets": "tfds"}


@contextmanager
def needing(subject: str) -> Iterator[None]:
    """Refuses `subject`, which starts a sentence, if an import inside lacks its package."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing(subject, error) or error from None


def missing(subject: str, error: ModuleNotFoundError) -> InputError | None:
    """None if the fault is in bert-jax itself."""
    if (package := (error.name or "bert_jax").partition(".")[0]) == "bert_jax":
        return None
    if extra := _EXTRAS.get(package):
        return InputError(f"{subject} needs {package}. To go on, {how_to_install(extra)}")
    lack = "more than this install for inference, which has no JAX" if _is_light() else package
    return InputError(f"{subject} needs {lack}. For the full install, run: {install_command()}")


def how_to_install(extra: str) -> str:
    return f"install the `{extra}` extra: {install_command(extra)}"


def install_command(extra: str = "") -> str:
    """It names the source of this copy, since no package index has bert-jax."""
    light = _installed(_LIGHT) if _is_light() else None
    stays_light = light is not None and extra in (light.metadata.get_all("Provides-Extra") or ())
    name, suffix = _LIGHT if stays_light else _FULL, f"[{extra}]" if extra else ""
    origin = _origin(light or _installed(_FULL))
    url, leaves_light = origin.get("url", ""), light is not None and not stays_light
    if vcs := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # Older pips refuse such a URL with no host.
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif leaves_light:  # The full wheel is built beside the other, and the light project is in a subfolder.
        is_folder = "dir_info" in origin and "subdirectory" not in origin
        url = url.rpartition("/")[0] if is_folder else url.replace("/bert_jax_inference-", "/bert_jax-")
    folder = "" if leaves_light else origin.get("subdirectory")
    if url.startswith("file:") and not folder:
        if (path := pathlib.Path(unquote(urlparse(url).path))).exists():
            editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
            return shlex.join(["pip", "install", *editable, f"{path}{suffix}"])
    elif url:
        return shlex.join(
            ["pip", "install", f"{name}{suffix} @ {url}" + (f"#subdirectory={folder}" if folder else "")]
        )
    if _installed(name) and extra:  # pip keeps the copy that it has, and adds what the extra lists.
        return shlex.join(["pip", "install", f"{name}{suffix}"])
    return shlex.join(["pip", "install", f".{suffix}"]) + "  # in a clone of bert-jax"


def _is_light() -> bool:
    return bool(_installed(_LIGHT)) and not _installed(_FULL)


def _installed(name: str) -> importlib.metadata.Distribution | None:
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.distribution(name)
    return None


def _origin(distribution: importlib.metadata.Distribution | None) -> dict[str, Any]:
    """Where the installer got it from, as PEP 610 has it recorded."""
    return json.loads((distribution and distribution.read_text("direct_url.json")) or "{}")
