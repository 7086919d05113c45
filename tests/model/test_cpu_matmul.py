import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bert_jax.model import cpu_matmul


@pytest.mark.parametrize("intel", [False, True])
@pytest.mark.parametrize(("inputs", "outputs"), [(8, 24), (24, 8)])
def test_every_form_gives_the_gradients_of_a_product(monkeypatch, intel, inputs, outputs):
    monkeypatch.setattr(cpu_matmul, "is_intel", lambda: intel)
    shapes = (2, 5, inputs), (inputs, outputs), (2, 5, outputs)
    random = np.random.default_rng(0)
    x, kernel, pull = (random.standard_normal(shape, np.float32) for shape in shapes)

    result, backward = jax.vjp(lambda *both: cpu_matmul.cpu_matmul(*both, jnp.float32), x, kernel)
    d_x, d_kernel = jax.jit(backward)(pull)

    np.testing.assert_allclose(result, x @ kernel, atol=1e-5)
    np.testing.assert_allclose(d_x, pull @ kernel.T, atol=1e-5)
    np.testing.assert_allclose(d_kernel, np.einsum("bni,bno->io", x, pull), atol=1e-5)
