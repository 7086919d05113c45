"""A loaded model keeps what it has compiled, for as long as it lives and no longer."""

import copy
import gc
import weakref

import pytest

import bert_jax
from bert_jax.engines.encoding import EncodingEngine
from tests.support import numbered_tokenizer, untrained

TEXTS = ["w5 w6", "w7"]


def classifier():
    return untrained(numbered_tokenizer(20), settings={"model.num_layers": 1}, task="classify")


def test_a_model_keeps_its_programs_and_is_freed_without_the_garbage_collector(monkeypatch):
    built, build = [], EncodingEngine.__init__
    monkeypatch.setattr(EncodingEngine, "__init__", lambda *x, **named: built.append(1) or build(*x, **named))
    model = classifier()
    first = list(bert_jax.predict(model, TEXTS))
    assert list(bert_jax.predict(bert_jax.load_model(model), TEXTS)) == first
    assert bert_jax.evaluate(model, {"text": TEXTS, "label": ["boat", "cart"]})["examples"] == 2
    assert len(built) == 1
    assert "backend" not in vars(copy.copy(model))

    held = [weakref.ref(x) for x in (model, model.backend)]
    gc.disable()
    try:
        del model
        assert [reference() for reference in held] == [None, None]
    finally:
        gc.enable()


def test_an_onnx_export_keeps_its_sessions_for_all_its_uses(tmp_path, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    encoder = untrained(numbered_tokenizer(20), settings={"model.num_layers": 1})
    model = bert_jax.load_model(bert_jax.export(encoder, tmp_path, format="onnx"))
    opened, session = [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *x, **y: opened.append(1) or session(*x, **y))
    for pooling in ("mean", "cls", "mean"):
        assert bert_jax.embed(model, TEXTS, pooling=pooling).shape == (2, 32)
    assert len(opened) == 2  # The second has one thread, for short texts.
