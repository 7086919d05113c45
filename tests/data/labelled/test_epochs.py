"""From examples to packed batches, nothing is lost or counted twice."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.data.labelled.examples import Chunk, Example, truncated_chunks
from bert_jax.tasks.parts.epochs import Epochs, LabelFormat
from tests.support import numbered_tokenizer

TOKENIZER = numbered_tokenizer(0, ["a", "##a", *(f"w{n}" for n in range(100))])
TOKENIZERS = st.sampled_from([TOKENIZER, TOKENIZER.with_separators(2)])


def numbered(count):
    return " ".join(f"w{n}" for n in range(count))


@given(TOKENIZERS, st.integers(0, 40), st.integers(0, 40), st.integers(8, 40))
def test_a_pair_is_truncated_as_the_tokenizers_library_does_it(tokenizer, first, second, seq_len):
    from tokenizers import Tokenizer

    texts = numbered(first), numbered(second)
    ((chunk,),) = truncated_chunks([Example("here", texts)], tokenizer, seq_len)
    reference = Tokenizer.from_str(tokenizer._backend.to_str())
    assert chunk.truncated == (len(reference.encode(*texts).ids) > seq_len)
    reference.enable_truncation(seq_len)
    assert chunk.ids.tolist() == reference.encode(*texts).ids


@given(st.lists(st.integers(0, 60), min_size=1, max_size=200), st.integers(1, 32))
def test_an_epoch_has_each_example_once_and_any_step_can_come_first(lengths, batch_size):
    chunks = [Chunk.of(TOKENIZER, [5] * length) for length in lengths]
    for number, chunk in enumerate(chunks):
        chunk.label = number
    epochs = Epochs(chunks, batch_size, 0, LabelFormat())
    steps = epochs.steps_in_epoch
    both = [members.tolist() for members in epochs.members(0, 2 * steps)]
    assert [members.tolist() for members in epochs.members(steps - 1, 2 * steps)] == both[steps - 1 :]
    assert max(map(len, both)) <= batch_size
    rows = epochs.most_rows(2 * steps)
    batches = [epochs.batch(np.array(members), 0, rows, typed=True) for members in both[steps:]]
    assert sorted(n for batch in batches for n in batch.labels[batch.weights > 0]) == list(
        range(len(lengths))
    )
    assert sum((batch.tokens.segment_ids > 0).sum() for batch in batches) == sum(lengths) + 2 * len(lengths)
