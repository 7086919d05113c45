"""DeBERTa's parts, grouped heads and a window for each layer, however they are computed."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_jax import InputError, load_config
from bert_jax.model.attention.disentangled import OffsetVectors
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.dropout import DropoutKeys
from tests.model.test_encoder import loss_and_gradients
from tests.support import (
    SMALL_MODEL,
    assert_close,
    batch_of,
    exhaustive,
    lively,
    make_train_step,
    random_examples,
    take_steps,
)

DEBERTA = {"positions": "disentangled", "position_buckets": 8, "max_distance": 40, "convolution_size": 3}
WINDOWS = {"global_tokens": True, "local_window": 16, "layer_windows": [4, 16, 8]}
VARIANTS = {
    "deberta": DEBERTA,
    "grouped": {"key_value_heads": 2, "feed_forward": "swiglu", "lm_head": "untied", "positions": "rope"},
    "windows": WINDOWS,
}


def train_step_of(variant, changes=(), devices=1):
    model = {f"model.{key}": x for key, x in (VARIANTS[variant] | {"num_heads": 4, "num_layers": 3}).items()}
    return make_train_step(
        "bert-tiny", SMALL_MODEL | model | {"train.batch_size": 4} | dict(changes), devices
    )


@settings(max_examples=4)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 8))
def test_the_disentangled_terms_of_any_block_of_queries_are_those_of_each_pair(length, queries, first):
    first, rng = first % length, np.random.default_rng(0)
    queries = min(queries, length - first)
    query, key = rng.normal(size=(2, 1, length, 2, 3)).astype(np.float32)
    vectors = OffsetVectors(*rng.normal(size=(2, 2 * length - 1, 2, 3)).astype(np.float32))
    at = np.arange(length) - np.arange(length)[:, None] + length - 1
    expected = np.einsum("bqhd,qkhd->bhqk", query, vectors.key[at])
    expected += np.einsum("bkhd,qkhd->bhqk", key, vectors.query[at])
    block = slice(first, first + queries)
    actual = jax.jit(lambda v: v.scores(query[:, block], key, first, ComputeConfig()))(vectors)
    np.testing.assert_allclose(actual, expected[:, :, block], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["deberta", *exhaustive("grouped", "windows")])
def test_blocks_remat_and_scan_change_nothing_even_with_dropout(variant):
    saving = {"speed.remat": True, "speed.scan_layers": True, "speed.attention": "blockwise"}
    long_rows = {"data.seq_len": 131, "model.max_positions": 131, "speed.attention_block": 128}
    plain, other = (train_step_of(variant, long_rows | x) for x in ({}, saving))
    params = lively(plain.loss_def.model_def.initialize(0))
    batch = batch_of([random_examples([30, 101]), random_examples([90])], plain.loss_def, 131)
    rng = DropoutKeys(np.array([1, 2], np.uint32))
    assert_close(*(loss_and_gradients(x, params, batch, rng) for x in (other, plain)), 1e-5)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("variant", ["deberta", "grouped"])
def test_a_step_is_the_same_on_a_mesh_and_close_in_bfloat16(variant):
    def metrics(changes, devices):
        step = train_step_of(variant, changes, devices)
        batch = batch_of([random_examples([30, 20], seed=n) for n in range(4)], step.loss_def, 64)
        _, (found,) = take_steps(step, lively(step.loss_def.model_def.initialize(0)), [batch])
        return float(found["loss"]), float(found["gradient_norm"])

    expected = metrics({}, 1)
    assert metrics({"mesh.fsdp": 2, "mesh.tensor": 2}, 4) == pytest.approx(expected, rel=1e-5)
    half = {"speed.precision": "bfloat16", "speed.scan_layers": True}
    assert metrics(half, 2) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"num_heads": 4, "key_value_heads": 3}, "must divide model.num_heads"),
        (DEBERTA | {"convolution_size": 4}, "must be odd"),
        (DEBERTA | {"max_distance": 5}, "max_distance must be at least 6"),
        (DEBERTA | {"local_window": 8}, "no model.local_window"),
        ({"convolution_size": 3, "causal": True}, "exclude each other"),
        (WINDOWS, "3 windows for 2 layers"),
        (WINDOWS | {"layer_windows": [4, 32]}, "model.local_window=32"),
    ],
)
def test_fields_that_do_not_fit_are_refused(model, message):
    with pytest.raises(InputError, match=message):
        load_config("bert-tiny", {"model": model})


def test_a_backend_or_a_mesh_that_does_not_suit_is_refused():
    with pytest.raises(InputError, match="fused does not support a bias"):
        train_step_of("deberta", {"speed.attention": "fused"})
    with pytest.raises(InputError, match=r"must divide model\.key_value_heads"):
        train_step_of("grouped", {"mesh.tensor": 4}, 4)
