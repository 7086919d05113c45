"""A run's model at work: predictions on a few held-out inputs, and where its heads attend."""

from typing import NamedTuple

import numpy as np

from bert_jax.data.labelled.examples import Example
from bert_jax.inference.models import load_model
from bert_jax.interop.loading import read_run
from bert_jax.reporting.history import History
from bert_jax.storage.files import read_json

_MOST_TOKENS = 20
_MOST_HEADS = 4


class Samples(NamedTuple):
    step: int
    rows: list[tuple[list[str], str, str]]  # The input's parts, the label and the prediction.
    tokens: list[str]
    maps: list[tuple[str, list[tuple[int, int, float]]]]  # A title, and (query, key, weight) where it shows.


def try_model(run: History) -> Samples:
    """The maps are for the first input, and for some heads of the first layer and of the last."""
    model = load_model(read_run(run.folder))
    examples = [Example("", tuple(x["parts"]), x["label"]) for x in read_json(run.folder.samples_file)]
    rows, trace = model.show(examples)
    if trace is None:
        return Samples(model.history["step"], rows, [], [])
    text, most = rows[0][0][0], min(_MOST_TOKENS, model.config.max_positions - 2)
    while len(model.tokenizer.encode_masked(text)) > most:
        text = text.rpartition(" ")[0] or text[: len(text) // 2]
    seen = trace(text)
    maps = [
        (
            f"Layer {layer + 1}, head {head + 1}",
            [(q, k, round(float(x[q, k]), 2)) for q, k in np.argwhere(x >= 0.02)],
        )
        for layer in sorted({0, model.config.num_layers - 1})
        for head, x in enumerate(seen.attentions[layer, :_MOST_HEADS])
    ]
    return Samples(model.history["step"], rows, seen.tokens, maps)
