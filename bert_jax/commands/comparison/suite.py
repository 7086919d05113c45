"""The tasks of a comparison, from flags or from a suite file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bert_jax.config.loading import parse_overrides, parse_yaml
from bert_jax.errors import InputError
from bert_jax.storage.files import Path, PathLike, as_path

_KEYS = "name", "task", "train", "dev", "metric", "epochs", "set"
_EXAMPLE = "reviews: {task: TASK, train: train.csv, dev: dev.csv}"


@dataclass(frozen=True)
class SuiteTask:
    name: str
    task: str
    train: Any
    dev: Any
    overrides: dict[str, Any]


def read_suite(file: PathLike, overrides: Mapping[str, Any]) -> list[SuiteTask]:
    """`overrides` apply to every task, and outrank the file's settings."""
    path = as_path(file)
    if not path.exists() or path.is_dir():
        raise InputError(f"--suite is {os.fspath(file)}, which is not a file. Give a YAML file of tasks.")
    content = parse_yaml(path.read_bytes(), str(path))
    if isinstance(content, dict) and list(content) == ["tasks"]:
        content = content["tasks"]
    entries = list(content.values()) if isinstance(content, dict) else content
    if not entries or not isinstance(entries, list) or not all(isinstance(x, dict) for x in entries):
        raise InputError(f"{path} should have an entry for each task, such as `{_EXAMPLE}`.")
    names = list(content) if isinstance(content, dict) else [entry.get("task") for entry in entries]
    return [
        _task(path, str(entry.get("name", name)), entry, overrides)
        for name, entry in zip(names, entries, strict=True)
    ]


def _task(path: Path, name: str, entry: dict[str, Any], overrides: Mapping[str, Any]) -> SuiteTask:
    where = f"`{name}` in {path}"
    if unknown := [key for key in entry if key not in _KEYS]:
        raise InputError(f"{where} has the key `{unknown[0]}`. A task has: {', '.join(_KEYS)}.")
    for key in ("task", "train", *(["dev"] if entry.get("dev") is not None else [])):
        if not isinstance(entry.get(key), str):
            raise InputError(f"{where} needs one name as its `{key}`, as in `{_EXAMPLE}`.")
    settings = entry.get("set") or {}
    is_list = isinstance(settings, list) and all(isinstance(x, str) for x in settings)
    if not (is_list or isinstance(settings, dict | str)):
        raise InputError(f"`set` of {where} should hold settings, such as `{{data.seq_len: 64}}`.")
    named = {f"task.{key}": entry[key] for key in ("metric", "epochs") if key in entry}
    train, dev = (entry.get(key) and _beside(path, entry[key]) for key in ("train", "dev"))
    return SuiteTask(name, entry["task"], train, dev, parse_overrides(settings) | named | dict(overrides))


def _beside(suite: Path, name: str) -> str:
    """A relative path starts at the suite's folder, so that the suite works from anywhere."""
    return name if name.startswith(("/", "~", "gs://", "tfds:")) else str(suite.parent / name)
