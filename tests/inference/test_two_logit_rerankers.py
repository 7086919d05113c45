"""A cross-encoder with a logit for irrelevant and one for relevant scores by the softmax of the second."""

import dataclasses

import pytest

from bert_jax import InputError, export, search
from bert_jax.inference.models import load_model
from tests.support import exhaustive, untrained

QUERY = "Who sold the boat?"
PASSAGES = ["The miller sold the red boat.", "A sailor mended the kettle.", "Her cousin found a cart."]


@pytest.fixture(scope="module")
def classifier(story_corpus):
    model = untrained(story_corpus.tokenizer, task="classify", liveliness=0.3)
    params = {name: x[..., :2] if "head.output" in name else x for name, x in model.params.items()}

    def labelled(*labels, **fields):
        head = model.head.model_copy(update={"labels": labels} | fields)
        return dataclasses.replace(model, params=params, head=head)

    return labelled


@pytest.mark.slow
@pytest.mark.parametrize("format", ["hf", *exhaustive("onnx", "sentence-transformers")])
@pytest.mark.parametrize(("labels", "relevant"), [(("LABEL_0", "LABEL_1"), 1), (("match", "no match"), 0)])
def test_scores_are_the_probabilities_of_sentence_transformers(
    torch, classifier, tmp_path, format, labels, relevant
):
    import sentence_transformers

    model, pairs = classifier(*labels), [(QUERY, passage) for passage in PASSAGES]
    theirs = sentence_transformers.CrossEncoder(str(export(model, tmp_path / "theirs")))
    expected = theirs.predict(pairs, apply_softmax=True)[:, relevant]
    ours = load_model(export(model, tmp_path / "ours", format=format)).as_reranker({})(pairs)
    assert [score for score, _ in ours] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("labels", "fields", "advice"),
    [
        (("sad", "glad"), {}, "call them irrelevant and relevant"),
        (("0", "1"), {"columns": ("text",)}, "v2.$"),
    ],
)
def test_a_classifier_of_something_else_is_refused(classifier, small_bert, labels, fields, advice):
    with pytest.raises(InputError, match=advice):
        list(search(small_bert, PASSAGES, [QUERY], rerank=classifier(*labels, **fields)))
