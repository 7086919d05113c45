import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from bert_jax.evaluation.regression import correlations


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(-20, 20)), min_size=2))
def test_they_are_scipys_with_ties_too(pairs):
    gold, predicted = np.array(pairs, np.float32).T
    assume(np.ptp(gold) and np.ptp(predicted))
    expected = {
        "spearman": stats.spearmanr(gold, predicted)[0],
        "pearson": stats.pearsonr(gold, predicted)[0],
    }
    assert correlations(gold, predicted) == pytest.approx(expected, abs=1e-6)
