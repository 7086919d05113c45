"""A copy of users' text is as private as the original."""

import os
import shutil
import stat
from pathlib import Path

import pytest

import bert_jax
from bert_jax.storage.files import as_path, write_text
from bert_jax.storage.privacy import as_private_as

STORED = Path(__file__).parents[1] / "stored/1"


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    assert os.umask(before) == 0o022


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("of_folder", "of_file", "out", "expected"),
    [
        (0o755, 0o644, "copy", 0o644),
        (0o755, 0o640, "copy", 0o640),
        (0o755, 0o600, "copy", 0o600),
        (0o700, 0o644, "copy", 0o600),
        (0o750, 0o644, "new/copy", 0o640),
        (0o700, 0o644, "letters/copy", 0o644),
    ],
)
@pytest.mark.parametrize("source", ["letters", "letters/*.txt", "link.txt"])
def test_whoever_cannot_read_the_source_cannot_read_the_copy(
    tmp_path, of_folder, of_file, out, expected, source
):
    (tmp_path / "letters").mkdir(of_folder)
    (tmp_path / "letters/ada.txt").touch(of_file)
    (tmp_path / "link.txt").symlink_to("letters/ada.txt")
    with as_private_as([tmp_path / source], tmp_path / out):
        write_text(as_path(tmp_path / out), "Dear Ada")
    assert mode(tmp_path / out) == expected


def test_a_private_output_stays_private_when_it_is_replaced(tmp_path):
    (tmp_path / "file").touch(0o600)
    write_text(as_path(tmp_path / "file"), "new")
    weights = Path(bert_jax.export(STORED / "export", tmp_path / "model"), "model.safetensors")
    assert mode(weights) == 0o644
    weights.chmod(0o600)
    bert_jax.export(STORED / "export", tmp_path / "model")
    assert mode(tmp_path / "file") == mode(weights) == 0o600


def open_to_others(folder):
    assert any(path.is_file() for path in folder.rglob("*"))
    return [path for path in folder.rglob("*") if mode(path) & 0o077]


@pytest.mark.slow
def test_corpora_vectors_and_predictions_of_private_text_are_private(tmp_path):
    (text := Path(shutil.copy(STORED / "stories.jsonl", tmp_path))).chmod(0o600)
    (out := tmp_path / "out").mkdir()
    bert_jax.prepare(text, out / "corpus", tokenizer=STORED / "export")
    bert_jax.embed(STORED / "export", text, out=out / "vectors.npy")
    bert_jax.predict(STORED / "tuned", text, out=out / "new/labels.csv")
    assert [path.name for path in open_to_others(out)] == ["new"]


@pytest.mark.slow
def test_runs_and_reports_of_private_text_are_private(tmp_path):
    (text := Path(shutil.copy(STORED / "stories.jsonl", tmp_path))).chmod(0o600)
    (table := tmp_path / "table.csv").touch(0o600)
    table.write_text("text,label\nThe red boat,boat\nA blue boat,boat\nThe red cart,cart\nA blue cart,cart\n")
    (out := tmp_path / "out").mkdir()
    settings = {"data.seq_len": 32, "train.batch_size": 4, "eval.max_tokens": 200}
    run = bert_jax.pretrain(data=text, init=STORED / "export", out=out / "run", steps=1, overrides=settings)
    bert_jax.finetune("classify", STORED / "export", train=table, dev=table, out=out / "tuned", epochs=1)
    bert_jax.report(run, out / "report.html")
    assert [
        path
        for path in open_to_others(out)
        if not any(mode(x) == 0o700 for x in path.parents[: -len(out.parts)])
    ] == []
