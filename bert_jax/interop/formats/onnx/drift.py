"""Measures how far int8 moves a model's outputs, and refuses a file in which that is far."""

from collections.abc import Sequence

import numpy as np
import onnxruntime

from bert_jax.data.labelled.examples import Chunk, Chunks
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained

MOST_DRIFT = 0.2  # docs/export.md has the measurements behind it.
_LEAST_SPREAD = 0.15
_MOST_VALUES = 2**23  # Of one output. A vocabulary's logits reach it after a few inputs.


class Runner:
    """Runs an ONNX file on one input at a time."""

    def __init__(self, content: bytes) -> None:
        self._session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        self._options = onnxruntime.RunOptions()
        self._options.only_execute_path_to_fetches = True
        self.outputs = [x.name for x in self._session.get_outputs()]
        self.per_token = {x.name for x in self._session.get_outputs() if "length" in x.shape}

    def __call__(self, chunk: Chunk, names: Sequence[str]) -> dict[str, np.ndarray]:
        ids = chunk.ids.astype(np.int64)[None]
        types = (np.arange(ids.size) >= chunk.second).astype(np.int64)[None]
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": types}
        known["prompt_length"] = np.zeros(1, np.int64)
        feed = {x.name: known[x.name] for x in self._session.get_inputs()}
        return {
            name: x[0] for name, x in zip(names, self._session.run(names, feed, self._options), strict=True)
        }


def check_drift(model: Pretrained, original: Runner, int8: Runner, real: Chunks, made_up: Chunks) -> float:
    """Returns the drift of the output that has moved most."""
    found = drifts(model, original, int8, [*real, *made_up])
    # Nearly all of a vocabulary's logits are of unlikely tokens, which move more and matter less.
    limits = {name: MOST_DRIFT * (2 if name == "logits" and "mlm" in model.heads else 1) for name in found}
    name = max(found, key=lambda name: found[name] / limits[name])
    if found[name] > limits[name]:
        counts = {"real inputs": len(real), "inputs made of its vocabulary": len(made_up)}
        inputs = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        raise InputError(
            f"In int8, the outputs of {model.name} drift too far from the original's, so nothing was "
            f"exported. On {inputs}, `{name}` moves by {found[name]:.0%} of its spread, and the limit is "
            f"{limits[name]:.0%}. Leave --quantize out to export it in float32."
            + ("" if len(real) > len(made_up) else " With --data, the drift is measured on your own texts.")
        )
    return max(found.values())


def drifts(model: Pretrained, original: Runner, int8: Runner, inputs: Chunks) -> dict[str, float]:
    before, after = (_outputs(run, int8.outputs, inputs) for run in (original, int8))

    def informative(name: str, x: np.ndarray) -> np.ndarray:
        if name == "logits" and "mlm" in model.heads:  # A softmax ignores what all its logits share.
            return x - x.mean(1, keepdims=True)
        # A regression's bias holds the mean of its labels, which is no part of the size of its outputs.
        return x - model.params.get("head.output.bias", 0) if name == "logits" else x

    return {name: drift(informative(name, before[name]), informative(name, after[name])) for name in before}


def drift(before: np.ndarray, after: np.ndarray) -> float:
    """The root mean square of the change, as a share of the outputs' spread over the inputs.

    The spread is what carries information: a model's vectors may all lie close together. But a classifier
    may rightly give all these inputs one answer, so the spread counts as at least a share of the size.
    """
    before, after = before.astype(float), after.astype(float)
    change, spread, size = map(np.linalg.norm, (after - before, before - before.mean(0), before))
    return float(change / max(spread, _LEAST_SPREAD * size, 1e-12)) if np.isfinite(change) else np.inf


def _outputs(run: Runner, names: Sequence[str], inputs: Chunks) -> dict[str, np.ndarray]:
    """Each has a row for each input, or for each token."""
    found: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for chunk in inputs:
        wanted = [name for name in names if sum(x.size for x in found[name]) < _MOST_VALUES]
        for name, x in run(chunk, wanted).items() if wanted else ():
            found[name].append(x if name in run.per_token else x[None])
    return {name: np.concatenate(rows) for name, rows in found.items()}
