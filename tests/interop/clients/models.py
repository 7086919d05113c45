"""A model of each kind, with what we compute for a few inputs."""

import dataclasses
import random

import numpy as np

import bert_jax
from bert_jax.config.embedder import DenseLayer
from tests.embedders import embedding_model
from tests.support import untrained

LONG = "Her cousin mended the small kettle. " * 100  # It is past every model's length.
TEXTS = ["The miller sold the red boat.", "A SAILOR found Zoë's café, twice!", LONG]
QUERY, PASSAGES = "Who sold the boat", ["The old judge sold the red boat to her cousin", "found one"]
WORDS = [passage.split() for passage in PASSAGES]
BASE = "sentence-transformers/all-MiniLM-L6-v2"


def fine_tuned(folder):
    """Runs with the default settings: the classifier pools by the mean, and the embedder has a Dense."""
    rng, people = random.Random(0), ["miller", "judge", "sailor", "cousin", "baker", "tailor"]
    facts = [(a, b, c) for a in people for b in ("sold", "found") for c in ("boat", "kettle", "cart")]
    texts = [f"The {a} {b} the {c}" for a, b, c in facts]
    data = {
        "classify": [{"text": text, "label": fact[2]} for text, fact in zip(texts, facts, strict=True)],
        "tag": [{"words": text.split(), "tags": ["O", "B-WHO", "O", "O", "B-WHAT"]} for text in texts],
        "embed": [{"text": ". ".join(rng.sample(texts, 6)) + "."} for _ in range(100)],
        "rerank": [
            {"query": f"What has the {a} {b}, a {c}?", "positive": text, "negative": rng.choice(texts)}
            for text, (a, b, c) in zip(texts, facts, strict=True)
        ],
    }
    for task, rows in data.items():
        bert_jax.finetune(task, BASE, train=rows, out=folder / task, epochs=1 if task != "classify" else None)
    return {task: bert_jax.load_model(folder / task) for task in data}


def random_models(tokenizer):
    """The other kinds, and families whose configs take another way to the clients."""
    modern = {"model.local_window": 8, "model.rope_theta": 500.0, "model.local_rope_theta": 30.0}
    models = {task: untrained(tokenizer, task=task) for task in ("multilabel", "regress", "qa")}
    models |= {
        "modernbert-classify": untrained(tokenizer, "modern-tiny", modern, "classify"),
        "modernbert-qa": untrained(tokenizer, "modern-tiny", modern, "qa"),
        "albert-tag": untrained(tokenizer, "albert-base", {"model.embedding_size": 16}, "tag"),
        "distilbert-rerank": untrained(tokenizer, "bert-tiny", {"model.type_vocab_size": 0}, "rerank"),
        "roberta-classify": untrained(tokenizer, "roberta-base", task="classify"),
    }
    for name, model in models.items():
        model = dataclasses.replace(model, head=model.head.model_copy(update={"seq_len": 48}))
        models[name] = bert_jax.load_model(model)
    modules = {"pooling": ("cls",), "dense": (DenseLayer(outputs=12),), "normalize": True, "seq_len": 48}
    return models | {"dense-embed": embedding_model(tokenizer, **modules)}


def task_of(model):
    return model.head.task if model.head else "embed"


def inputs_for(task):
    """The texts, and the second text of each if the task takes pairs."""
    if task in ("qa", "rerank"):
        return [QUERY] * len(PASSAGES), PASSAGES
    return PASSAGES if task == "tag" else TEXTS, None


def our_outputs(model):
    task = task_of(model)
    if task == "embed":
        return np.asarray(bert_jax.embed(model, TEXTS))
    texts, seconds = inputs_for(task)
    inputs = list(zip(texts, seconds, strict=True)) if seconds else WORDS if task == "tag" else texts
    # Clients cut a long text, where a classifier by default reads all of it here.
    cut = {"task.long_texts": "truncate"} if task in ("classify", "multilabel") else {}
    rows = bert_jax.predict(model, inputs, overrides=cut)
    if task == "qa":
        return [row["answer"] for row in rows]
    if task == "tag":
        return np.concatenate([row["scores"] for row in rows])
    if task in ("rerank", "regress"):
        return np.array([[row["relevance" if task == "rerank" else "value"]] for row in rows])
    return np.array([[row["scores"][label] for label in model.head.labels] for row in rows])
