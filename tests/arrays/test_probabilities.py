import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import special

from bert_jax.arrays.probabilities import log_softmax, sigmoid, softmax

LOGITS = arrays(np.float32, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e4, 1e4, width=32))


@pytest.mark.filterwarnings("error")
@given(LOGITS, st.sampled_from([0, 1]))
def test_they_are_scipys(logits, axis):
    for ours, theirs in (
        (softmax(logits, axis), special.softmax(logits, axis)),
        (log_softmax(logits, axis), special.log_softmax(logits, axis)),
        (sigmoid(logits), special.expit(logits)),
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-30, strict=True)
