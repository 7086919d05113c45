import jax
import numpy as np
import optax
import pytest

from bert_jax.config import load_config
from bert_jax.model.dropout import NO_DROPOUT
from bert_jax.model.weights import TOKENS
from bert_jax.training.schedule import learning_rate_schedule
from tests.support import (
    SMALL_MODEL,
    assert_close,
    batch_of,
    lively,
    make_train_step,
    random_examples,
    take_steps,
)

# A large epsilon keeps Adam from blowing up the rounding error of gradients that are really zero.
SETTINGS = SMALL_MODEL | {
    "train.batch_size": 8,
    "train.learning_rate": 1e-2,
    "train.warmup": 0,
    "train.eps": 1e-3,
}


def uneven_batch(task, seed=0):
    """Rows with very different counts, on which a mean of means would be far off."""
    lengths = [[60], [9], [20, 20, 20], [], [8, 8], [50], [10], [30, 30]]
    return batch_of([random_examples(row, seed=seed + n) for n, row in enumerate(lengths)], task, 64)


def two_steps(settings, devices=1, microbatches=1, preset="bert-tiny"):
    train_step = make_train_step(preset, SETTINGS | settings, devices)
    batches = [uneven_batch(train_step.loss_def, seed) for seed in (0, 100)]
    state, history = take_steps(
        train_step, lively(train_step.loss_def.model_def.initialize(0)), batches, microbatches
    )
    return state["params"] | {f"loss {n}": metrics["loss"] for n, metrics in enumerate(history)}


@pytest.fixture(scope="module")
def on_one_device():
    return two_steps({})


