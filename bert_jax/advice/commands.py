"""The commands that carry out a recipe, from `prepare` to `launch`."""

import hashlib
import itertools
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bert_jax.advice.budget import Budget
from bert_jax.advice.recipe import Recipe
from bert_jax.advice.survey import Survey
from bert_jax.errors import InputError
from bert_jax.installs import install_command
from bert_jax.storage.files import as_path, is_remote
from bert_jax.tpu.launcher.checks import check_out
from bert_jax.tpu.launcher.regions import check_zone_name

# No bucket may have "google" in its name, so pasting this one sends nothing to a stranger.
EXAMPLE_BUCKET = "gs://your-google-bucket"
_EXAMPLE_ZONES = {"v4": "us-central2-b", "v5e": "us-west4-a", "v6e": "us-east5-b", "tpu7x": "us-central1-c"}
_FLAGS = {"init": "--init", "train.steps": "--steps"}
_FOR_PREPARE = "text.", "tokenizer."


@dataclass(frozen=True)
class Cloud:
    """Where `launch` rents a slice and keeps its files."""

    bucket: str
    zone: str | None


def cloud_for(paths: Sequence[str], bucket: str | None, zone: str | None) -> Cloud:
    if zone is not None:
        check_zone_name(zone)
    if bucket is None:
        bucket = next((path.split("/")[2] for path in paths if is_remote(path)), EXAMPLE_BUCKET)
    bucket = "gs://" + bucket.removeprefix("gs://").rstrip("/")
    if not re.match(r"gs://[a-z0-9][a-z0-9._-]*(/|$)", bucket):
        raise InputError(f"--bucket should be a bucket or a folder in one, such as {EXAMPLE_BUCKET}/bert.")
    check_out(f"{bucket}/runs")
    return Cloud(bucket, zone)


def cleans(text: Survey, recipe: Recipe) -> bool:
    """`adapt` fits a vocabulary only to raw text, where it can drop exact copies and nothing else."""
    return text.cleaning is not None and not recipe.config.adapt.changes_vocabulary


def commands(text: Survey, recipe: Recipe, budget: Budget, cloud: Cloud) -> list[str]:
    """`pretrain` prepares raw text itself, but does not clean it, and a slice would be billed meanwhile."""
    is_rented, steps = recipe.hardware.tpu is not None, []
    if not (is_rented or cleans(text, recipe)):
        return [one_command(text, recipe, budget, cloud)]
    data, settings = list(text.paths), recipe.settings
    if text.raw_paths:
        corpus = _corpus(text, recipe, cloud)
        steps += [shlex.split(install_command("clean"), comments=True)] * (
            cleans(text, recipe) and not text.can_clean
        )
        steps.append(_prepare(text, recipe, corpus))
        data, settings = [*text.prepared_paths, corpus], _after_prepare(recipe)
    if not is_rented:
        return [*map(shlex.join, steps), _training(recipe, settings, data, budget)]
    folder = f"{cloud.bucket}/inputs-{_digest(text, steps, recipe.config.init)}"
    return list(map(shlex.join, steps + _launching(recipe, settings, data, budget, cloud, folder)))


def one_command(text: Survey, recipe: Recipe, budget: Budget, cloud: Cloud) -> str:
    """The training alone, for a machine that the user has. It reads the raw text if `pretrain` can."""
    if text.needs_prepare:
        data = [*text.prepared_paths, _corpus(text, recipe, cloud)]
        return _training(recipe, _after_prepare(recipe), data, budget)
    once = {"text.deduplicate": True} if text.cleaning and not text.prepared else {}
    return _training(recipe, once | recipe.settings, text.paths, budget)


def _corpus(text: Survey, recipe: Recipe, cloud: Cloud) -> str:
    if recipe.hardware.tpu is None or cloud.bucket == EXAMPLE_BUCKET:
        return _free_folder("corpus")
    return f"{cloud.bucket}/corpus-{_digest(text, _prepare(text, recipe, ''))}"


