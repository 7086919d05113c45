"""A second export into the same folder: its owner's edits, a full disk, and a kill."""

import dataclasses
import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.storage import staging
from tests.fakes.gcs import FakeGcs
from tests.fakes.network import offline
from tests.interop.cards import card_data

STORED = Path(__file__).parents[1] / "stored/1"


def contents(folder):
    return {str(x.relative_to(folder)): x.is_file() and x.read_bytes() for x in Path(folder).rglob("*")}


@pytest.fixture(scope="module")
def pretrained():
    return bert_jax.load_model(STORED / "run")


@pytest.fixture(scope="module")
def tuned():
    return bert_jax.load_model(STORED / "tuned")


@pytest.fixture
def earlier(pretrained, tmp_path):
    return Path(bert_jax.export(pretrained, tmp_path / "out"))


@pytest.fixture
def released(tmp_path):
    """An export of release 0.1.0, whose card has no checksum."""
    return shutil.copytree(STORED / "export", tmp_path / "out")


@pytest.fixture(params=["released", "earlier"])
def any_earlier(request):
    return request.getfixturevalue(request.param)


def test_a_card_with_no_checksum_is_kept_and_all_else_is_replaced(released, tuned, tmp_path, caplog):
    card, fresh = (
        (released / "README.md").read_bytes(),
        contents(bert_jax.export(tuned, tmp_path / "fresh/out")),
    )
    found = contents(bert_jax.export(tuned, released))
    assert "has no checksum" in caplog.text
    assert found.keys() == {*fresh, "README.new.md"}
    assert (found["README.md"], found["README.new.md"]) == (card, fresh["README.md"])
    assert all(found[name] == x for name, x in fresh.items() if name not in ("README.md", "bert_jax.json"))
    (released / "README.md").unlink()
    assert contents(bert_jax.export(tuned, released)) == fresh


def test_an_unedited_card_is_refreshed(earlier, tuned, tmp_path):
    bert_jax.export(tuned, earlier)
    assert contents(earlier) == contents(bert_jax.export(tuned, tmp_path / "fresh/out"))


def test_line_ends_changed_by_git_are_no_edit(earlier, pretrained):
    (earlier / "README.md").write_bytes((earlier / "README.md").read_bytes().replace(b"\n", b"\r\n"))
    assert card_data(bert_jax.export(pretrained, earlier, license="mit")).license == "mit"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("library_name", "license: mit\nlibrary_name"),
        ("# run", "# Ours"),
        ("| corpus |", "| Tales |"),
        ("", ""),
    ],
)
def test_an_edited_card_is_kept_until_it_is_removed(any_earlier, tuned, caplog, old, new):
    earlier = any_earlier
    card = earlier / "README.md"
    card.write_text(edited := card.read_text().replace(old, new) + "Thanks to all.\n" * (not old))
    (earlier / "notes.txt").write_text("Mine.")
    for _ in range(2):
        bert_jax.export(tuned, earlier)
        assert card.read_text() == edited
    assert "has been edited" in caplog.text
    newer = (earlier / "README.new.md").read_text()
    card.unlink()
    bert_jax.export(tuned, earlier)
    assert (card.read_text(), (earlier / "notes.txt").read_text()) == (newer, "Mine.")
    assert not (earlier / "README.new.md").exists()


def test_files_of_the_earlier_model_go(any_earlier, tuned, stories, tmp_path):
    earlier = any_earlier
    tokenizer = bert_jax.train_tokenizer(stories, tmp_path / "pieces", kind="sentencepiece", vocab_size=400)
    bert_jax.change_vocabulary(tuned, earlier, tokenizer=tmp_path / "pieces")
    assert not (earlier / "vocab.txt").exists()
    assert bert_jax.load_model(earlier).tokenizer.fingerprint == tokenizer.fingerprint


def failing_at(call, monkeypatch, module, name, error):
    real, calls = getattr(module, name), itertools.count()

    def stand_in(*arguments):
        if next(calls) == call:
            raise error
        return real(*arguments)

    monkeypatch.setattr(module, name, stand_in)


@pytest.mark.parametrize("write", range(9))
def test_a_full_disk_leaves_the_earlier_export_whole(tuned, tmp_path, monkeypatch, write):
    before = contents(folder := shutil.copytree(STORED / "export", tmp_path / "out"))
    failing_at(write, monkeypatch, os, "fsync", OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(InputError, match=f"The disk is full, so {folder} could not"):
        bert_jax.export(tuned, folder)
    assert contents(folder) == before


@pytest.mark.parametrize("before", ["nothing", "released", "earlier"])
def test_after_a_kill_at_any_moment_nothing_mixed_loads_and_a_rerun_tidies_up(
    tuned, tmp_path, monkeypatch, request, before
):
    """A copy made before each rename is what `kill -9` would leave then."""
    folder, real, copies = tmp_path / "out", os.replace, []
    old = {} if before == "nothing" else contents(request.getfixturevalue(before))
    (folder / f".model.safetensors.{'0' * 32}.partial").parent.mkdir(exist_ok=True)
    (folder / f".model.safetensors.{'0' * 32}.partial").write_text("The release left these.")

    def copying(*arguments):
        copies.append(shutil.copytree(folder, tmp_path / str(len(copies)) / "out"))
        real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying)
        whole = contents(bert_jax.export(tuned, folder))
    kept = {"README.md": old["README.md"]} if before == "released" else {}  # It has no checksum.
    assert len(copies) > 2 * (len(whole) - len(kept))
    assert all(kept.items() <= contents(copy).items() for copy in [*copies, folder])
    assert not any(name.startswith(".") for name in whole)
    for copy in [copies[0], *copies[-len(whole) - 1 :]]:
        if (copy / "config.json").exists():
            assert old
            assert old.items() <= contents(copy).items()
        assert contents(bert_jax.export(tuned, copy)) == whole


def test_a_listed_file_outside_the_folder_is_left_alone(tmp_path):
    for name in ("out/1_Pooling/config.json", "out/2_Dense/config.json", "out/2_Dense/mine", "theirs"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    names = ["1_Pooling/config.json", "2_Dense/config.json", "../theirs", str(tmp_path / "theirs")]
    staging.remove(tmp_path / "out", names)
    assert set(contents(tmp_path)) == {"out", "out/2_Dense", "out/2_Dense/mine", "theirs"}


@pytest.mark.slow
@offline
def test_in_a_bucket(pretrained, tuned):
    with FakeGcs() as gcs:
        bert_jax.export(pretrained, "gs://bucket/out")
        names = set(gcs.files())
        gcs.put("gs://bucket/out/README.md", b"Mine.")
        bert_jax.export(dataclasses.replace(tuned, name="other"), "gs://bucket/out")
        assert set(gcs.files()) == names | {"gs://bucket/out/README.new.md"}
        assert gcs.files()["gs://bucket/out/README.md"] == b"Mine."
        assert bert_jax.load_model("gs://bucket/out").head == tuned.head
