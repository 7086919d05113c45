import errno
import os

import pytest

from bert_jax.errors import InputError
from bert_jax.storage import files
from tests.fakes.gcs import Bucket, FakeGcs
from tests.fakes.network import offline


def check_round_trips(folder):
    content = bytes(range(256)) * 40
    path = folder / "a folder" / "it's #1 100% é?.bin"
    files.write_bytes(path, b"older")
    files.write_bytes(path, content)
    assert path.read_bytes() == content
    assert [entry.name for entry in path.parent.iterdir()] == [path.name]
    assert files.read_range(path, 300, 310) == content[300:310]
    assert files.read_range(path, 10_000, 20_000) == content[10_000:]
    assert files.read_range(path, 20_000, 30_000) == b""
    with pytest.raises(FileNotFoundError):
        files.read_range(folder / "absent", 0, 1)

    with files.replacing(folder / "sought") as file:
        file.write(b"size and all")
        file.seek(0)
        file.write(b"head")
    assert (folder / "sought").read_bytes() == b"head and all"

    files.write_bytes(folder / "empty", b"")
    assert (folder / "empty").read_bytes() == b""
    files.write_json(folder / "facts.json", {"word": "がっこう"})
    assert files.read_json(folder / "facts.json") == {"word": "がっこう"}
    files.write_text(folder / "facts.json", '{"word": ')
    with pytest.raises(InputError, match=r"facts\.json is not valid JSON"):
        files.read_json(folder / "facts.json")


def test_local_files(tmp_path):
    check_round_trips(files.as_path(tmp_path))


@offline
@pytest.mark.slow
def test_files_in_a_bucket():
    with FakeGcs() as gcs:
        folder = files.as_path("gs://bucket/run")
        check_round_trips(folder)

        large = os.urandom(2**20) * 12  # Above gcsfs's block size, so it is sent in parts.
        files.write_bytes(folder / "large", large)
        assert gcs.files()["gs://bucket/run/large"] == large
        gcs.reads.clear()
        assert files.read_range(folder / "large", 5000, 6000) == large[5000:6000]
        assert gcs.reads == [("gs://bucket/run/large", 1000)]

        before = {entry.name for entry in folder.iterdir()}
        gcs.put("gs://bucket/run/from-another-host", b"1")
        assert {entry.name for entry in folder.iterdir()} == before | {"from-another-host"}

        gcs.buckets["theirs"] = Bucket(denied=("write",))
        for address in ("gs://theirs/run.json", "gs://absent/run.json"):
            with pytest.raises(InputError, match=f"Cannot write {address}|gs:..theirs refuses access"):
                files.write_text(files.as_path(address), "{}")


def test_relative_and_home_paths_become_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert os.fspath(files.as_path("runs/../a")) == str(tmp_path / "a")
    assert os.fspath(files.as_path("~/a")) == str(tmp_path / "home" / "a")
    assert os.fspath(files.as_path("gs://bucket/a")) == "gs://bucket/a"


def test_a_full_disk_keeps_the_older_file_and_leaves_no_part(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = files.as_path(tmp_path / "run.json")
    files.write_text(path, "older")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="The disk is full"):
        files.write_text(path, "newer")
    assert path.read_text() == "older"
    assert os.listdir(tmp_path) == ["run.json"]


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "out").write_text("")
    with pytest.raises(InputError, match=r"Cannot write .*out/run\.json"):
        files.write_text(files.as_path(tmp_path / "out" / "run.json"), "{}")


@pytest.mark.parametrize("found", [3, "1", None])
def test_an_unknown_format_is_refused(found):
    files.check_format(files.as_path("run"), 2, newest=2)
    with pytest.raises(InputError, match="Upgrade bert-jax"):
        files.check_format(files.as_path("run"), found, newest=2)


def test_the_part_left_by_a_killed_writer_is_removed_but_not_that_of_a_live_one(tmp_path):
    path = files.as_path(tmp_path / "vectors[1].npy")
    (tmp_path / f".{path.name}.{'0' * 32}.partial").write_text("half")
    with files.replacing(path) as live:
        live.write(b"slower")
        files.write_text(path, "faster")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {path.name: b"slower"}
