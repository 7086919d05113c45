import shutil

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax import DivergedError, InputError
from bert_jax.checkpoint import CheckpointWriter, discard_after, list_steps, read_newest
from bert_jax.checkpoint.checksum import MODULUS, checksum
from bert_jax.files import as_path
from tests.fakes.gcs import FakeGcs
from tests.fakes.network import offline


def state_at(step):
    weights = np.random.default_rng(step).normal(size=(64, 256)).astype(np.float32)
    return jax.device_put({"params": {"a.kernel": weights}, "counters": {"step": np.int32(step)}})


def save(folder, steps, keep=2):
    writer = CheckpointWriter(as_path(folder), keep, "fingerprint")
    for step in steps:
        writer.save(step, state_at(step))
    writer.wait()
    return as_path(folder)


def largest_file(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


def flip_a_bit(folder):
    content = bytearray(largest_file(folder).read_bytes())
    content[len(content) // 2] ^= 1
    largest_file(folder).write_bytes(content)


def cut_short(folder):
    largest_file(folder).write_bytes(largest_file(folder).read_bytes()[:1000])


def empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


@given(st.integers(0, 599), st.integers(0, 31))
def test_any_flipped_bit_changes_the_checksum(place, bit):
    array = np.random.default_rng(0).normal(size=(20, 30)).astype(np.float32)
    before = checksum(array)
    assert before == (checksum(array[:, :7]) + checksum(array[:, 7:], (0, 7))) % MODULUS
    array.view(np.uint32).reshape(-1)[place] ^= np.uint32(1 << bit)
    assert checksum(array) != before


def test_only_the_newest_are_kept(tmp_path):
    folder = save(tmp_path, [1, 2, 10, 11])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["10", "11"]
    assert np.array_equal(
        read_newest(folder).groups["params"]["a.kernel"], state_at(11)["params"]["a.kernel"]
    )


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short, empty])
def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(tmp_path, caplog, damage):
    folder = save(tmp_path, [1, 2])
    damage(tmp_path / "2")
    assert read_newest(folder).step == 1
    assert "2 is damaged" in caplog.text
    discard_after(folder, 1)
    assert list_steps(folder) == [1]
    assert len(list(tmp_path.glob("damaged-2-*"))) == 1
    damage(tmp_path / "1")
    with pytest.raises(InputError, match=r"Every checkpoint .* is damaged"):
        read_newest(folder)


def test_weights_that_are_not_finite_are_never_saved(tmp_path):
    folder = save(tmp_path, [1], keep=1)
    with pytest.raises(DivergedError, match=r"a\.kernel is not finite"):
        CheckpointWriter(folder, 1, "").save(2, {"params": {"a.kernel": jax.numpy.array([1, np.inf])}})
    assert list_steps(folder) == [1]


def test_a_checkpoint_from_a_later_release_is_not_taken_for_damage(tmp_path):
    folder = save(tmp_path, [1, 2])
    facts = tmp_path / "2" / "bert_jax.json"
    facts.write_text(facts.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(InputError, match="Upgrade bert-jax"):
        read_newest(folder)


@offline
def test_retention_and_fallback_work_in_a_bucket():
    with FakeGcs() as gcs:
        folder = save("gs://bucket/run", [1, 2, 3])
        assert list_steps(folder) == [2, 3]
        files = gcs.files("gs://bucket/run/3/")
        largest = max(files, key=lambda address: len(files[address]))
        gcs.put(largest, files[largest][:1000])
        gcs.put("gs://bucket/run/4/half-written", b"")
        assert read_newest(folder).step == 2
        discard_after(folder, 2)
        assert {address.split("/")[4][:9] for address in gcs.files("gs://bucket/run/")} == {"2", "damaged-3"}
