import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bert_jax.model.kernels import cpu_matmul


@pytest.mark.parametrize("intel", [False, True])
@pytest.mark.parametrize(("inputs", "outputs"), [(8, 24), (24, 8), (40, 21)])
def test_every_form_gives_the_gradients_of_a_product(monkeypatch, intel, inputs, outputs):
    monkeypatch.setattr(cpu_matmul, "is_intel", lambda: intel)
    shapes = (2, 5, inputs), (inputs, outputs), (2, 5, outputs)
    random = np.random.default_rng(0)
    x, kernel, cotangent = (random.standard_normal(shape, np.float32) for shape in shapes)

    result, backward = jax.vjp(lambda *both: cpu_matmul.cpu_matmul(*both, jnp.float32), x, kernel)
    d_x, d_kernel = jax.jit(backward)(cotangent)

    np.testing.assert_allclose(result, x @ kernel, atol=1e-5)
    np.testing.assert_allclose(d_x, cotangent @ kernel.T, atol=1e-5)
    np.testing.assert_allclose(d_kernel, np.einsum("bni,bno->io", x, cotangent), atol=1e-5)


def test_attention_scores_have_the_gradients_of_their_product():
    random = np.random.default_rng(0)
    shapes = (2, 5, 3, 4), (2, 7, 3, 4), (2, 3, 5, 7)
    query, key, cotangent = (random.standard_normal(shape, np.float32) for shape in shapes)

    scores, backward = jax.vjp(cpu_matmul.cpu_scores, query, key)
    d_query, d_key = jax.jit(backward)(cotangent)

    np.testing.assert_allclose(scores, np.einsum("bqhd,bkhd->bhqk", query, key), atol=1e-5)
    np.testing.assert_allclose(d_query, np.einsum("bhqk,bkhd->bqhd", cotangent, key), atol=1e-5)
    np.testing.assert_allclose(d_key, np.einsum("bhqk,bqhd->bkhd", cotangent, query), atol=1e-5)
