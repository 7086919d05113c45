"""The fields that the Hub reads from a model card: what it was made from, its terms and its scores."""

import logging
import math
import os
import re
from collections.abc import Sequence
from typing import Any

import yaml

from bert_jax.errors import BertJaxError, InputError
from bert_jax.interop.caveats import dev_role
from bert_jax.interop.kinds import export_kind
from bert_jax.interop.model_card import is_fine_tuned, split_card
from bert_jax.interop.privacy import is_hub_name, public_history
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder.folder import runs_in
from bert_jax.storage.files import Path, PathLike, as_path, read_json
from bert_jax.storage.hub_download import cached_snapshot, split_revision
from bert_jax.storage.locate import CARD_FILE, METADATA_FILE
from bert_jax.tasks.task import task_named

log = logging.getLogger(__name__)

Fields = dict[str, Any]

_LICENSE_KEYS = "license", "license_name", "license_link"
_CACHED_MODEL = re.compile(r".*/models--([^/]+)/snapshots/[0-9a-f]{40}")
_LONGEST_ANCESTRY = 20


def given_fields(language: str | Sequence[str], license: str | None) -> Fields:
    """Of --language and --license, spelled as the Hub requires."""
    typed = ",".join([language] if isinstance(language, str) else language)
    codes = [code.strip().lower() for code in typed.split(",") if code.strip()]
    if wrong := [code for code in codes if not re.fullmatch("[a-z]{2,3}|multilingual|code", code)]:
        raise InputError(f"--language has {wrong[0]!r}, but the Hub takes ISO 639 codes, such as en or gsw.")
    if license is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9.+_-]*", license):
        raise InputError(
            f"--license is {license!r}, but the Hub takes identifiers, such as apache-2.0, mit or cc-by-4.0."
        )
    return ({"language": codes} if codes else {}) | ({"license": license.lower()} if license else {})


def origin_fields(source: Pretrained | PathLike, given: Fields) -> Fields:
    """`base_model`, `language` and `license`. What is neither given nor inherited is left out."""
    name = _source_of(source) if isinstance(source, Pretrained) else os.fspath(source)
    replaced = (*given, *(_LICENSE_KEYS if "license" in given else ()))
    known = source.history.get("hub_names", []) if isinstance(source, Pretrained) else []
    if isinstance(source, Pretrained) and not _keeps_languages(source):
        replaced += ("language",)
    inherited = {key: value for key, value in _inherited(name, known).items() if key not in replaced}
    if taken := [key for key in ("language", "license") if key in inherited]:
        log.info("The model card takes its %s from the model that this was made from.", " and ".join(taken))
    if absent := [key for key in ("language", "license") if key not in inherited | given]:
        flags = " and ".join(f"--{key}" for key in absent)
        log.info("The model card states no %s. Before you share it, give %s.", " or ".join(absent), flags)
    return inherited | given


def _keeps_languages(model: Pretrained) -> bool:
    """A model that was adapted or trimmed no longer covers the languages of the one that it came from."""
    return not model.is_trimmed and not model.history.get("config", {}).get("adapt", {}).get("enabled")


def score_fields(model: Pretrained, name: str) -> Fields:
    """`model-index`, if these very weights were scored. Baselines and thresholds are no results."""
    history = public_history(model.history)
    if not (scores := history.get("scores")) or scores["step"] != history["step"]:
        return {}
    names = (
        task_named(model.head.task).evaluator.metrics
        if model.head
        else [key[5:] for key in scores if key != "step"]
    )
    is_tuned = is_fine_tuned(history)
    origin = f"dev set, which {dev_role(history)}" if is_tuned else "held-out text, which chose nothing"
    metrics = [
        {"type": metric, "name": f"{metric} ({origin})", "value": round(scores[key], 4)}
        for metric in names
        if scores.get(key := f"eval_{metric}") is not None and math.isfinite(scores[key])
        if not metric.startswith(("baseline_", "unigram_", "init_"))
    ]
    data = history["config"]["data"]
    held_out = f"Held out from training on {', '.join(data['paths'])}" if data["paths"] else "Held-out data"
    dataset = {"name": ", ".join(data["eval_paths"]) or held_out, "type": "custom", "split": "validation"}
    kind = export_kind(model)
    task = kind.pipeline_tag if is_tuned else kind.pretraining_tag
    result = {"task": {"type": task}, "dataset": dataset, "metrics": metrics}
    return {"model-index": [{"name": name, "results": [result]}]} if metrics else {}


def _source_of(model: Pretrained) -> str | None:
    """The name of a model from a run is only its folder's last part, so there the run's start is taken."""
    config, exported = model.history.get("config"), as_path(model.name) / METADATA_FILE
    if not config or "/" in model.name:
        return model.name
    if exported.exists() and read_json(exported).get("history", {}).get("config") == config:
        return model.name
    return config["init"] or config["objective"]["teacher"]


def _inherited(name: str | None, hub_names: list[str], steps: int = _LONGEST_ANCESTRY) -> Fields:
    """Follows runs back to the model that the first started from. Only a Hub name can be a `base_model`."""
    if not name or not steps:
        return {}
    try:
        if name in hub_names or is_hub_name(name):
            return _of_hub_model(name)
        if not (path := as_path(name)).exists():
            return {}
        if cached := _CACHED_MODEL.fullmatch(str(path)):
            return {"base_model": cached[1].replace("--", "/")} | _terms(path)
        if not (runs := runs_in(path)):
            return _terms(path, *["base_model"] * (path / METADATA_FILE).exists())
        config, hub_names = runs[0].config(), runs[0].metadata().hub_names
    except (BertJaxError, OSError) as error:
        log.warning("The model card inherits nothing from %s, which could not be read: %s", name, error)
        return {}
    earlier = _inherited(config.init or config.objective.teacher, hub_names, steps - 1)
    return {key: x for key, x in earlier.items() if key != "language" or not config.adapt.enabled}


def _of_hub_model(name: str) -> Fields:
    """Its terms are known only where it has been downloaded."""
    snapshot = cached_snapshot(name)
    return {"base_model": split_revision(name)[0]} | (_terms(snapshot) if snapshot else {})


def _terms(folder: Path, *more: str) -> Fields:
    if not (folder / CARD_FILE).exists():
        return {}
    front_matter, _ = split_card((folder / CARD_FILE).read_bytes().decode("utf-8-sig", "replace"))
    try:
        stated = yaml.load(front_matter, yaml.BaseLoader)  # All is text, so that Norwegian's `no` stays.
    except (yaml.YAMLError, RecursionError):
        log.warning("The front matter of %s is not valid YAML, so nothing is inherited.", folder / CARD_FILE)
        return {}
    keys = (*more, "language", *_LICENSE_KEYS) if isinstance(stated, dict) else ()
    return {key: stated[key] for key in keys if _is_text(stated.get(key))}


def _is_text(value: object) -> bool:
    texts = value if isinstance(value, list) else [value]
    return bool(texts) and all(isinstance(text, str) and text not in ("", "null", "~") for text in texts)
