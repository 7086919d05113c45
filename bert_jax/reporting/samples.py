"""A run's model at work: predictions on a few held-out inputs, and where its heads attend."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bert_jax.downstream.problem import Prediction
from bert_jax.files import read_json
from bert_jax.inference.activations import activations
from bert_jax.inference.predictions import predict
from bert_jax.pretrained import Pretrained, read_run
from bert_jax.reporting.history import History

_MOST_TOKENS = 20
_MOST_HEADS = 4


@dataclass(frozen=True)
class Samples:
    step: int
    rows: list[tuple[list[str], str, str]]  # The input's parts, the label and the prediction.
    tokens: list[str]
    maps: list[tuple[str, list[tuple[int, int, float]]]]  # A title, and (query, key, weight) where it shows.


def try_model(run: History) -> Samples:
    model, stored = read_run(run.folder), read_json(run.folder.samples_file)
    task = model.head.task if model.head else "mlm"
    inputs = [s["parts"] if task == "tag" or len(s["parts"]) > 1 else s["parts"][0] for s in stored]
    rows = [
        ([" ".join(s["parts"])] if task == "tag" else s["parts"], *_in_words(task, s, prediction))
        for s, prediction in zip(stored, predict(model, inputs), strict=True)
    ]
    return Samples(model.history["step"], rows, *_attention(model, rows[0][0][0]))


def _in_words(task: str, sample: dict[str, Any], prediction: Prediction) -> tuple[str, str]:
    """The label and the prediction."""
    label = sample["label"]
    if task == "mlm":
        guesses = [guess for mask in prediction["masks"] for guess in mask[:3]]
        return label, ", ".join(f"{guess['token']} ({guess['score']:.0%})" for guess in guesses)
    if task == "classify":
        return label, f"{prediction['label']} ({prediction['score']:.0%})"
    if task == "regress":
        return f"{label:.4g}", f"{prediction['value']:.4g}"
    if task == "qa":
        return label[0][0] if label else "(no answer)", prediction["answer"] or "(no answer)"

    def tagged(tags: list[str]) -> str:
        pairs = zip(sample["parts"], tags, strict=True)
        return " ".join(f"{word}/{tag}" for word, tag in pairs if tag != "O") or "(no entities)"

    return tagged(label), tagged(prediction["tags"])


def _attention(model: Pretrained, text: str) -> tuple[list[str], list[Any]]:
    """Some heads of the first layer and of the last."""
    most = min(_MOST_TOKENS, model.config.max_positions - 2)
    while len(model.tokenizer.encode_masked(text)) > most:
        text = text.rpartition(" ")[0] or text[: len(text) // 2]
    seen = activations(model, text)
    maps = [
        (
            f"Layer {layer + 1}, head {head + 1}",
            [(q, k, round(float(x[q, k]), 2)) for q, k in np.argwhere(x >= 0.02)],
        )
        for layer in sorted({0, model.config.num_layers - 1})
        for head, x in enumerate(seen.attentions[layer, :_MOST_HEADS])
    ]
    return seen.tokens, maps
