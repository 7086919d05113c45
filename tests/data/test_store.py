import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax import InputError
from bert_jax.data.shuffle import key_of, shuffled
from tests.support import CLS, SEP, write_stream

lengths = st.lists(st.lists(st.integers(1, 300), min_size=1, max_size=5), min_size=1, max_size=12)


@given(lengths, st.integers(1, 4), st.sampled_from([300, 70_000]), st.data())
def test_any_range_reads_back_with_its_document_number(tmp_path_factory, lengths, shards, vocab, data):
    rng = np.random.default_rng(0)
    documents = [[rng.integers(5, vocab, n).tolist() for n in document] for document in lengths]
    flat = [i for d in documents for n, sentence in enumerate(d) for i in (SEP if n else CLS, *sentence)]
    stream = write_stream(tmp_path_factory.mktemp("store"), documents, vocab, shards)
    start = data.draw(st.integers(0, len(flat) - 1))
    stop = data.draw(st.integers(start + 1, len(flat)))
    ids, documents_before = stream.read(start, stop)
    assert (ids.tolist(), documents_before) == (flat[start:stop], flat[:start].count(CLS))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: b[:-9], "cut short"),
        (lambda b: b[:700] + bytes([b[700] ^ 4]) + b[701:], "checksums"),
        (None, "missing"),
    ],
)
def test_a_damaged_shard_is_refused(tmp_path, damage, message):
    stream = write_stream(tmp_path, [[range(5, 900)]], 1000)
    path = tmp_path / "shard-0"
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(InputError, match=f"shard-0.*{message}"):
        stream.read(0, stream.size)


@given(st.integers(1, 3000) | st.sampled_from([65_536, 65_537, 262_145]), st.integers(0, 2**32))
def test_the_shuffle_is_a_permutation(size, seed):
    assert np.array_equal(np.sort(shuffled(np.arange(size), size, key_of(seed))), np.arange(size))


def test_the_shuffle_can_be_read_anywhere_and_looks_random():
    order = shuffled(np.arange(20_000), 20_000, key_of(1))
    assert shuffled([777, 5], 20_000, key_of(1)).tolist() == [order[777], order[5]]
    others = [np.arange(20_000), np.roll(order, 1), shuffled(np.arange(20_000), 20_000, key_of(2))]
    assert abs(np.corrcoef([order, *others])[0, 1:]).max() < 0.03
    assert 0 <= shuffled([10**12 - 1], 10**12, key_of(1))[0] < 10**12
