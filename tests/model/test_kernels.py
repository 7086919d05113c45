"""The Pallas kernels, in interpret mode, against plain attention."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bert_jax import InputError
from bert_jax.config import ModelConfig
from bert_jax.model import self_check
from bert_jax.model.attention import attend
from bert_jax.model.dropout import Noise
from bert_jax.model.execution import Execution
from bert_jax.model.kernels.fused import fused_attend
from bert_jax.model.kernels.tiles import Tiling


def values_and_gradients(attention, length, heads, head_size, block, reach, rate, dtype=jnp.float32):
    rng = np.random.default_rng(0)
    *inputs, pull = (jnp.asarray(x, dtype) for x in rng.normal(size=(4, 2, length, heads, head_size)))
    segments = np.sort(rng.integers(1, 4, (2, length), np.int32))
    segments[0, -9:], segments[1] = 0, 1
    noise, execution = Noise(np.array([7, 2**31 + 5], np.uint32)), Execution(dtype, attention_block=block)

    @jax.jit
    def run(*inputs):
        context, backward = jax.vjp(
            lambda *x: attention(*x, segments, reach, rate, noise, execution), *inputs
        )
        return context, *backward(pull)

    return np.asarray(run(*inputs), np.float32)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param((128, 4, 64, 512, None, 0.0), id="one tile, two bands"),
        pytest.param((512, 2, 64, 512, None, 0.1), id="BERT at 512 with dropout"),
        pytest.param((384, 4, 64, 128, None, 0.1), id="many tiles with dropout"),
        pytest.param((640, 2, 64, 128, 64, 0.1), id="local window"),
        pytest.param((768, 1, 128, 128, 200, 0.0), id="window wider than a tile"),
        pytest.param((200, 3, 16, 128, 10, 0.5), id="odd length and heads"),
    ],
)
def test_the_kernel_matches_plain_attention(case):
    expected = values_and_gradients(attend, *case)
    np.testing.assert_allclose(values_and_gradients(fused_attend, *case), expected, atol=3e-5)


def test_in_bfloat16_the_kernel_is_as_accurate_as_plain_attention():
    case = 256, 2, 64, 128, None, 0.1
    exact = values_and_gradients(attend, *case)
    plain, fused = (values_and_gradients(f, *case, jnp.bfloat16) - exact for f in (attend, fused_attend))
    assert fused.std() < 1.2 * plain.std()


def test_a_run_checks_its_kernel_and_refuses_a_wrong_one(monkeypatch):
    config, execution = ModelConfig(hidden_size=128, num_heads=2), Execution(jnp.bfloat16, "fused")
    self_check.check_kernel(config, 128, execution)
    monkeypatch.setattr(Tiling, "kept", lambda self, *_: True)
    with pytest.raises(InputError, match=r"speed\.attention=plain"):
        self_check.check_kernel(config, 128, execution)
