"""A model's scores before and after its export, as the metadata stores them and the card shows them."""

import math
from typing import Any, Protocol

from bert_jax.data.labelled.examples import Chunks
from bert_jax.evaluation.seen_data import NOTES
from bert_jax.interop.model_card import before_and_after
from bert_jax.interop.privacy import last_part
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import Path, read_json, write_json, write_text
from bert_jax.storage.locate import CARD_FILE, METADATA_FILE

Scores = dict[str, Any]

_KEY = "export_scores"
_WEIGHT_FILES = ".onnx", ".safetensors"


class Scorer(Protocol):
    """Scores models on the user's data. `commands/export.py` has the one in use."""

    paths: list[str]

    def original(self, model: Pretrained) -> tuple[Scores, Chunks]:
        """The scores, and some of the inputs that the model was run on."""

    def exported(self, folder: Path) -> Scores: ...


def add_scores(folder: Path, model: Pretrained, before: Scores, after: Scores, paths: list[str]) -> None:
    """Only numbers go into an export, since the lists of errors quote the data."""
    size = max(file.stat().length for file in folder.iterdir() if file.suffix in _WEIGHT_FILES)
    scores: Scores = {"data": list(map(last_part, paths))} | {
        x: before[x] for x in ("split", "used_for") if x in before
    }
    scores |= {
        "before": _numbers(before) | {"bytes": 4 * model.parameters},
        "after": _numbers(after) | {"bytes": size},
    }
    write_json(folder / METADATA_FILE, read_json(folder / METADATA_FILE) | {_KEY: scores})
    data = " and ".join(scores["data"]) or "data in memory"
    data += f" on its {scores['split']} split" if "split" in scores else ""
    section = before_and_after(data, NOTES.get(scores.get("used_for", ""), ""), score_rows(scores))
    write_text(folder / CARD_FILE, (folder / CARD_FILE).read_text("utf-8") + section)


def stored_scores(folder: Path) -> Scores:
    """An int8 file's `drift`, and `before` and `after` if the export was scored."""
    stored = read_json(folder / METADATA_FILE)
    return ({"drift": stored["drift"]} if "drift" in stored else {}) | stored.get(_KEY, {})


def score_rows(scores: Scores) -> list[list[str]]:
    """Each score that both models have, with the original's first. A baseline is the same for both."""
    before, after = scores["before"], scores["after"]
    shown = [
        x for x in before if x in after and x != "bytes" and not x.startswith(("baseline_", "interval_"))
    ]
    rows = [[name.replace("_", " "), _cell(before[name]), _cell(after[name])] for name in shown]
    return [*rows, ["size of the weights", *(f"{x['bytes'] / 1e6:,.2f} MB" for x in (before, after))]]


def _numbers(scores: Scores) -> Scores:
    return {name: x for name, x in scores.items() if isinstance(x, int | float) and math.isfinite(x)}


def _cell(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
