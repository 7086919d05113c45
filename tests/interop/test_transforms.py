"""A change to a model is one function, and its result serves wherever a model does."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import bert_jax
from tests.support import untrained

TEXTS = ["The miller sold the red boat.", "A sailor found the cart."]


def with_first_layers(model, count):
    """All that pruning needs to be written."""

    def is_kept(name):
        layer = re.match(r"encoder\.layers\.(\d+)\.", name)
        return not layer or int(layer[1]) < count

    params = {name: x for name, x in model.params.items() if is_kept(name)}
    return replace(model, config=model.config.model_copy(update={"num_layers": count}), params=params)


def probabilities(model):
    found = bert_jax.predict(model, TEXTS)
    return np.array([[row["scores"][label] for label in model.head.labels] for row in found])


@pytest.fixture(scope="module")
def whole(story_corpus):
    return untrained(story_corpus.tokenizer, task="classify", liveliness=0.3)


def test_its_result_predicts_with_programs_of_its_own(whole):
    before = probabilities(whole)
    pruned = with_first_layers(whole, 1)
    assert abs(probabilities(pruned) - before).max() > 1e-3
    assert pruned.backend is not whole.backend
    assert pruned.fingerprint != whole.fingerprint
    assert np.array_equal(probabilities(whole), before)


@pytest.mark.slow
def test_its_export_gives_the_same_outputs_in_transformers(torch, whole, tmp_path):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    probabilities(whole)  # If the programs that this compiles were used again, the outputs would differ.
    pruned = with_first_layers(whole, 1)
    folder = bert_jax.export(pruned, tmp_path)
    theirs, loading = AutoModelForSequenceClassification.from_pretrained(folder, output_loading_info=True)
    assert theirs.config.num_hidden_layers == 1
    assert not any(loading.values())
    with torch.no_grad():
        logits = theirs(
            **AutoTokenizer.from_pretrained(folder)(TEXTS, padding=True, return_tensors="pt")
        ).logits
    np.testing.assert_allclose(probabilities(pruned), logits.softmax(-1).numpy(), atol=1e-5)


@pytest.mark.slow
def test_its_result_fine_tunes(whole, tmp_path):
    things = ["boat", "cart"] * 16
    rows = [
        {"text": f"The miller sold {'the red ' * (n // 2)}{x}.", "label": x} for n, x in enumerate(things)
    ]
    (data := tmp_path / "things.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    pruned = with_first_layers(whole, 1)
    options = {"epochs": 1, "overrides": {"task.method": "full"}}
    bert_jax.finetune("classify", pruned, train=data, dev=data, out=tmp_path / "run", **options)
    tuned = bert_jax.load_model(tmp_path / "run")
    assert tuned.config.num_layers == 1
    name = "encoder.layers.0.attention.qkv.kernel"
    assert 0 < abs(tuned.params[name] - pruned.params[name]).max() < 0.01
