"""No command changes a file that it did not write, or reads its own output as input."""

import io
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bert_jax
from bert_jax import InputError
from bert_jax.data.readers import find_sources
from bert_jax.run_folder.folder import RunFolder, RunMetadata
from bert_jax.storage.files import as_path
from bert_jax.storage.own_files import is_predictions
from bert_jax.storage.ownership import check_run_folder
from tests.support import exhaustive

STORED = Path(__file__).parents[1] / "stored/1"
MODEL, TUNED, STORIES = STORED / "export", STORED / "tuned/seed-0", STORED / "stories.jsonl"
TEXTS = ["The miller sold the red boat.", "Her cousin mended the cart."]
LABELLED = [
    {"text": f"{n} sold the {x}", "label": x} for n in ("The miller", "A sailor") for x in ("boat", "cart")
]
TUNING = {"train": LABELLED, "dev": LABELLED, "epochs": 1}
PRETRAINING = {"data.seq_len": 32, "train.batch_size": 4, "eval.max_tokens": 200}
COSTLY = "report", "pretrain", "finetune", "seeds", "compare"  # Each call takes seconds.
OTHER_NAMES = ["notes.txt", "out.txt", "out/notes.md", "out/data/mine.csv", "out/.lock", "out/README.new.md"]


@pytest.fixture(scope="module")
def commands():
    """Each writes into the folder that it is given."""
    model, tuned = bert_jax.load_model(MODEL), bert_jax.load_model(TUNED)
    return {
        "embed": lambda home: bert_jax.embed(model, TEXTS, out=home / "out.npy"),
        "predict": lambda home: bert_jax.predict(tuned, TEXTS, out=home / "out.csv"),
        "prepare": lambda home: bert_jax.prepare(STORIES, home / "out", tokenizer=model.tokenizer),
        "tokenizer": lambda home: bert_jax.train_tokenizer(STORIES, home / "out", vocab_size=100),
        "export": lambda home: bert_jax.export(model, home / "out"),
        "vocabulary": lambda home: bert_jax.change_vocabulary(model, home / "out", add=["skiff"]),
        "report": lambda home: bert_jax.report(STORED / "run", home / "out.html"),
        "pretrain": lambda home: bert_jax.pretrain(
            data=STORIES, init=MODEL, out=home / "out", steps=1, overrides=PRETRAINING
        ),
        "finetune": lambda home: bert_jax.finetune("classify", model, out=home / "out", **TUNING),
        "seeds": lambda home: bert_jax.finetune("classify", model, out=home / "out", seeds=2, **TUNING),
        "compare": lambda home: bert_jax.compare(
            model, task="classify", out=home / "out", seeds=1, random_weights=False, **TUNING
        ),
    }


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def plant(folder, names):
    """What a user might keep under these names. Those that are taken are passed over."""
    np.save(array := io.BytesIO(), np.eye(3, dtype=np.float32))
    by_suffix = {
        ".json": b'{"format_version": 1, "mine": true}',
        ".jsonl": b'{"id": 1}\n',
        ".csv": "row,text,label,score\r\n1,Mine.,boat,0.5\r\n".encode("utf-8-sig"),
        ".npy": array.getvalue(),
    }
    planted = {}
    for name in names:
        with suppress(FileExistsError, NotADirectoryError):
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(planted.setdefault(name, by_suffix.get(path.suffix, b"mine: true\n")))
    return planted


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.parametrize(
    "name",
    [
        *("embed", "predict", "prepare", "tokenizer"),
        *slow("export", "vocabulary", "report", "pretrain", "finetune"),
        *exhaustive("seeds", "compare"),
    ],
)
def test_no_command_changes_a_file_that_it_did_not_write(commands, name, tmp_path_factory):
    command, first = commands[name], tmp_path_factory.mktemp(name)
    command(first)
    written = sorted(
        x for x in contents(first) if "ocdbt" not in x and "/d/" not in x and "tfevents" not in x
    )

    def check(names, *, is_rerun):
        home = tmp_path_factory.mktemp(name)
        if is_rerun:
            shutil.copytree(first, home, dirs_exist_ok=True)
        planted = plant(home, names)
        try:
            command(home)
        except InputError:
            assert planted, "It refused its own output."
        assert {x: content for x, content in contents(home).items() if x in planted} == planted

    check([], is_rerun=True)
    for one in written:
        check([one], is_rerun=False)

    @settings(max_examples=3 if name in COSTLY else 8)
    @given(st.lists(st.sampled_from(OTHER_NAMES + written), min_size=1, max_size=3), st.booleans())
    def check_any(names, is_rerun):
        check(names, is_rerun=is_rerun)

    check_any()


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_embed_never_overwrites_its_input_under_any_name(tmp_path, link):
    (data := tmp_path / ("ships.jsonl" if link else "v.ids.jsonl")).write_text('{"text": "A boat."}\n')
    if link:
        link(data, tmp_path / "v.ids.jsonl")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="it is the input"):
        bert_jax.embed("no model is loaded", data, out=tmp_path / "v.npy")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("renames", [1, 2])
