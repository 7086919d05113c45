import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import bert_jax
from bert_jax import InputError
from bert_jax.interop.formats.onnx.drift import MOST_DRIFT, drift
from bert_jax.interop.formats.onnx.graph import onnx_model
from bert_jax.interop.formats.onnx.int8 import quantized, round_columns
from bert_jax.interop.formats.onnx.nodes import Nodes
from bert_jax.interop.formats.onnx.trial_inputs import random_sentences
from tests.support import untrained

onnxruntime = pytest.importorskip("onnxruntime")

DISENTANGLED = {"model.positions": "disentangled", "model.family": "deberta-v2"}
GROUPED = {"model.key_value_heads": 1, "model.feed_forward": "swiglu", "model.local_window": 8}
MODELS = {
    "classifier": ("bert-tiny", {}, "classify"),
    "tagger": ("bert-tiny", {}, "tag"),
    "masked": ("bert-tiny", {}, None),
    "modern": ("modern-tiny", {}, None),
    "modern classifier": ("modern-tiny", {}, "classify"),
    "shared layers": ("bert-tiny", {"model.shared_layers": True}, "regress"),
    "disentangled": ("bert-tiny", DISENTANGLED | {"model.convolution_size": 3}, "qa"),
    "grouped heads": ("modern-tiny", GROUPED, "classify"),
}


def run(session, rows, length):
    ids, mask = np.zeros((2, len(rows), length), np.int64)
    for n, row in enumerate(rows):
        ids[n, : len(row)], mask[n, : len(row)] = row, 1
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    return session.run(None, {x.name: feed[x.name] for x in session.get_inputs()})


def rows_of(model, lengths):
    rng = np.random.default_rng(0)
    return [rng.integers(5, model.tokenizer.vocab_size, length) for length in lengths]


def changed(model, change):
    params = {name: x.copy() for name, x in model.params.items()}
    change(params)
    return dataclasses.replace(model, params=params)


def with_huge_dead_units(params):
    """The float32 model hardly changes, but each column's scale is set by a weight that is never used."""
    for at in (name.removesuffix("input.bias") for name in params if name.endswith("forward.input.bias")):
        params[f"{at}input.bias"][0], params[f"{at}output.kernel"][0] = -100, 1e7


@pytest.fixture(scope="module")
def classifier(story_corpus):
    return untrained(story_corpus.tokenizer, task="classify")


@pytest.mark.parametrize("kind", MODELS)
def test_int8_is_near_float32_and_ignores_the_batch_and_the_padding(story_corpus, kind):
    model = untrained(story_corpus.tokenizer, *MODELS[kind])
    int8 = onnxruntime.InferenceSession(quantized(model, [])[0])
    exact = onnxruntime.InferenceSession(onnx_model(model, Nodes()).SerializeToString())
    rows = rows_of(model, [2, 3, 7, 8, 9, 16, 17, 31, 33, 50])
    together = run(int8, rows, 64)
    for ours, theirs in zip(together, run(exact, rows, 64), strict=True):
        assert 0 < np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs - theirs.mean())
    for n, row in enumerate(rows):
        for output, alone, batched in zip(
            int8.get_outputs(), run(int8, [row], len(row)), together, strict=True
        ):
            expected = batched[n, : len(row)] if "length" in output.shape else batched[n]
            np.testing.assert_allclose(alone[0], expected, atol=1e-5)


def test_the_file_is_a_quarter_even_where_a_tied_table_is_most_of_it(story_corpus):
    model = untrained(story_corpus.tokenizer, settings={"model.vocab_size": 8000, "model.hidden_size": 128})
    assert len(quantized(model, [])[0]) < 0.3 * len(onnx_model(model, Nodes()).SerializeToString())


def test_channels_with_huge_activations_cost_nothing(classifier):
    def rescale(params):  # It is the same function.
        for at in (name.removesuffix("qkv.bias") for name in params if name.endswith("qkv.bias")):
            params[f"{at}qkv.kernel"][:, 2, :3] *= 300
            params[f"{at}qkv.bias"][2, :3] *= 300
            params[f"{at}output.kernel"][:3] /= 300

    assert quantized(changed(classifier, rescale), [])[1] < 1.5 * quantized(classifier, [])[1]


def test_a_model_that_drifts_is_refused_and_the_earlier_export_stays(classifier, tmp_path):
    out = bert_jax.export(classifier, tmp_path / "out", format="onnx", quantize="int8")
    files = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    assert 0 < json.loads((out / "bert_jax.json").read_text())["drift"] < MOST_DRIFT
    with pytest.raises(InputError, match=r"`logits` moves by \d+% .* limit is 20%. Leave --quantize out"):
        bert_jax.export(changed(classifier, with_huge_dead_units), out, format="onnx", quantize="int8")
    assert files == {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}


def test_the_mean_of_a_regression_hides_no_drift(story_corpus):
    model = changed(untrained(story_corpus.tokenizer, task="regress"), with_huge_dead_units)
    with pytest.raises(InputError, match="drift too far"):
        quantized(changed(model, lambda params: params["head.output.bias"].fill(2000)), [])


@pytest.mark.exhaustive
def test_a_real_embedder_keeps_its_vectors_alone_and_in_a_batch(real_data, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = (real_data / "multi30k/val.en").read_text().splitlines()[:100]
    int8 = bert_jax.load_model(bert_jax.export(name, tmp_path, format="onnx", quantize="int8"))
    vectors = bert_jax.embed(int8, texts)
    assert (vectors * bert_jax.embed(name, texts)).sum(1).min() > 0.997
    np.testing.assert_allclose([bert_jax.embed(int8, [text])[0] for text in texts], vectors, atol=1e-6)
    assert len(int8.onnx) < 24e6


def test_drift_is_a_share_of_the_spread():
    before = np.array([[1.0, -1], [-1, 1]])
    assert drift(before, before + 0.1) == pytest.approx(0.1)
    assert drift(before + 2, before + 2.1) == pytest.approx(0.1)
    assert drift(np.full((3, 2), 4.0), np.full((3, 2), 4.06)) == pytest.approx(0.1)
    assert drift(before, before * np.nan) > MOST_DRIFT


@settings(max_examples=50, derandomize=True, deadline=None)
@given(arrays(np.float32, st.tuples(st.integers(1, 9), st.just(3)), elements=st.floats(-64, 64, width=32)))
def test_no_two_neighbouring_products_overflow_16_bits(kernel):
    values, scales = round_columns(kernel)
    assert (255 * abs(values[1:].astype(int) + values[:-1]) < 2**15).all()
    assert (abs(values * scales - kernel) <= 0.501 * scales).all()


def test_random_sentences_are_words_and_fit_a_short_model(story_corpus):
    model = untrained(
        story_corpus.tokenizer, settings={"model.max_positions": 12, "data.seq_len": 12}, task="qa"
    )
    chunks, tokenizer = random_sentences(model, 40, seed=0), model.tokenizer
    assert max(len(chunk.ids) for chunk in chunks) <= 12
    assert {chunk.second < len(chunk.ids) for chunk in chunks} == {False, True}
    ids = np.concatenate([chunk.ids for chunk in chunks])
    assert not tokenizer.continues_word[ids].any()
    assert len({*ids}) > 20
