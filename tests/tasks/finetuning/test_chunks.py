"""From examples to chunks, nothing is lost or counted twice."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.config import Head
from bert_jax.data.labelled.examples import UNLABELLED, Example
from bert_jax.tasks.finetuning.qa.answers import Answer
from bert_jax.tasks.finetuning.tag.reading import Tags
from bert_jax.tasks.task import model_of
from tests.support import numbered_tokenizer
from tests.task_parts import data_of

TOKENIZER = numbered_tokenizer(0, ["a", "##a", *(f"w{n}" for n in range(100))])
TOKENIZERS = st.sampled_from([TOKENIZER, TOKENIZER.with_separators(2)])


def numbered(count):
    return " ".join(f"w{n}" for n in range(count))


@given(st.lists(st.integers(0, 30), max_size=40), st.integers(8, 40))
def test_every_word_is_tagged_once_whatever_its_length(lengths, seq_len):
    tags = Tags("XY"[n % 2] for n in range(len(lengths)))
    example = Example("here", tuple("a" * n for n in lengths), tags)
    head = Head(task="tag", labels=("X", "Y"))
    (chunks,) = data_of(head, TOKENIZER, seq_len).chunks([example])
    assert max(len(chunk.ids) for chunk in chunks) <= seq_len
    assert sum((chunk.label != UNLABELLED).sum() for chunk in chunks) == len(lengths)
    assert model_of(head).predict(example, chunks, [np.eye(2)[c.label] for c in chunks])["tags"] == tags


@given(TOKENIZERS, st.integers(1, 100), st.integers(16, 64), st.data())
def test_an_answer_anywhere_is_in_some_chunk_and_is_read_back(tokenizer, length, seq_len, data):
    first = data.draw(st.integers(0, length - 1))
    context, answer = numbered(length), " ".join(f"w{n}" for n in range(first, min(first + 3, length)))
    example = Example("here", ("a a a", context), [Answer(answer, len(numbered(first)) + bool(first))])
    head = Head(task="qa")
    (chunks,) = data_of(head, tokenizer, seq_len).chunks([example])
    assert max(len(chunk.ids) for chunk in chunks) <= seq_len
    perfect = [9.0 * (np.arange(len(c.ids))[:, None] == c.label) for c in chunks]
    found = model_of(head).predict(example, chunks, perfect)
    assert found["answer"] == context[found["start"] : found["end"]] == answer


@pytest.mark.parametrize(("threshold", "answer"), [(None, "w0"), (0.0, ""), (20.0, "w0")])
def test_the_threshold_decides_whether_a_question_is_answered(threshold, answer):
    head = Head(task="qa", no_answer_threshold=threshold)
    example = Example("here", ("a", "w0"))
    (chunks,) = data_of(head, TOKENIZER, 16).chunks([example])
    prefers_none = 9.0 * (np.arange(5)[:, None] == (0, 0))
    assert model_of(head).predict(example, chunks, [prefers_none])["answer"] == answer
