"""The position schemes against transformers', and a scheme that owns a weight."""

import typing

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bert_jax.arrays.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.config.attention import model_needs
from bert_jax.model.attention.options import Mask, Options
from bert_jax.model.attention.plain import attention_weights
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.encoder import EncoderAlone
from bert_jax.model.layers import parameter
from bert_jax.model.positions import SCHEMES, Alibi, Disentangled, Learned, alibi_slopes, offset_buckets
from bert_jax.model.sinusoids import sinusoids


@pytest.mark.parametrize("heads", [1, 8, 12])
def test_alibi_has_the_slopes_of_bloom_on_both_sides(torch, heads):
    from transformers.models.bloom.modeling_bloom import build_alibi_tensor

    slopes = build_alibi_tensor(torch.ones(1, 2), heads, torch.float32)[:, 0, 1].numpy()
    np.testing.assert_allclose(alibi_slopes(heads), slopes, rtol=1e-6)
    alike, bias = np.zeros((1, 5, heads, 4), np.float32), Alibi(ModelConfig(num_heads=heads)).score_bias
    weights = attention_weights(alike, alike, Options(Mask(np.ones((1, 5))), ComputeConfig(), bias))[0, :, 2]
    np.testing.assert_allclose(
        np.log(weights / weights[:, 2:3]), -np.outer(slopes, [2, 1, 0, 1, 2]), atol=1e-5
    )


def test_sinusoids_are_distilberts_at_the_size_of_an_embedding(torch):
    from transformers.models.distilbert.modeling_distilbert import create_sinusoidal_embeddings

    create_sinusoidal_embeddings(40, 24, expected := torch.empty(40, 24))
    table = sinusoids(ModelConfig(hidden_size=24, max_positions=40))
    np.testing.assert_allclose(table, 0.02 * 2**0.5 * expected.numpy(), atol=1e-7)


@pytest.mark.parametrize("name", typing.get_args(ModelConfig.model_fields["positions"].annotation))
def test_the_config_knows_which_schemes_need_a_backend_with_a_bias(name):
    config = ModelConfig(positions=name)
    scheme = SCHEMES[name](config)
    assert ("bias" in model_needs(config)) == (
        scheme.score_bias is not None or isinstance(scheme, Disentangled)
    )


@pytest.mark.parametrize(("buckets", "distance"), [(256, 512), (256, 1025), (7, 20), (None, 30)])
def test_every_offset_falls_into_the_bucket_that_deberta_gives_it(torch, buckets, distance):
    from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

    config = ModelConfig(positions="disentangled", position_buckets=buckets, max_distance=distance)
    theirs, each_way = -torch.arange(-2999, 3000), buckets or distance  # A query's index less its key's.
    theirs = make_log_bucket_position(theirs, buckets, distance) if buckets else theirs
    np.testing.assert_array_equal(
        offset_buckets(config, 3000), (theirs + each_way).clamp(0, 2 * each_way - 1)
    )


class LeftOrRight(Learned):
    def __init__(self, config):
        super().__init__(config)
        self.table = parameter({"out": config.num_heads, "sides": 2}, std=1.0)

    def bias(self, offsets):
        return self.table.get_value()[:, jnp.where(offsets > 0, 1, 0)]


@pytest.mark.slow
def test_a_schemes_weight_is_shared_by_the_layers_and_trains_under_scan_and_remat(monkeypatch):
    monkeypatch.setitem(SCHEMES, "learned", LeftOrRight)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_layers": 2, "num_heads": 2, "vocab_size": 20}
    config, ids = ModelConfig(**sizes, init_std=0.5), np.arange(20)[None]
    tokens = Tokens(ids, 0 * ids, 0 * ids + 1, ids)

    def gradient(compute):
        model_def = ModelDef(EncoderAlone(config, compute))
        assert [name for name in model_def.weights if "table" in name] == ["encoder.positions.table"]
        function = jax.grad(lambda params: model_def.bind(params).encoder(tokens)[..., 0].sum())
        return jax.jit(function)(model_def.initialize(0))["encoder.positions.table"]

    expected = gradient(ComputeConfig())
    assert abs(expected).min() > 1e-3
    actual = gradient(ComputeConfig(attention="blockwise", attention_block=8, remat=True, scan_layers=True))
    np.testing.assert_allclose(actual, expected, atol=1e-5)
