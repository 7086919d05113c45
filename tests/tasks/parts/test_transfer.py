import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.data.labelled.examples import Chunk
from bert_jax.tasks.finetuning.tag.chunks import word_chunks
from bert_jax.tasks.finetuning.tag.transfer import WordTransfer
from bert_jax.tasks.parts.epochs import LabelFormat
from bert_jax.tasks.parts.transfer import query_from, varied, words_in
from bert_jax.tasks.parts.transfer_set import TransferSet
from bert_jax.tasks.task import task_named
from tests.support import finetuning_setup, numbered_tokenizer, untrained

WORDS = st.lists(st.text("abc", min_size=1, max_size=3), min_size=1, max_size=30)


@given(WORDS, WORDS, st.integers())
def test_a_variant_has_only_words_of_its_sources_and_is_never_empty(words, others, seed):
    variant = varied(words, others, random.Random(seed))
    assert 0 < len(variant) <= len(words) + len(others)
    assert set(variant) <= {*words, *others}


def test_text_without_spaces_is_cut_between_characters():
    text = "他们在北京大学学习了四年然后去了上海工作" * 3
    assert words_in("在 New York 住") == ["在", "New", "York", "住"]
    queries = {query_from(text, random.Random(seed)) for seed in range(9)}
    assert len(queries) > 1
    assert all(query in text and len(query) <= 28 for query in queries)


@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), min_size=1, max_size=40), st.integers(12, 30)
)
def test_each_word_gets_the_teachers_logits_whatever_the_two_models_pieces_and_chunks(pieces, seq_len):
    tokenizer, none = numbered_tokenizer(60), np.zeros(0, np.int32)
    theirs, ours = (
        word_chunks(
            [[10 + word] * counts[side] for word, counts in enumerate(pieces)], [], none, tokenizer, n
        )
        for side, n in enumerate((16, seq_len))
    )
    outputs = [chunk.ids[:, None].astype(np.float32) for chunk in theirs]  # Each token gives its word's id.
    targets = WordTransfer.targets(None, theirs, outputs, ours)
    found = [(x.ids[n], y[n, 0]) for x, y in zip(ours, targets, strict=True) for n in np.flatnonzero(y >= 0)]
    assert found == [(10 + word, 10 + word) for word in range(len(pieces))]


@given(st.lists(st.integers(2, 9), min_size=1, max_size=9), st.booleans())
def test_a_transfer_set_is_stored_whole(lengths, per_token):
    rng, form = np.random.default_rng(0), LabelFormat(per_token=per_token)
    slots = [(n,) * per_token for n in lengths]
    labels = [rng.integers(3, size=x) if per_token or rng.random() < 0.5 else None for x in slots]
    chunks = [
        Chunk(rng.integers(50, size=n, dtype=np.int32), n - 1, x)
        for n, x in zip(lengths, labels, strict=True)
    ]
    targets = [rng.random((*x, 3), np.float32) for x in slots]
    restored = TransferSet.from_arrays(TransferSet.of(chunks, targets, form).arrays(), form)
    for old, new, target, stored in zip(chunks, restored.chunks, targets, restored.targets, strict=True):
        assert (old.ids.tolist(), old.second, old.label is not None) == (
            new.ids.tolist(),
            new.second,
            new.weight,
        )
        assert old.label is None or np.array_equal(old.label, new.label)
        assert np.array_equal(target, stored)


@pytest.mark.parametrize("task", ["classify", "tag", "embed", "rerank"])
def test_extra_text_may_be_a_folder_of_documents_and_tables(story_corpus, tmp_path, task):
    (tmp_path / "notes.md").write_text("A sailor sold the red boat. " * 60)
    (tmp_path / "page.html").write_text("<html><body><p>Her cousin found the small kettle.</p></body></html>")
    (tmp_path / "table.csv").write_text("id;Review;label\n1;One farmer mended the green ladder;cart\n")
    record = {
        "classify": lambda x: {"review": x, "label": x.split()[-1]},
        "tag": lambda x: {"tokens": x.split(), "tags": ["B-WHO", "O", "O", "O"]},
    }.get(task, lambda x: {"query": x[2:], "positive": x})
    train = [record(f"A {who} sold {x}") for who in ("sailor", "farmer", "judge") for x in ("boat", "cart")]
    named = {"task.text_column": "review"} if task == "classify" else {}
    _, dataset = finetuning_setup(task, untrained(story_corpus.tokenizer), train, train[:4], named)
    transfer = task_named(task).transfer(dataset.data, dataset.train, [], ["old boat"], tmp_path)
    inputs = [" ".join(example.parts) for example in transfer.inputs.examples]
    assert all(any(word in text for text in inputs) for word in ("red boat", "small kettle", "green ladder"))
    assert not any("<p>" in text or "1;" in text for text in inputs)
    assert task == "rerank" or not any(chunk.truncated for chunk in transfer.inputs.all_chunks)
    assert all(len(chunks) == 1 for chunks in transfer.inputs.chunks)
