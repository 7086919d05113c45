import jax
import numpy as np
import pytest

from bert_jax.config import load_config
from bert_jax.model.blueprint import Blueprint
from bert_jax.model.dropout import NO_NOISE, Noise, dropout
from bert_jax.model.execution import Execution
from bert_jax.model.heads import PretrainingModel
from tests.support import SMALL_MODEL, assert_close, batch_of, lively, make_stepper, random_examples

NO_DROPOUT = {"model.dropout": 0, "model.attention_dropout": 0}
LOCAL = {"model.num_layers": 5, "model.local_window": 8, "model.global_every": 2}


def loss_and_gradients(stepper, params, batch, noise=NO_NOISE):
    gradients, terms = jax.jit(lambda p, b: stepper.gradients(p, b, noise, 1))(params, batch)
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
    blueprint = Blueprint(PretrainingModel(config.model, Execution(), pairs=True))
    body = [w.shape for name, w in blueprint.weights.items() if name.startswith(("encoder.", "pooler."))]
    assert sum(map(np.prod, body)) == with_pooler
    assert blueprint.size == with_heads


def test_new_weights_are_a_normal_cut_at_two_deviations():
    params = make_stepper("bert-tiny", {}).task.blueprint.initialize(seed=0)
    kernel = params["encoder.layers.0.feed_forward.input.kernel"]
    assert abs(kernel).max() <= 0.04
    assert kernel.std() == pytest.approx(0.02 * 0.8796, rel=0.02)
    assert not np.array_equal(kernel, params["encoder.layers.1.feed_forward.input.kernel"])
    assert (params["mlm.norm.scale"] == 1).all()
    assert not params["mlm.bias"].any()


@pytest.mark.parametrize(("preset", "settings"), [("bert-tiny", {}), ("modern-tiny", LOCAL)])
def test_packed_rows_give_the_loss_and_gradients_of_unpacked_ones(preset, settings):
    stepper = make_stepper(preset, SMALL_MODEL | NO_DROPOUT | settings)
    params = lively(stepper.task.blueprint.initialize(0))
    examples = random_examples([20, 31, 9, 40, 17])
    packed = batch_of([examples[:3], examples[3:]], stepper.task, 64)
    unpacked = batch_of([[example] for example in examples], stepper.task, 64)
    assert_close(
        loss_and_gradients(stepper, params, packed), loss_and_gradients(stepper, params, unpacked), 1e-5
    )


@pytest.mark.parametrize("rows", [[[], []], [random_examples([3]), []]], ids=["all padding", "one word"])
def test_nearly_empty_batches_are_finite(rows):
    stepper = make_stepper("bert-tiny", SMALL_MODEL)
    results = loss_and_gradients(
        stepper, stepper.task.blueprint.initialize(0), batch_of(rows, stepper.task, 64)
    )
    assert all(np.isfinite(x).all() for x in results.values())


@pytest.mark.parametrize(
    ("preset", "settings"), [("bert-tiny", {}), ("modern-tiny", LOCAL | {"model.dropout": 0.1})]
)
def test_remat_and_scan_change_nothing_even_with_dropout(preset, settings):
    plain = make_stepper(preset, SMALL_MODEL | settings)
    saving = make_stepper(preset, SMALL_MODEL | settings | {"speed.remat": True, "speed.scan_layers": True})
    params = lively(plain.task.blueprint.initialize(0))
    batch = batch_of([random_examples([30, 30]), random_examples([50])], plain.task, 64)
    noise = Noise(np.array([1, 2], np.uint32))
    expected = loss_and_gradients(plain, params, batch, noise)
    assert_close(loss_and_gradients(saving, params, batch, noise), expected, 1e-5)


def test_bfloat16_stays_close_to_float32_and_keeps_float32_gradients():
    exact, half = (
        make_stepper("bert-tiny", SMALL_MODEL | {"speed.precision": p}) for p in ("float32", "bfloat16")
    )
    params = lively(exact.task.blueprint.initialize(0))
    batch = batch_of([random_examples([30, 30])], exact.task, 64)
    expected, actual = (loss_and_gradients(stepper, params, batch) for stepper in (exact, half))
    assert {x.dtype for x in actual.values()} == {np.dtype("float32")}
    assert actual["mlm"] != expected["mlm"]
    assert_close(actual, expected, 0.05)


def test_dropout_has_the_right_rate_and_is_independent_between_rows_steps_and_sites():
    ones = np.ones((4, 100, 200), np.float32)

    def dropped(step, site):
        kept = np.asarray(
            dropout(ones, 0.1, Noise.for_step(jax.numpy.uint32(0), jax.numpy.int32(step), 4).at(site))
        )
        assert kept.mean() == pytest.approx(1, abs=0.005)
        return (kept == 0).reshape(4, -1)

    masks = np.concatenate([dropped(0, 0), dropped(1, 0), dropped(0, 1)])
    assert masks.mean() == pytest.approx(0.1, abs=0.003)
    shifted = np.concatenate([masks, np.roll(masks[:1], 1), np.roll(masks[:1], 200)])
    assert abs(np.corrcoef(shifted) - np.eye(len(shifted))).max() < 0.03
