import dataclasses
import json
import shutil

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.config.embedder import EmbedderConfig
from tests.support import untrained

pytest.importorskip("onnxruntime")

TEXTS = ["The miller sold the red boat.", "A sailor", "Her cousin found the small cart. " * 5, ""]
INPUTS = {
    "regress": list(zip(TEXTS, TEXTS[::-1], strict=True)),
    "tag": TEXTS[:3],
    "qa": [{"question": "Which one", "context": text * 3} for text in TEXTS[:3]],
}


def rounded(value):
    return json.loads(json.dumps(value), parse_float=lambda x: pytest.approx(float(x), abs=1e-4))


@pytest.mark.parametrize(
    "task", ["regress", *(pytest.param(x, marks=pytest.mark.slow) for x in ("tag", "qa"))]
)
def test_an_export_predicts_as_its_model_does(story_corpus, tmp_path, task):
    model = untrained(story_corpus.tokenizer, task=task)
    folder = bert_jax.export(model, tmp_path, format="onnx")
    found = json.loads(json.dumps(list(bert_jax.predict(folder, INPUTS[task]))))
    assert found == rounded(list(bert_jax.predict(model, INPUTS[task])))


@pytest.fixture(scope="module")
def embedder(story_corpus):
    declared = EmbedderConfig(
        pooling=("max", "mean"), prompts={"query": "old judge "}, pool_prompt=False, seq_len=16
    )
    return dataclasses.replace(untrained(story_corpus.tokenizer, "modern-tiny"), embedder=declared)


@pytest.fixture(scope="module")
def int8(embedder, tmp_path_factory):
    return bert_jax.export(embedder, tmp_path_factory.mktemp("int8"), format="onnx", quantize="int8")


@pytest.mark.slow
def test_an_export_embeds_as_its_model_does(embedder, tmp_path):
    folder = bert_jax.export(embedder, tmp_path, format="onnx")
    for options in ({}, {"prompt": "query", "dimensions": 40}, {"pooling": "mean"}, {"pooling": "cls"}):
        ours, theirs = (bert_jax.embed(model, TEXTS[:3], **options) for model in (embedder, folder))
        np.testing.assert_allclose(theirs, ours, atol=1e-4)


def test_int8_is_near_float32_and_its_layers_are_bytes(embedder, int8):
    onnx = pytest.importorskip("onnx")
    exact, rough = (bert_jax.embed(model, TEXTS) for model in (embedder, int8))
    assert 1e-4 < np.linalg.norm(rough - exact) / np.linalg.norm(exact) < 0.05
    stored = onnx.load(int8 / "model.onnx").graph.initializer
    kernels = {x.data_type for x in stored if x.name.startswith("encoder.layers.") and "kernel" in x.name}
    assert kernels == {onnx.TensorProto.INT8}


def test_what_needs_weights_refuses_an_export(embedder, int8, tmp_path):
    for call in (
        lambda x: bert_jax.activations(x, "A boat"),
        lambda x: bert_jax.export(x, tmp_path),
        lambda x: bert_jax.fill_mask(x, ""),
    ):
        with pytest.raises(InputError, match="is an ONNX export"):
            call(int8)
    with pytest.raises(InputError, match="Use --format onnx --quantize int8"):
        bert_jax.export(embedder, tmp_path, quantize="int8")


def test_a_file_that_has_changed_is_refused(int8, tmp_path):
    shutil.copytree(int8, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.onnx").write_bytes((int8 / "model.onnx").read_bytes() + b"\0")
    with pytest.raises(InputError, match="has changed since it was exported"):
        bert_jax.embed(tmp_path, TEXTS)
