import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bert_jax.config import TextConfig, TokenizerConfig
from bert_jax.data.corpus import is_corpus
from bert_jax.data.preparation import api, prepare_corpus, up_to_date, workers, workspace
from bert_jax.errors import InputError, ResumableError
from bert_jax.storage.files import as_path
from bert_jax.tokenization import train_tokenizer

# Prepares with small parts, and is killed just before the file of a given number gets its name.
KILLED = """
import itertools, os, sys
from bert_jax.data.preparation import api, parts
parts.BATCH_CHARACTERS, parts.PART_CHARACTERS, parts.UNIT_BYTES = 1000, 8000, 20_000
count, fsync = itertools.count(1), os.fsync
os.fsync = lambda file: os.kill(os.getpid(), 9) if next(count) == int(sys.argv[3]) else fsync(file)
api.prepare(sys.argv[1], sys.argv[2])
"""


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def encoded(monkeypatch):
    """The documents that this process encodes."""
    seen, encode = [], workers.encode_documents
    monkeypatch.setattr(workers, "encode_documents", lambda *args: seen.extend(args[-1]) or encode(*args))
    return seen


@pytest.mark.parametrize(("write_number", "most_left"), [(2, 400), (20, 250), (36, 0), (49, 0)])
def test_a_killed_run_goes_on_to_the_same_files(
    write_number, most_left, write, documents, tmp_path, small_parts, encoded
):
    data, out = write(documents), tmp_path / "out"
    assert (
        subprocess.run([sys.executable, "-c", KILLED, data, out, str(write_number)]).returncode
        == -signal.SIGKILL
    )
    assert not is_corpus(out)
    api.prepare(data, out)
    assert len(encoded) <= most_left
    api.prepare(data, tmp_path / "unbroken")
    assert contents(out) == contents(tmp_path / "unbroken")


def test_after_a_bad_record_is_fixed_only_its_unit_is_encoded_again(
    write, documents, tokenizer, tmp_path, small_parts, encoded
):
    data = [write(documents[:300], "a.jsonl"), write([*documents[300:], 7], "b.jsonl")]
    with pytest.raises(InputError, match=r"b\.jsonl, line 101"):
        prepare_corpus(data, tmp_path / "out", tokenizer)
    assert not is_corpus(tmp_path / "out")
    write(documents[350:], "b.jsonl")
    encoded.clear()
    assert prepare_corpus(data, tmp_path / "out", tokenizer).documents == 350
    assert encoded == documents[350:]