def _after_prepare(recipe: Recipe) -> dict[str, Any]:
    return {key: x for key, x in recipe.settings.items() if not key.startswith(_FOR_PREPARE)}


def _digest(text: Survey, *more: object) -> str:
    """Names a folder in the bucket, so that a later upload leaves the input of an earlier run alone."""
    return hashlib.sha256(repr((text.signature, more)).encode()).hexdigest()[:8]


def _prepare(text: Survey, recipe: Recipe, corpus: str) -> list[str]:
    words = ["bert-jax", "prepare", "--data", *map(_as_argument, text.raw_paths), "--out", corpus]
    settings = {key: x for key, x in recipe.settings.items() if key.startswith(_FOR_PREPARE)}
    if cleaning := text.cleaning:
        words += ["--clean", *(["--language", *cleaning.languages] if cleaning.languages else [])]
        words += ["--max-removed", f"{cleaning.most_removed:g}"] if cleaning.most_removed else []
    if tokenizer := recipe.config.init or next(iter(text.prepared_paths), None):
        words += ["--tokenizer", _as_argument(tokenizer)]
    else:  # `prepare` knows no presets.
        settings["tokenizer.vocab_size"] = recipe.config.tokenizer.vocab_size
    return words + _set_flags(settings)


def _training(recipe: Recipe, settings: Mapping[str, Any], data: Sequence[str], budget: Budget) -> str:
    settings, words = dict(settings), ["pretrain", "--config", recipe.preset]
    if recipe.config.adapt.enabled:
        words = ["adapt", _as_argument(settings.pop("init"))]
    if recipe.is_timed:
        del settings["train.steps"]
        words += ["--hours", f"{budget.hours:g}"]
    words += ["--data", *map(_as_argument, data)]
    words += [] if recipe.config.adapt.enabled else _take_flags(settings)
    return shlex.join(["bert-jax", *words, "--out", _run_folder(recipe), *_set_flags(settings)])


def _launching(
    recipe: Recipe,
    settings: Mapping[str, Any],
    data: Sequence[str],
    budget: Budget,
    cloud: Cloud,
    folder: str,
) -> list[list[str]]:
    """Copies what is local to `folder`, as the workers see only the bucket."""
    tpu, settings, steps = recipe.hardware.tpu, dict(settings), []
    assert tpu is not None

    def uploaded(path: str, name: str) -> str:
        if is_remote(path):
            return path
        steps.append(["gcloud", "storage", "rsync", "--recursive", str(as_path(path)), f"{folder}/{name}"])
        return f"{folder}/{name}"

    data = [uploaded(path, f"corpus-{number}") for number, path in enumerate(data, 1)]
    if "init" in settings and os.path.exists(os.path.expanduser(settings["init"])):
        settings["init"] = uploaded(settings["init"], "model")
    zone = cloud.zone or _EXAMPLE_ZONES.get(tpu.generation, "us-east5-a")
    words = ["bert-jax", "launch", "--tpu", tpu.name, "--zone", zone, "--config", recipe.preset]
    words += ["--data", *data, *_take_flags(settings), "--out", f"{cloud.bucket}/{_run_folder(recipe)}"]
    words += [] if budget.price is None else ["--price", f"{budget.price:g}"]
    return [*steps, words + _set_flags(settings)]


def _take_flags(settings: dict[str, Any]) -> list[str]:
    """Removes the settings that have a flag of their own."""
    flags = ((flag, str(settings.pop(key))) for key, flag in _FLAGS.items() if key in settings)
    return [word for flag, value in flags for word in (flag, _as_argument(value))]


def _set_flags(settings: Mapping[str, Any]) -> list[str]:
    sets = [f"{key}={x if isinstance(x, str) else json.dumps(x)}" for key, x in settings.items()]
    return ["--set", *sets] if sets else []


def _run_folder(recipe: Recipe) -> str:
    return _free_folder("runs/adapted" if recipe.config.adapt.enabled else f"runs/{recipe.preset}")


def _free_folder(name: str) -> str:
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(name))


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path
