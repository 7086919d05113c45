import jax
import numpy as np
import pytest

from bert_jax.config import ModelConfig, load_config
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.dropout import NO_DROPOUT, DropoutKeys, dropout
from bert_jax.model.heads import PretrainingModel
from bert_jax.model.layers import LayerNorm, lean_gelu
from tests.support import SMALL_MODEL, assert_close, batch_of, lively, make_train_step, random_examples

ZERO_DROPOUT = {"model.dropout": 0, "model.attention_dropout": 0}
LOCAL = {"model.num_layers": 5, "model.local_window": 8, "model.global_every": 2}


def loss_and_gradients(train_step, params, batch, rng=NO_DROPOUT):
    gradients, terms = jax.jit(lambda p, b: train_step.gradients(p, b, rng, 1))(params, batch)
    return jax.device_get(gradients | terms)


@pytest.mark.parametrize(
    ("preset", "with_pooler", "with_heads"),
    [
        ("bert-tiny", 4_385_920, 4_433_468),
        ("bert-base", 109_482_240, 110_106_428),
        ("bert-large", 335_141_888, 336_226_108),
    ],
)
def test_presets_have_the_published_parameter_counts(preset, with_pooler, with_heads):
    config = load_config(preset, ["model.vocab_size=30522"])
    model_def = ModelDef(PretrainingModel(config.model, ComputeConfig(), pairs=True))
    body = [w.shape for name, w in model_def.weights.items() if name.startswith(("encoder.", "pooler."))]
    assert sum(map(np.prod, body)) == with_pooler
    assert model_def.size == with_heads


def test_new_weights_are_a_normal_cut_at_two_deviations():
    params = make_train_step("bert-tiny", {}).loss_def.model_def.initialize(seed=0)
    kernel = params["encoder.layers.0.feed_forward.input.kernel"]
    assert abs(kernel).max() <= 0.04
    assert kernel.std() == pytest.approx(0.02 * 0.8796, rel=0.02)
    assert not np.array_equal(kernel, params["encoder.layers.1.feed_forward.input.kernel"])
    assert (params["mlm.norm.scale"] == 1).all()
    assert not params["mlm.bias"].any()


@pytest.mark.parametrize(("preset", "settings"), [("bert-tiny", {}), ("modern-tiny", LOCAL)])
@pytest.mark.slow
def test_packed_rows_give_the_loss_and_gradients_of_unpacked_ones(preset, settings):
    train_step = make_train_step(preset, SMALL_MODEL | ZERO_DROPOUT | settings)
    params = lively(train_step.loss_def.model_def.initialize(0))
    examples = random_examples([20, 31, 9, 40, 17])
    packed = batch_of([examples[:3], examples[3:]], train_step.loss_def, 64)
    unpacked = batch_of([[example] for example in examples], train_step.loss_def, 64)
    assert_close(
        loss_and_gradients(train_step, params, packed), loss_and_gradients(train_step, params, unpacked), 1e-5
    )