@pytest.mark.parametrize(
    ("devices", "microbatches", "mesh"),
    [
        (1, 2, {}),
        pytest.param(1, 8, {}, marks=pytest.mark.slow),
        pytest.param(4, 1, {}, marks=pytest.mark.slow),
        pytest.param(4, 2, {}, marks=pytest.mark.slow),
        pytest.param(4, 1, {"mesh.fsdp": 4}, marks=pytest.mark.slow),
        pytest.param(4, 2, {"mesh.tensor": 2, "speed.attention": "fused"}, marks=pytest.mark.slow),
        pytest.param(4, 2, {"mesh.tensor": 2, "speed.attention": "triton"}, marks=pytest.mark.slow),
        (4, 1, {"mesh.fsdp": 2, "mesh.tensor": 2, "speed.scan_layers": True}),
        pytest.param(4, 2, {"mesh.fsdp": 2}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_an_update_is_the_same_for_any_microbatches_and_mesh(on_one_device, devices, microbatches, mesh):
    assert_close(two_steps(mesh, devices, microbatches), on_one_device, 1e-5)


@pytest.mark.slow
def test_muon_is_the_same_when_sharded():
    sharded = two_steps({"mesh.fsdp": 2, "mesh.tensor": 2}, 4, preset="modern-tiny")
    assert_close(sharded, two_steps({}, preset="modern-tiny"), 2e-5)


@pytest.mark.slow
def test_a_sampled_softmax_draws_the_same_entries_for_any_microbatches_and_mesh():
    sampled = {"objective.softmax_samples": 16, "train.unigram_bias": True}
    whole = two_steps(sampled)
    assert_close(two_steps(sampled | {"mesh.fsdp": 2}, 4, 2), whole, 1e-5)


def test_fsdp_shards_the_optimizer_state_with_the_weights():
    train_step = make_train_step("bert-tiny", SETTINGS | {"mesh.fsdp": 4}, 4)
    state = train_step.initial_state(train_step.loss_def.model_def.initialize(0))
    name = "encoder.layers.0.feed_forward.input.kernel"
    for array in (
        state["params"][name],
        state["optimizer"][f"adam.mu.{name}"],
        state["optimizer"][f"adam.nu.{name}"],
    ):
        assert array.addressable_shards[0].data.shape == (8, 64)


@pytest.mark.slow
def test_lamb_matches_optax_on_the_matrices():
    settings = SETTINGS | {
        "train.optimizer": "lamb",
        "train.clip_norm": None,
        "model.dropout": 0,
        "model.attention_dropout": 0,
    }
    train_step = make_train_step("bert-tiny", settings)
    params, batch = lively(train_step.loss_def.model_def.initialize(0)), uneven_batch(train_step.loss_def)
    state, _ = take_steps(train_step, params, [batch])
    lamb = optax.lamb(1e-2, eps=1e-3, weight_decay=0.01)
    updates, _ = jax.jit(
        lambda p: lamb.update(train_step.gradients(p, batch, NO_DROPOUT, 1)[0], lamb.init(p), p)
    )(params)
    matrices = [name for name, weight in train_step.loss_def.model_def.weights.items() if weight.is_matrix]
    assert_close(
        {n: state["params"][n] for n in matrices}, {n: params[n] + updates[n] for n in matrices}, 1e-6
    )


@pytest.mark.slow
def test_sparing_rare_tokens_slows_the_absent_ones_and_changes_no_other_weight():
    def moves(spares):
        settings = {"train.spare_rare_tokens": spares, "train.eps": 1e-12, "train.weight_decay": 0}
        train_step = make_train_step("bert-tiny", SETTINGS | settings | {"model.vocab_size": 4000})
        params = train_step.loss_def.model_def.initialize(0)
        batch = batch_of([random_examples([60], seed=n) for n in range(8)], train_step.loss_def, 64)
        state, _ = take_steps(train_step, params, [batch])
        return {name: np.abs(state["params"][name] - x) for name, x in params.items()}, batch

    (plain, batch), (spared, _) = moves(False), moves(True)
    kept = (spared.pop(TOKENS) / plain.pop(TOKENS)).mean(-1)
    assert kept[1000:].max() < 0.25  # An untrained model gives the absent ones a large share of its softmax.
    assert np.median(kept[batch.labels[batch.weights > 0]]) > 0.9
    assert_close(spared, plain, 1e-6)


def test_an_update_that_is_not_finite_is_skipped_and_counted():
    train_step = make_train_step("bert-tiny", SETTINGS)
    params, good = train_step.loss_def.model_def.initialize(0), uneven_batch(train_step.loss_def)
    bad = good._replace(masked=good.masked._replace(weights=good.masked.weights * np.nan))
    before, _ = take_steps(train_step, params, [good])
    after, _ = take_steps(train_step, params, [good, bad, bad])
    assert_close(after["params"] | after["optimizer"], before["params"] | before["optimizer"], 0)
    _, history = take_steps(train_step, params, [bad, bad, good, bad])
    assert [(m["skipped"], m["skipped_in_a_row"]) for m in history] == [(1, 1), (2, 2), (2, 0), (3, 1)]


def rates(*settings):
    config = load_config(
        "bert-tiny", ["train.steps=10", "train.learning_rate=1", "train.phases=[]", *settings]
    )
    return [float(learning_rate_schedule(config)(step)) for step in range(10)]


def test_schedules_have_their_shapes():
    assert rates("train.warmup=0.2") == pytest.approx([1 / 3, 2 / 3, *(1 - n / 8 for n in range(8))])
    assert rates("train.warmup=0", "train.schedule=wsd", "train.decay_share=0.4") == pytest.approx(
        [1] * 7 + [0.75, 0.5, 0.25]
    )
    cosine = [(1 + np.cos(np.pi * n / 10)) / 2 for n in range(10)]
    assert rates("train.warmup=0", "train.schedule=cosine") == pytest.approx(cosine, abs=1e-6)


def test_a_phase_goes_on_with_the_schedule_unless_it_has_its_own_rate():
    assert rates("train.phases=[{start: 6, seq_len: 64}]") == rates()
    restarted = rates(
        "train.warmup=0", "train.phases=[{start: 6, seq_len: 64, learning_rate: 0.5, warmup: 0.25}]"
    )
    assert restarted == pytest.approx([*(1 - n / 6 for n in range(6)), 0.25, 0.5, 1 / 3, 1 / 6])
