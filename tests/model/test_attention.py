"""Plain attention: in blocks under a local window, and with ALiBi."""

import jax
import numpy as np
import pytest

from bert_jax.config import ModelConfig
from bert_jax.model.attention import attend, attention_weights
from bert_jax.model.bands import Bands
from bert_jax.model.dropout import NO_NOISE, Noise
from bert_jax.model.execution import Execution
from bert_jax.model.positions import alibi_slopes, sinusoids


@pytest.mark.parametrize(("length", "reach", "alibi"), [(96, 16, False), (101, 5, True), (130, 20, False)])
def test_blocks_give_the_values_gradients_and_dropout_of_whole_rows(length, reach, alibi, monkeypatch):
    *inputs, pull = np.random.default_rng(0).normal(size=(4, 2, length, 3, 8)).astype(np.float32)
    segments = np.stack([np.digitize(np.arange(length), [7, 50]) + 1, np.arange(length) < 60])
    noise = Noise(np.array([1, 2], np.uint32))

    def results():
        def run(*inputs):
            context, backward = jax.vjp(
                lambda *x: attend(*x, segments, reach, 0.2, noise, Execution(), alibi), *inputs
            )
            return context, *backward(pull)

        return jax.jit(run)(*inputs)

    assert Bands.choose(length, reach).block
    actual = results()
    monkeypatch.setattr(Bands, "choose", Bands)
    np.testing.assert_allclose(actual, results(), atol=1e-5)


def test_no_array_of_a_local_layer_grows_faster_than_the_row():
    def largest(length):
        heads, segments = np.zeros((1, length, 2, 8), np.float32), np.ones((1, length), np.int32)
        program = jax.make_jaxpr(
            jax.grad(lambda x: attend(x, x, x, segments, 64, 0, NO_NOISE, Execution()).sum())
        )
        return max(result.aval.size for step in program(heads).eqns for result in step.outvars)

    assert largest(8192) == 8 * largest(1024)


@pytest.mark.parametrize("heads", [1, 8, 12])
def test_alibi_has_the_slopes_of_bloom_on_both_sides(torch, heads):
    from transformers.models.bloom.modeling_bloom import build_alibi_tensor

    slopes = build_alibi_tensor(torch.ones(1, 2), heads, torch.float32)[:, 0, 1].numpy()
    np.testing.assert_allclose(alibi_slopes(heads), slopes, rtol=1e-6)
    alike = np.zeros((1, 5, heads, 4), np.float32)
    weights = attention_weights(alike, alike, np.ones((1, 5)), Bands(5, None), Execution(), alibi=True)[
        0, :, 2
    ]
    np.testing.assert_allclose(
        np.log(weights / weights[:, 2:3]), -np.outer(slopes, [2, 1, 0, 1, 2]), atol=1e-5
    )


def test_sinusoids_are_distilberts_at_the_size_of_an_embedding(torch):
    from transformers.models.distilbert.modeling_distilbert import create_sinusoidal_embeddings

    create_sinusoidal_embeddings(40, 24, expected := torch.empty(40, 24))
    table = sinusoids(ModelConfig(hidden_size=24, max_positions=40))
    np.testing.assert_allclose(table, 0.02 * 2**0.5 * expected.numpy(), atol=1e-7)
