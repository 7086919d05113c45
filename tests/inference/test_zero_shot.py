"""`predict --labels`."""

import dataclasses
import json

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics.pairwise import cosine_similarity

import bert_jax
from bert_jax import InputError
from bert_jax.cli.main import main
from bert_jax.inference.zero_shot import parse_labels
from tests.support import untrained

TEXTS = ["The miller sold the red boat.", "Her cousin mended the kettle."]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (" bug, billing ,", {"bug": "", "billing": ""}),
        (["bug,", "billing"], {"bug": "", "billing": ""}),
        ("bug=a crash,bill: an invoice", {"bug": "a crash", "bill": "an invoice"}),
        (["bug=a crash, or an error", "topic:other"], {"bug": "a crash, or an error", "topic:other": ""}),
        ({"a,b": "", "c": "x=y"}, {"a,b": "", "c": "x=y"}),
    ],
)
def test_labels_are_read_as_they_are_typed(given, expected):
    assert parse_labels(given) == expected


@pytest.mark.parametrize("given", ["bug", "", "bug,Bug", "=x,b=y", "bug=a crash, or an error,bill=money"])
def test_labels_that_are_unclear_are_refused(given):
    with pytest.raises(InputError, match="--labels"):
        parse_labels(given)


def test_an_embedder_compares_each_text_with_the_names_or_descriptions(
    embedder, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("bert_jax.inference.serving.load_model", lambda name: embedder)
    (tmp_path / "a.txt").write_text("\n".join([*TEXTS, "", TEXTS[0]]))
    assert (
        main(["predict", "model", "--data", str(tmp_path / "a.txt"), "--labels", "red_boat", "x=a kettle"])
        == 0
    )
    found = list(map(json.loads, capsys.readouterr().out.splitlines()))
    vectors = (bert_jax.embed(embedder, x, prompt="query") for x in (TEXTS, ["red boat", "a kettle"]))
    expected = softmax(20 * cosine_similarity(*vectors), axis=1)
    np.testing.assert_allclose(
        [[x["scores"]["red_boat"], x["scores"]["x"]] for x in found[:2]], expected, atol=1e-4
    )
    assert (found[2]["label"], found[2]["blank"]) == (None, True)


@pytest.mark.parametrize("task", [None, "classify"])
def test_a_model_that_could_only_guess_is_refused(story_corpus, task):
    with pytest.raises(InputError, match="is neither"):
        bert_jax.predict(untrained(story_corpus.tokenizer, task=task), TEXTS, labels="boat,cart")


@pytest.mark.slow
def test_an_nli_model_gives_the_probabilities_of_transformers_pipeline(story_corpus, tmp_path):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("torch")
    model = untrained(story_corpus.tokenizer, task="classify", liveliness=0.3)
    head = model.head.model_copy(update={"labels": ("contradiction", "ENTAILMENT", "neutral")})
    folder, labels = (
        bert_jax.export(dataclasses.replace(model, head=head), tmp_path),
        ["boat", "a red cart", "kettle"],
    )
    texts = [*TEXTS, TEXTS[1] * 30]
    theirs = transformers.pipeline("zero-shot-classification", str(folder))(texts, labels)
    ours = bert_jax.predict(folder, texts, labels=labels, overrides={"text.allow_unknown": True})
    for found, expected in zip(ours, theirs, strict=True):
        assert found["scores"] == pytest.approx(
            dict(zip(expected["labels"], expected["scores"], strict=True)), abs=1e-4
        )