def test_vectors_are_ours_after_a_kill_between_renames_and_not_once_a_user_saves_over_them(
    commands, tmp_path, renames
):
    model = bert_jax.load_model(MODEL)
    (tmp_path / "out.npy").touch()
    bert_jax.embed(model, TEXTS[:1], out=tmp_path / "out.npy")
    earlier = contents(tmp_path)
    commands["embed"](tmp_path)
    for name in ["out.ids.jsonl", "out.npy"][renames - 1 :]:
        (tmp_path / name).write_bytes(earlier[name])
    vectors = commands["embed"](tmp_path)
    assert len(vectors) == 2
    np.save(tmp_path / "out.npy", vectors * 2)
    with pytest.raises(InputError, match=r"out\.npy would be overwritten"):
        commands["embed"](tmp_path)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
def test_predictions_in_the_datas_folder_are_never_input(tmp_path, suffix, caplog):
    (tmp_path / "new.txt").write_text("\n".join(TEXTS))
    model = bert_jax.load_model(TUNED)
    for name in ("first", "first", "second"):
        assert len(list(bert_jax.predict(model, tmp_path, out=tmp_path / f"{name}{suffix}"))) == 2
    assert f"a run or a corpus: first{suffix}" in caplog.text


@pytest.mark.parametrize(
    ("row", "is_ours"),
    [
        ({"row": 1, "text": "A.", "value": 3.2500002384185791}, True),
        ({"source_row": 1, "row": 9, "label": "a", "predicted_label": "b", "score": 1, "scores": {}}, True),
        ({"row": 1, "text": "A.", "predicted_text": "B."}, True),
        ({"row": 1, "text": "", "value": None, "blank": True}, True),
        ({"row": 1, "text": "A.", "value": 3.25}, False),
        ({"row": 1, "id": "a", "text": "A."}, False),
        ({"row": 1, "text": "A.", "label": "a", "score": 0.5}, False),
        ({"text": "A.", "label": "a", "score": 0.5, "scores": {}}, False),
    ],
)
def test_predictions_are_told_from_a_users_table(tmp_path, row, is_ours):
    (tmp_path / "table.jsonl").write_text(json.dumps(row) + "\n")
    assert is_predictions(as_path(tmp_path / "table.jsonl")) == is_ours


@pytest.mark.parametrize("output", ["run", "tuned", "corpus", "export"])
@pytest.mark.parametrize("place", ["", "out"])
def test_our_folders_among_the_data_are_not_data_but_users_files_in_them_are(tmp_path, output, place):
    shutil.copytree(STORED / output, tmp_path / place, dirs_exist_ok=True)
    mine = {tmp_path / "a.txt", tmp_path / place / "b.jsonl"}
    for path in mine:
        path.write_text("{}")
    data = tmp_path / "**" if (output, place) == ("corpus", "") else tmp_path
    assert {Path(source.name) for source in find_sources(data)} == mine


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_run_is_not_put_into_its_own_model(tmp_path, seeds):
    model = shutil.copytree(MODEL, tmp_path / "model")
    with pytest.raises(InputError, match="holds a model"):
        bert_jax.finetune("classify", model, out=model, seeds=seeds, **TUNING)
    with pytest.raises(InputError, match="holds a model"):
        bert_jax.pretrain(data=STORIES, init=model, out=model)
    assert contents(model) == contents(MODEL)


def test_a_run_shares_its_folder_with_its_data_and_with_the_tokenizer_that_it_is_given(tmp_path):
    plant(tmp_path, ["data/train.csv", "tensorboard/events", "notes.md"])
    check_run_folder(as_path(tmp_path), finetuning=True)
    tokenizer = shutil.copytree(STORED / "run/tokenizer", tmp_path / "tokenizer")
    check_run_folder(as_path(tmp_path), finetuning=False, given=[tokenizer])
    with pytest.raises(InputError, match="`tokenizer` would be overwritten"):
        check_run_folder(as_path(tmp_path), finetuning=False)


def test_a_second_try_at_a_run_that_never_started_removes_only_what_the_first_made(tmp_path):
    planted = plant(out := tmp_path / "out", ["data/mine.csv"])
    shutil.copytree(STORED / "corpus", out / "data/train-0")
    RunFolder(out).write_metadata(RunMetadata(setup={"seed": 7}))
    with pytest.raises(InputError, match="does not exist"):
        bert_jax.pretrain("bert-tiny", data=tmp_path / "typo.txt", out=out)
    assert {name: content for name, content in contents(out).items() if name != "run.json"} == planted


def test_a_users_tokenizer_is_not_taken_for_a_half_written_one(tmp_path):
    planted = plant(tmp_path, ["tokenizer_config.json", "vocab.txt"])
    with pytest.raises(InputError, match="would be overwritten"):
        bert_jax.train_tokenizer(STORIES, tmp_path, vocab_size=100)
    assert contents(tmp_path) == planted


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_predictions_that_were_corrected_in_place_are_kept(tmp_path, suffix):
    tuned, out = bert_jax.load_model(TUNED), tmp_path / f"predicted{suffix}"
    for texts in (TEXTS[:1], TEXTS):
        bert_jax.predict(tuned, texts, out=out)
    out.write_bytes(corrected := out.read_bytes().replace(b"mended the cart", b"mended a cart"))
    with pytest.raises(InputError, match="has been changed since"):
        bert_jax.predict(tuned, TEXTS, out=out)
    assert out.read_bytes() == corrected
    out.unlink()
    assert len(list(bert_jax.predict(tuned, TEXTS, out=out))) == 2
