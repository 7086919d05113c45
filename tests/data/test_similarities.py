"""BM25 and the distances between vectors, against the usual libraries."""

import bm25s
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from bert_jax.data.lexical import BM25
from bert_jax.data.nearest import similarities


@given(st.lists(st.lists(st.sampled_from("abcdefg"), max_size=30), max_size=20))
def test_bm25_has_the_very_weights_of_bm25s(documents):
    """Stored runs ranked their dev candidates with bm25s, so even ties have to fall as they did."""
    documents = [["a"], *documents]
    ours = BM25.of(map(" ".join, documents))
    (theirs := bm25s.BM25()).index(documents, show_progress=False)
    for term in {term for document in documents for term in document}:
        np.testing.assert_array_equal(ours.scores(term), theirs.get_scores([term]), strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("documents", [[], ["", "?"]])
def test_without_a_word_nothing_matches(documents):
    assert BM25.of(documents).scores("boat").tolist() == [0] * len(documents)


@pytest.mark.parametrize(("name", "metric"), [("euclidean", "euclidean"), ("manhattan", "cityblock")])
def test_distances_are_scipys_also_between_near_copies(name, metric):
    vectors = np.random.default_rng(0).normal(size=(50, 384)).astype(np.float32)
    queries = np.stack([vectors[0], vectors[1] + 1e-3, -vectors[2]])
    expected = -cdist(queries, vectors, metric)
    np.testing.assert_allclose(similarities(queries, vectors, name), expected, rtol=1e-6, atol=1e-5)
