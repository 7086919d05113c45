"""Small embedding models, saved by sentence-transformers itself or declared here."""

import dataclasses

import numpy as np

from bert_jax.config.embedder import EmbedderConfig
from bert_jax.inference.models import load_model
from tests.support import untrained

TEXTS = [
    "The miller sold the red boat.",
    "",
    "Her cousin mended the small kettle. " * 20,
    "  A SAILOR found ΟΔΟΣ,\ttwice ",
]


def embedding_model(tokenizer, **declared):
    """An untrained encoder that declares this, with random dense layers."""
    model, embedder = untrained(tokenizer, settings={"model.num_layers": 1}), EmbedderConfig(**declared)
    params = {name: x for name, x in model.params.items() if name.startswith("encoder.")}
    rng, widths = np.random.default_rng(0), embedder.widths(model.config.hidden_size)
    for n, layer in enumerate(embedder.dense):
        shapes = {"kernel": widths[n : n + 2]} | ({"bias": layer.outputs} if layer.bias else {})
        for leaf, shape in shapes.items():
            params[f"embedder.dense.{n}.{leaf}"] = rng.normal(0, 0.1, shape).astype(np.float32)
    return load_model(dataclasses.replace(model, params=params, heads=(), embedder=embedder))