def edit_unseen(path, old, new):
    """Keeps the file's size and its time of modification."""
    before = os.stat(path)
    Path(path).write_text(Path(path).read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_edit_that_keeps_size_and_time_makes_a_corpus_stale(write, documents, tokenizer, tmp_path):
    prepare_corpus(data := [write(documents)], tmp_path / "out", tokenizer)
    edit_unseen(data[0], "bat", "cat")
    with pytest.raises(InputError, match="of other text"):
        prepare_corpus(data, tmp_path / "out", tokenizer)


@pytest.mark.parametrize(("new", "encoded_again"), [("bat", 50), ("cat", 350)])
def test_unfinished_work_is_kept_by_its_content(
    write, documents, tokenizer, tmp_path, small_parts, encoded, new, encoded_again
):
    data = [write(documents[:300], "a.jsonl"), write([*documents[300:], 7], "b.jsonl")]
    with pytest.raises(InputError, match="line 101"):
        prepare_corpus(data, tmp_path / "out", tokenizer)
    write(documents[350:], "b.jsonl")
    edit_unseen(data[0], "bat", new)
    encoded.clear()
    prepare_corpus(data, tmp_path / "out", tokenizer)
    assert len(encoded) == encoded_again


def test_text_that_changes_while_it_is_encoded_makes_no_corpus(write, tokenizer, tmp_path, monkeypatch):
    data, encode = [write(["Bat cat."])], workers.encode_documents
    monkeypatch.setattr(workers, "encode_documents", lambda *args: write(["Cat bat."]) and encode(*args))
    with pytest.raises(ResumableError, match="changed while it was being read"):
        prepare_corpus(data, tmp_path / "out", tokenizer)
    assert not is_corpus(tmp_path / "out")


def test_a_dead_worker_stops_the_run_as_resumable(write, documents, tokenizer, tmp_path, monkeypatch):
    def start_and_kill(start=workers._start_worker):
        (process := start()).kill()
        return process

    monkeypatch.setattr(workers, "_start_worker", start_and_kill)
    with pytest.raises(ResumableError, match="signal 9"):
        prepare_corpus([write(documents)], tmp_path / "out", tokenizer, workers=2)


def test_unchanged_or_moved_text_is_not_encoded_again(
    write, documents, tokenizer, tmp_path, encoded, monkeypatch
):
    data = write(documents)
    first = prepare_corpus([data], tmp_path / "out", tokenizer)
    encoded.clear()
    moved = shutil.copy(data, tmp_path / "moved.jsonl")
    assert prepare_corpus([moved], tmp_path / "out", tokenizer).fingerprint == first.fingerprint
    monkeypatch.delattr(up_to_date, "read_documents")
    assert prepare_corpus([moved], tmp_path / "out", tokenizer).fingerprint == first.fingerprint
    assert not encoded


def test_a_finished_corpus_that_differs_is_refused_and_kept(write, documents, tokenizer, tmp_path):
    data, out = [write(documents)], tmp_path / "out"
    prepare_corpus(data, out, tokenizer)
    before = contents(out)
    with pytest.raises(InputError, match="another tokenizer"):
        prepare_corpus(data, out, train_tokenizer(documents, TokenizerConfig()))
    with pytest.raises(InputError, match=r"text\.deduplicate=False, not True"):
        prepare_corpus(data, out, tokenizer, TextConfig(deduplicate=True))
    with pytest.raises(InputError, match=r"tokenizer\.vocab_size=50"):
        api.prepare(data, out, overrides=["tokenizer.vocab_size=50"])
    write([documents[0].replace("at", "ug"), *documents[1:]])
    with pytest.raises(InputError, match=r"other text: it was made from .*data\.jsonl"):
        prepare_corpus(data, out, tokenizer)
    assert contents(out) == before
    (out / "train-00000.tokens").unlink()
    with pytest.raises(InputError, match="has lost train-00000"):
        prepare_corpus([write(documents)], out, tokenizer)


@pytest.mark.parametrize("name", ["thesis.txt", "corpus.json", ".hidden"])
def test_a_folder_with_other_files_is_left_alone(name, write, documents, tokenizer, tmp_path):
    theirs = Path(write(["Theirs."], f"out/{name}"))
    before = contents(theirs.parent)
    with pytest.raises(InputError, match="already holds other files"):
        prepare_corpus([write(documents)], theirs.parent, tokenizer)
    with pytest.raises(InputError, match="already holds other files"):
        api.train_tokenizer(write(documents), theirs.parent)
    with pytest.raises(InputError, match="is a file"):
        prepare_corpus([write(documents)], theirs, tokenizer)
    assert contents(theirs.parent) == before


def test_two_runs_cannot_share_a_folder(write, documents, tokenizer, tmp_path):
    with workspace.claim(as_path(tmp_path / "out")) as work:
        with pytest.raises(InputError, match="Another process"):
            prepare_corpus([write(documents)], tmp_path / "out", tokenizer)
        assert work.exists()


def test_a_refusal_before_any_work_leaves_no_folder(write, tokenizer, tmp_path):
    with pytest.raises(InputError, match="line 1"):
        prepare_corpus([write([7])], tmp_path / "out", tokenizer)
    assert os.listdir(tmp_path) == ["data.jsonl"]


def test_output_inside_the_data_folder_is_not_read_as_data(write, documents, tmp_path):
    write(documents)
    api.train_tokenizer(tmp_path, tmp_path / "tokenizer")
    fingerprints = {api.prepare(tmp_path, tmp_path / name).fingerprint for name in ("a", "a", "b")}
    assert len(fingerprints) == 1
    with pytest.raises(InputError, match="is a prepared corpus"):
        api.prepare(tmp_path / "a", tmp_path / "c")
