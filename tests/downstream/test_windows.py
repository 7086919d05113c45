"""From examples to windows and rows, nothing is lost or counted twice."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.config import Head
from bert_jax.downstream import problem_for
from bert_jax.downstream.epochs import Epochs
from bert_jax.downstream.examples import UNLABELLED, Example, Window
from bert_jax.downstream.sentences import sentence_windows
from bert_jax.downstream.squad import Answer
from bert_jax.downstream.tagged import Tags
from tests.support import numbered_tokenizer

TOKENIZER = numbered_tokenizer(0, ["a", "##a", *(f"w{n}" for n in range(100))])
TOKENIZERS = st.sampled_from([TOKENIZER, TOKENIZER.with_separators(2)])


def numbered(count):
    return " ".join(f"w{n}" for n in range(count))


@given(st.lists(st.integers(0, 30), max_size=40), st.integers(8, 40))
def test_every_word_is_tagged_once_whatever_its_length(lengths, seq_len):
    tags = Tags("XY"[n % 2] for n in range(len(lengths)))
    example = Example("here", tuple("a" * n for n in lengths), tags)
    problem = problem_for(Head(task="tag", labels=("X", "Y")), TOKENIZER, seq_len)
    (windows,) = problem.cut([example])
    assert max(len(window.ids) for window in windows) <= seq_len
    assert sum((window.label != UNLABELLED).sum() for window in windows) == len(lengths)
    assert problem.predict(example, windows, [np.eye(2)[w.label] for w in windows])["tags"] == tags


@given(TOKENIZERS, st.integers(1, 100), st.integers(16, 64), st.data())
def test_an_answer_anywhere_is_in_some_window_and_is_read_back(tokenizer, length, seq_len, data):
    first = data.draw(st.integers(0, length - 1))
    context, answer = numbered(length), " ".join(f"w{n}" for n in range(first, min(first + 3, length)))
    example = Example("here", ("a a a", context), [Answer(answer, len(numbered(first)) + bool(first))])
    problem = problem_for(Head(task="qa"), tokenizer, seq_len)
    (windows,) = problem.cut([example])
    assert max(len(window.ids) for window in windows) <= seq_len
    perfect = [9.0 * (np.arange(len(w.ids))[:, None] == w.label) for w in windows]
    found = problem.predict(example, windows, perfect)
    assert found["answer"] == context[found["start"] : found["end"]] == answer


@pytest.mark.parametrize(("threshold", "answer"), [(None, "w0"), (0.0, ""), (20.0, "w0")])
def test_the_threshold_decides_whether_a_question_is_answered(threshold, answer):
    problem = problem_for(Head(task="qa", no_answer_threshold=threshold), TOKENIZER, 16)
    example = Example("here", ("a", "w0"))
    (windows,) = problem.cut([example])
    prefers_none = 9.0 * (np.arange(5)[:, None] == (0, 0))
    assert problem.predict(example, windows, [prefers_none])["answer"] == answer


@given(TOKENIZERS, st.integers(0, 40), st.integers(0, 40), st.integers(8, 40))
def test_a_pair_is_truncated_as_the_tokenizers_library_does_it(tokenizer, first, second, seq_len):
    from tokenizers import Tokenizer

    texts = numbered(first), numbered(second)
    (window,), truncated = sentence_windows([Example("here", texts)], tokenizer, seq_len)
    reference = Tokenizer.from_str(tokenizer._backend.to_str())
    assert truncated == (len(reference.encode(*texts).ids) > seq_len)
    reference.enable_truncation(seq_len)
    assert window.ids.tolist() == reference.encode(*texts).ids


@given(st.lists(st.integers(0, 60), min_size=1, max_size=200), st.integers(1, 32))
def test_an_epoch_has_each_example_once_and_any_step_can_come_first(lengths, batch_size):
    windows = [Window.of(TOKENIZER, [5] * length) for length in lengths]
    for number, window in enumerate(windows):
        window.label = number
    epochs = Epochs(windows, "classify", batch_size, 0, typed=True)
    steps = epochs.steps_in_epoch
    both = [members.tolist() for members in epochs.members(0, 2 * steps)]
    assert [members.tolist() for members in epochs.members(steps - 1, 2 * steps)] == both[steps - 1 :]
    assert max(map(len, both)) <= batch_size
    rows = epochs.most_rows(2 * steps)
    batches = [epochs.batch(np.array(members), rows) for members in both[steps:]]
    assert sorted(n for batch in batches for n in batch.labels[batch.weights > 0]) == list(
        range(len(lengths))
    )
    assert sum((batch.tokens.segment_ids > 0).sum() for batch in batches) == sum(lengths) + 2 * len(lengths)
