import pathlib
import shutil
import time

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax import DivergedError, InputError, ResumableError
from bert_jax.checkpoint import CheckpointWriter, discard_after, list_steps, read_newest, reading, writing
from bert_jax.checkpoint.checksum import MODULUS, checksum
from bert_jax.storage.files import as_path
from bert_jax.storage.lock import exclusive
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
    metadata = tmp_path / "2" / "bert_jax.json"
    metadata.write_text(metadata.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(InputError, match="Upgrade bert-jax"):
        read_newest(folder)


@offline
@pytest.mark.slow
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


@pytest.mark.parametrize("name", ["lr[1e-4]", "[a]/run", "a:b", "a|b", "a\\b", "a*b?#%41 é"])
def test_any_local_path_works(tmp_path, name):
    (tmp_path / name).mkdir(parents=True)
    folder = save(tmp_path / name / "checkpoints", [1, 2], keep=1)
    assert read_newest(folder).groups["counters"]["step"] == 2
    assert list_steps(folder) == [2]


def test_a_run_copied_to_a_folder_with_brackets_goes_on(tmp_path):
    copy = shutil.copytree(save(tmp_path / "run", [1]), tmp_path / "copy [1]")
    assert read_newest(as_path(copy)).step == 1
    assert read_newest(save(copy, [2], keep=1)).step == 2


def test_nothing_is_pruned_until_a_newer_checkpoint_has_been_read_back(tmp_path, monkeypatch):
    def lose_a_bit(handler, directory, finalize=ocp.PyTreeCheckpointHandler.finalize):
        finalize(handler, directory)
        flip_a_bit(pathlib.Path(directory))

    folder = save(tmp_path, [1], keep=1)
    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "finalize", lose_a_bit)
    with pytest.raises(ResumableError, match="Step 2 was saved, but could not be read back"):
        save(tmp_path, [2], keep=1)
    assert list_steps(folder) == [1]
    assert read_newest(folder).step == 1


@pytest.mark.parametrize("harmed", ["a", "c"])
def test_a_large_state_is_read_back_in_parts_and_none_is_left_out(tmp_path, monkeypatch, harmed):
    def restore_wrongly(path, names, restore=reading._restore):
        assert len(names["params"]) == 1
        return {"params": {name: x + (name == harmed) for name, x in restore(path, names)["params"].items()}}

    monkeypatch.setattr(writing, "_BYTES_READ_AT_ONCE", 40)
    monkeypatch.setattr(reading, "_restore", restore_wrongly)
    writer = CheckpointWriter(as_path(tmp_path), 1, "fingerprint")
    writer.save(1, jax.device_put({"params": dict.fromkeys("abc", np.ones(10, np.float32))}))
    with pytest.raises(ResumableError, match=f"{harmed} does not match its checksum"):
        writer.wait()


def test_a_cpu_finishes_a_large_save_before_it_trains_on(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_BYTES_SAVED_BESIDE_CPU_STEPS", 39)
    writer = CheckpointWriter(as_path(tmp_path), 1, "fingerprint")
    for step in (1, 2):
        writer.save(step, jax.device_put({"params": {"a": np.ones(10, np.float32)}}))
        assert [path.name for path in tmp_path.iterdir()] == [str(step)]


@pytest.mark.slow
def test_harm_to_any_file_is_damage_or_harmless(tmp_path):
    save(tmp_path / "good", [1, 2])
    for number, file in enumerate(sorted(p for p in (tmp_path / "good/2").rglob("*") if p.is_file())):
        content = file.read_bytes()
        for kind, harmed in enumerate((None, content[: len(content) // 2], b"\xff" + content[1:])):
            copy = shutil.copytree(tmp_path / "good", tmp_path / f"{number}-{kind}")
            target = copy / file.relative_to(tmp_path / "good")
            target.unlink() if harmed is None else target.write_bytes(harmed)
            found = read_newest(as_path(copy))
            assert np.array_equal(
                found.groups["params"]["a.kernel"], state_at(found.step)["params"]["a.kernel"]
            )


@pytest.mark.slow
@pytest.mark.exhaustive
@offline
def test_a_fault_of_the_bucket_is_never_taken_for_damage(monkeypatch):
    def is_array_data(request):
        return "%2Fd%2F" in request.path or "/d/" in request.query.get("name", "")

    with FakeGcs() as gcs:
        folder = save("gs://bucket/a run: é|%20\\", [1, 2])
        before = gcs.files()
        monkeypatch.setattr("bert_jax.storage.bucket.OUTAGE_SECONDS", 0)
        for status, when in [
            (401, is_array_data),
            (403, is_array_data),
            (403, lambda _: True),
            (401, lambda _: True),
        ]:
            for use in (lambda: read_newest(folder), lambda: save(folder, [3], keep=1)):
                fault = gcs.fail(status, when=when)
                with pytest.raises(ResumableError, match="Could not reach"):
                    use()
                fault.end()
                time.sleep(2.1)  # The file system refuses at once for so long after giving up.
                discard_after(folder, 2)
        fault = gcs.fail(502, when=lambda request: "2%2Fbert_jax.json" in request.path)
        with pytest.raises(ResumableError, match="502"):
            read_newest(folder)
        fault.end()
        time.sleep(2.1)
        assert gcs.files() == before
        gcs.fail(502, times=2, when=is_array_data)
        assert read_newest(folder).step == 2


@pytest.mark.parametrize("name", ["lr[1e-4]", "a*", "a?", "run#1"])
def test_a_bucket_path_that_clients_misread_is_refused(name):
    with pytest.raises(InputError, match="Choose a bucket path without"):
        exclusive(as_path(f"gs://bucket/{name}"))
