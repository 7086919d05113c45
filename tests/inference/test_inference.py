import itertools

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from tests.support import BERT_TINY, untrained

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The ferry leaves at dawn.", "", "Owls hunt. " * 30, "Tax law changed in 1998, twice."]


@pytest.fixture(scope="module")
def model(small_bert):
    return bert_jax.load_model(small_bert)


def sentences(count):
    words = ["The", "miller", "sold", "red", "boat", "cart", "old", "judge", "found", "kettle"]
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(words, rng.integers(2, 20))) for _ in range(count)]


def test_embeddings_are_those_of_transformers(torch):
    from transformers import AutoModel, AutoTokenizer

    inputs = AutoTokenizer.from_pretrained(MINI_LM)(TEXTS, padding=True, return_tensors="pt")
    with torch.no_grad():
        hidden = AutoModel.from_pretrained(MINI_LM)(**inputs).last_hidden_state.numpy()
    mask, model = inputs["attention_mask"].numpy()[..., None], bert_jax.load_model(MINI_LM)
    means = (hidden * mask).sum(1) / mask.sum(1)
    np.testing.assert_allclose(bert_jax.embed(model, TEXTS, pooling="mean"), means, atol=1e-5)
    np.testing.assert_allclose(bert_jax.embed(model, TEXTS[:1], pooling="cls"), hidden[:1, 0], atol=1e-5)


def test_hidden_states_and_attention_weights_are_those_of_transformers(torch):
    from transformers import AutoModel, AutoTokenizer

    pair = "The ferry [MASK] at dawn.", "Owls hunt."
    reference = AutoModel.from_pretrained(BERT_TINY, attn_implementation="eager")
    inputs = AutoTokenizer.from_pretrained(BERT_TINY)(*pair, return_tensors="pt")
    with torch.no_grad():
        expected = reference(**inputs, output_hidden_states=True, output_attentions=True)
    seen = bert_jax.activations(BERT_TINY, *pair)
    assert seen.tokens == inputs.tokens()
    np.testing.assert_allclose(seen.hidden_states, torch.cat(expected.hidden_states), atol=1e-4)
    np.testing.assert_allclose(seen.attentions, torch.cat(expected.attentions), atol=1e-5)


def test_a_vector_does_not_depend_on_what_it_is_batched_with(model, tmp_path, monkeypatch):
    monkeypatch.setattr("bert_jax.data.labelled.examples.INPUTS_AT_ONCE", 16)
    texts = sentences(50)
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    streamed = bert_jax.embed(model, tmp_path / "texts.txt", out=tmp_path / "vectors.npy")
    np.testing.assert_allclose(
        streamed, np.vstack([bert_jax.embed(model, [text]) for text in texts]), atol=1e-5
    )


def test_whitened_vectors_have_no_favoured_direction_and_separate_calls_can_agree(model):
    texts = sentences(300)
    vectors = bert_jax.embed(model, texts, whiten=True)
    assert abs(vectors.mean(0)).max() < 1e-3
    # A layer norm leaves one direction with no variance.
    np.testing.assert_allclose(np.linalg.eigvalsh(np.cov(vectors.T, ddof=0))[1:], 1, atol=1e-2)
    np.testing.assert_allclose(bert_jax.embed(model, texts[:3], whiten=texts), vectors[:3], atol=1e-2)
    with pytest.raises(InputError, match="more than 32 texts"):
        bert_jax.embed(model, texts[:3], whiten=True)


def test_long_text_is_truncated_with_a_count_and_masks_get_their_own_chunks(model, caplog):
    bert_jax.embed(model, ["boat", "red boat " * 100])
    assert "1 of the 2 inputs were truncated to fit 64 tokens" in caplog.text
    first, last = bert_jax.fill_mask(model, "[MASK] " + "red boat " * 100 + "[MASK]")
    assert last == [
        pytest.approx(g, abs=1e-6)
        for g in bert_jax.fill_mask(model, "boat " + "red boat " * 30 + "[MASK]")[0]
    ]
    assert first != last


def test_predictions_stream_from_endless_input(model):
    endless = itertools.cycle(["The [MASK] boat"])
    assert len(next(bert_jax.predict(model, endless))["masks"]) == 1


def test_every_word_gets_a_tag(story_corpus):
    tagger = untrained(story_corpus.tokenizer, task="tag")
    inputs = [["red", "\N{SOFT HYPHEN}", "boat"], ["boat"] * 40, []]
    predictions = bert_jax.predict(tagger, inputs, overrides={"data.seq_len": 16})
    assert [len(prediction["tags"]) for prediction in predictions] == [3, 40, 0]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_distilberts_sst2_fine_tune_gets_what_transformers_gets(real_data):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    assert bert_jax.evaluate(name, real_data / "glue/SST-2/dev.tsv")["accuracy"] == 794 / 872


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_published_tagger_finds_the_pipelines_entities_in_raw_text(torch):
    from transformers import pipeline

    texts = [
        'They asked "Ida Brun" (of Equinor) about Bergen, Norway.',
        "Zoë's U.S. office moved to  São Paulo; 東京 is next!",
    ]
    tagger = pipeline("token-classification", "dslim/bert-base-NER", aggregation_strategy="first")
    for ours, theirs in zip(bert_jax.predict("dslim/bert-base-NER", texts), tagger(texts), strict=True):
        assert len(theirs) > 2
        assert [(e["type"], e["char_start"], e["char_end"], e["score"]) for e in ours["entities"]] == [
            (e["entity_group"], e["start"], e["end"], pytest.approx(e["score"], abs=1e-4)) for e in theirs
        ]