@pytest.mark.parametrize("rows", [[[], []], [random_examples([3]), []]], ids=["all padding", "one word"])
def test_nearly_empty_batches_are_finite(rows):
    train_step = make_train_step("bert-tiny", SMALL_MODEL)
    results = loss_and_gradients(
        train_step, train_step.loss_def.model_def.initialize(0), batch_of(rows, train_step.loss_def, 64)
    )
    assert all(np.isfinite(x).all() for x in results.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "settings"), [("bert-tiny", {}), ("modern-tiny", LOCAL | {"model.dropout": 0.1})]
)
def test_remat_and_scan_change_nothing_even_with_dropout(preset, settings):
    plain = make_train_step(preset, SMALL_MODEL | settings)
    saving = make_train_step(
        preset, SMALL_MODEL | settings | {"speed.remat": True, "speed.scan_layers": True}
    )
    params = lively(plain.loss_def.model_def.initialize(0))
    batch = batch_of([random_examples([30, 30]), random_examples([50])], plain.loss_def, 64)
    rng = DropoutKeys(np.array([1, 2], np.uint32))
    expected = loss_and_gradients(plain, params, batch, rng)
    assert_close(loss_and_gradients(saving, params, batch, rng), expected, 1e-5)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("bert-tiny", {}),
        pytest.param("bert-tiny", {"model.positions": "alibi"}, marks=pytest.mark.slow),
        pytest.param("bert-tiny", {"speed.attention": "blockwise"}, marks=pytest.mark.slow),
        pytest.param("modern-tiny", LOCAL | {"model.num_layers": 2}, marks=pytest.mark.slow),
        pytest.param("modern-tiny", LOCAL | {"speed.scan_layers": True}, marks=pytest.mark.slow),
    ],
)
def test_states_at_some_tokens_are_those_of_whole_rows_even_with_dropout(preset, settings):
    dropped = {"model.dropout": 0.1, "model.attention_dropout": 0.1}
    task = make_train_step(preset, SMALL_MODEL | dropped | settings).loss_def
    tokens = batch_of([random_examples([30, 30]), random_examples([50])], task, 64).tokens
    at, rng = np.array([[33, 0, 7, 0], [63, 49, 2, 20]]), DropoutKeys(np.array([1, 2], np.uint32))

    def states_and_gradients(states_of):
        states, pull_back = jax.vjp(lambda p: states_of(task.model_def.bind(p).encoder), params)
        (gradients,) = pull_back(np.cos(np.arange(states.size, dtype="float32")).reshape(states.shape))
        return gradients | {"states": states}

    params = lively(task.model_def.initialize(0))
    some = jax.jit(lambda: states_and_gradients(lambda encoder: encoder(tokens, rng, at=at)))()
    whole = jax.jit(lambda: states_and_gradients(lambda encoder: encoder(tokens, rng)[np.c_[:2], at]))()
    assert_close(jax.device_get(some), jax.device_get(whole), 1e-4)  # The gradients reach 20.


def test_the_lean_gelu_has_the_derivative_of_jaxs_own():
    x = np.linspace(-8, 8, 1001, dtype=np.float32)
    expected = jax.vmap(jax.grad(lambda x: jax.nn.gelu(x, approximate=False)))(x)
    np.testing.assert_allclose(jax.vmap(jax.grad(lean_gelu))(x), expected, atol=1e-6)


@pytest.mark.parametrize("is_lean", [True, False])
def test_layer_norm_has_the_values_and_derivative_of_jaxs_own(is_lean):
    x, cotangent = np.random.default_rng(0).normal(1, 3, (2, 5, 16)).astype(np.float32)
    norm = LayerNorm(ModelConfig(bias=False, norm_eps=0.1), ComputeConfig(), 16)
    norm.is_lean = is_lean
    norm.scale.set_value(np.ones(16, np.float32))
    y, backward = jax.vjp(norm, x)
    expected, expected_backward = jax.vjp(lambda x: jax.nn.standardize(x, epsilon=0.1), x)
    np.testing.assert_allclose(y, expected, atol=1e-5)
    np.testing.assert_allclose(backward(cotangent), expected_backward(cotangent), atol=1e-5)


@pytest.mark.slow
def test_bfloat16_stays_close_to_float32_and_keeps_float32_gradients():
    exact, half = (
        make_train_step("bert-tiny", SMALL_MODEL | {"speed.precision": p}) for p in ("float32", "bfloat16")
    )
    params = lively(exact.loss_def.model_def.initialize(0))
    batch = batch_of([random_examples([30, 30])], exact.loss_def, 64)
    expected, actual = (loss_and_gradients(train_step, params, batch) for train_step in (exact, half))
    assert {x.dtype for x in actual.values()} == {np.dtype("float32")}
    assert actual["mlm"] != expected["mlm"]
    assert_close(actual, expected, 0.05)


def test_dropout_has_the_right_rate_and_is_independent_between_rows_steps_and_sites():
    ones = np.ones((4, 100, 200), np.float32)

    def dropped(step, site):
        kept = np.asarray(
            dropout(ones, 0.1, DropoutKeys.for_step(jax.numpy.uint32(0), jax.numpy.int32(step), 4).at(site))
        )
        assert kept.mean() == pytest.approx(1, abs=0.005)
        return (kept == 0).reshape(4, -1)

    masks = np.concatenate([dropped(0, 0), dropped(1, 0), dropped(0, 1)])
    assert masks.mean() == pytest.approx(0.1, abs=0.003)
    shifted = np.concatenate([masks, np.roll(masks[:1], 1), np.roll(masks[:1], 200)])
    assert abs(np.corrcoef(shifted) - np.eye(len(shifted))).max() < 0.03
