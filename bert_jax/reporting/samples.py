"""A run's model at work: predictions on a few held-out inputs, and where its heads attend."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bert_jax.data.labelled.examples import Example
from bert_jax.inference.activations import activations
from bert_jax.inference.generation import generate
from bert_jax.inference.masks import guess_masks
from bert_jax.inference.session import run_over, settings_for
from bert_jax.inference.vectorizer import Vectorizer, normalized
from bert_jax.interop.loading import read_run
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.reporting.history import History
from bert_jax.storage.files import read_json
from bert_jax.tasks.finetuning import spec_of

_MOST_TOKENS = 20
_MOST_HEADS = 4
_MOST_NEW_TOKENS = 16
_ANY_TEXT = {"text.allow_unknown": True}  # The run has accepted these inputs already.


@dataclass(frozen=True)
class Samples:
    step: int
    rows: list[tuple[list[str], str, str]]  # The input's parts, the label and the prediction.
    tokens: list[str]
    maps: list[tuple[str, list[tuple[int, int, float]]]]  # A title, and (query, key, weight) where it shows.


def try_model(run: History) -> Samples:
    model, stored = read_run(run.folder), read_json(run.folder.samples_file)
    examples = [Example("", tuple(sample["parts"])) for sample in stored]
    config, rows = settings_for(model, _ANY_TEXT, "report"), []
    if model.head:
        spec = spec_of(model.head)
        results = run_over(model, "head", config, examples, spec.chunks)
        for sample, result in zip(stored, results, strict=True):
            prediction = spec.predict(*result)
            parts, label, predicted = spec.in_words(sample["parts"], sample["label"], prediction)
            rows.append(
                (parts, label, predicted + (f" ({prediction['score']:.0%})" if "score" in prediction else ""))
            )
    elif model.config.generates:
        longest = min(
            _MOST_NEW_TOKENS if model.config.causal else model.trained_length, model.config.max_positions
        )
        with quietly():
            written = list(
                generate(
                    model,
                    [sample["parts"][0] for sample in stored],
                    max_new_tokens=longest,
                    overrides=_ANY_TEXT,
                )
            )
        rows = [(x["parts"], x["label"], own["text"]) for x, own in zip(stored, written, strict=True)]
    elif run.metadata.head:  # Its model gives vectors.
        spec, vectorizer = spec_of(run.metadata.head), Vectorizer.of(model, _ANY_TEXT, "report")
        prompts = vectorizer.embedder.query_prompt, vectorizer.embedder.document_prompt
        first, second = (
            normalized(vectorizer.array([Example("", (x.parts[side],)) for x in examples], prompt))
            for side, prompt in enumerate(prompts)
        )
        for sample, cosine in zip(stored, (first * second).sum(1), strict=True):
            rows.append(spec.in_words(sample["parts"], sample["label"], {"cosine": cosine}))
    else:
        for sample, (_, masks) in zip(stored, guess_masks(model, examples, config), strict=True):
            guesses = (f"{guess['token']} ({guess['score']:.0%})" for mask in masks for guess in mask[:3])
            rows.append((sample["parts"], sample["label"], ", ".join(guesses)))
    return Samples(model.history["step"], rows, *_attention(model, rows[0][0][0]))


def _attention(model: Pretrained, text: str) -> tuple[list[str], list[Any]]:
    """Some heads of the first layer and of the last."""
    if model.config.generates:
        return [], []
    most = min(_MOST_TOKENS, model.config.max_positions - 2)
    while len(model.tokenizer.encode_masked(text)) > most:
        text = text.rpartition(" ")[0] or text[: len(text) // 2]
    seen = activations(model, text, overrides=_ANY_TEXT)
    maps = [
        (
            f"Layer {layer + 1}, head {head + 1}",
            [(q, k, round(float(x[q, k]), 2)) for q, k in np.argwhere(x >= 0.02)],
        )
        for layer in sorted({0, model.config.num_layers - 1})
        for head, x in enumerate(seen.attentions[layer, :_MOST_HEADS])
    ]
    return seen.tokens, maps
