import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.data.pretraining.cooccurrence import count_pairs, positive_pmi, word_vectors
from bert_jax.model.weights import TOKENS
from tests.support import SMALL_MODEL, make_train_step, write_stream

texts = st.lists(st.integers(0, 19), max_size=60).map(lambda ids: np.array(ids, np.uint16))


def counted(tokens, vocab_size):
    counts = np.zeros((vocab_size, vocab_size))
    for i, first in enumerate(tokens):
        for j, second in enumerate(tokens):
            counts[first, second] += max(1.1 - abs(i - j) / 10, 0) * (i != j)
    return counts


def dense_pmi(counts):
    totals = counts.sum(1) + 1
    return np.log(np.maximum(counts / np.outer(totals, totals**0.75 / (totals**0.75).sum()), 1))


def two_topics(length=200, documents=40):
    rng = np.random.default_rng(0)
    return [rng.integers(10, 30, length) + 20 * (n % 2) for n in range(documents)]


@given(texts)
def test_the_counts_and_their_pmi_are_those_of_a_double_loop(tokens):
    counts, expected = count_pairs(tokens, 20), counted(tokens, 20)
    np.testing.assert_allclose(counts.toarray(), expected, atol=1e-4)
    np.testing.assert_allclose(positive_pmi(counts).toarray(), dense_pmi(expected), atol=1e-4)


def test_ids_past_65536_do_not_overflow():
    counts = count_pairs(np.array([70_000, 249_999], np.uint32), 250_000)
    assert (counts.nnz, counts[70_000, 249_999], counts[249_999, 70_000]) == (2, 1, 1)


@given(texts, st.sampled_from([4, 64]))
def test_any_text_gives_finite_vectors_and_zeros_for_ids_that_it_lacks(tokens, width):
    vectors = word_vectors(tokens, 24, width, seed=0)
    assert vectors.shape == (24, width)
    assert np.isfinite(vectors).all()
    np.testing.assert_allclose(vectors[20:], 0, atol=1e-4)


def test_the_cosines_are_those_of_an_exact_svd():
    tokens = np.random.default_rng(0).integers(30, size=300)
    left, values, _ = np.linalg.svd(dense_pmi(counted(tokens, 30)))
    exact = (left * values**0.25)[:, 1:9]
    exact /= np.linalg.norm(exact, axis=1, keepdims=True)
    vectors = word_vectors(tokens, 30, 8, seed=0)
    np.testing.assert_allclose(vectors @ vectors.T / 8, exact @ exact.T, atol=0.02)


def test_a_new_model_starts_with_the_words_of_a_topic_close_together(tmp_path):
    stream = write_stream(tmp_path, [[ids.tolist()] for ids in two_topics()], 10**6)
    task = make_train_step("modern-tiny", SMALL_MODEL).loss_def
    table = task.initial_weights(None, None, np.ones(50), [stream])[TOKENS][10:50]
    table = table - table.mean(0)
    products = table @ table.T
    np.fill_diagonal(products, -np.inf)
    assert (products.argmax(1) // 20 == np.arange(40) // 20).mean() > 0.9


def test_weights_that_are_given_stay(tmp_path):
    stream = write_stream(tmp_path, [[ids.tolist()] for ids in two_topics()], 10**6)
    task = make_train_step("modern-tiny", SMALL_MODEL).loss_def
    given = task.model_def.initialize(1)
    np.testing.assert_array_equal(task.complete(given, np.ones(50), [stream])[TOKENS], given[TOKENS])
