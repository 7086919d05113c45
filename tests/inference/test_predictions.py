"""`predict --out`, and how predictions are tied to their inputs."""

import csv
import datetime
import json
import math
import resource
import signal

import numpy as np
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bert_jax
from bert_jax import InputError
from bert_jax.cli.main import main
from bert_jax.data.labelled.examples import Example
from bert_jax.inference.jax_backend import JaxBackend
from bert_jax.inference.prediction_file import PredictionFile
from tests.support import untrained

SUFFIXES = ".csv", ".tsv", ".jsonl", ".parquet"


def rows_in(path):
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    if path.suffix == ".jsonl":
        return list(map(json.loads, path.read_bytes().splitlines()))
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))


def written(path, records, prediction=(("value", -1.5),)):
    PredictionFile(path).write(
        (record, {"row": n, **dict(prediction)}) for n, record in enumerate(records, 1)
    )
    return rows_in(path)


@pytest.fixture(scope="module")
def classifier(story_corpus):
    return untrained(story_corpus.tokenizer, settings={"model.num_layers": 1}, task="classify")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_inputs_columns_stand_beside_the_prediction_and_rows_keep_their_numbers(
    classifier, tmp_path, suffix
):
    data, out = tmp_path / "new.csv", tmp_path / f"out{suffix}"
    data.write_text('id,text,label\n007,"The red, old boat",港\n,,\n8,a,b,c\n009,A cart,cart\n')
    overrides = ["text.skip_bad_records=true"]
    expected = list(bert_jax.predict(classifier, data, overrides=overrides))
    assert [(p["row"], p["id"]) for p in expected] == [(1, "007"), (4, "009")]
    assert list(bert_jax.predict(classifier, data, out=out, overrides=overrides)) == expected
    rows = rows_in(out)
    assert list(rows[0])[:6] == ["row", "id", "text", "label", "predicted_label", "score"]
    assert [(int(row["row"]), row["id"], row["text"], row["label"]) for row in rows] == [
        (1, "007", "The red, old boat", "港"),
        (4, "009", "A cart", "cart"),
    ]
    for row, prediction in zip(rows, expected, strict=True):
        assert (row["predicted_label"], float(row["score"])) == (prediction["label"], prediction["score"])
        assert float(row.get("scores.cart") or row["scores"]["cart"]) == prediction["scores"]["cart"]


@pytest.mark.parametrize(
    ("task", "record", "key"),
    [
        ("regress", {"text": "A boat"}, "value"),
        ("multilabel", {"text": "A boat"}, "labels"),
        ("tag", {"text": "The miller, a sailor"}, "entities"),
        ("qa", {"question": "Who?", "context": "The miller sold it."}, "answer"),
        (None, {"text": "A [MASK] boat"}, "masks"),
    ],
)
@pytest.mark.slow
def test_every_task_writes_every_format(story_corpus, tmp_path, task, record, key):
    model = untrained(story_corpus.tokenizer, settings={"model.num_layers": 1}, task=task)
    for suffix in SUFFIXES:
        (prediction,) = bert_jax.predict(model, [record], out=tmp_path / f"out{suffix}")
        (row,) = rows_in(tmp_path / f"out{suffix}")
        assert record.items() <= row.items()
        assert row[key] in (prediction[key], json.dumps(prediction[key], ensure_ascii=False))


def test_predictions_name_their_file_where_there_are_several(classifier, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text("A red boat")
    found = [(p["row"], p["file"]) for p in bert_jax.predict(classifier, tmp_path)]
    assert found == [(1, str(tmp_path / "a.txt")), (2, str(tmp_path / "b.txt"))]


def test_the_command_reports_its_file_and_never_overwrites_its_data(
    classifier, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("bert_jax.inference.serving.load_model", lambda name: classifier)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "new.csv").write_text(content := "text\nA red boat\nA cart\n")
    (tmp_path / "link.csv").symlink_to("new.csv")
    for data, out in [
        ("new.csv", "./new.csv"),
        ("new.csv", "link.csv"),
        (".", "new.csv"),
        ("new.csv", "a.xls"),
    ]:
        assert main(["predict", "model", "--data", data, "--out", out]) == 2
        assert (f"--out is {out}" if "xls" in out else "it is the input") in capsys.readouterr().err
    assert (tmp_path / "new.csv").read_text() == content
    assert main(["predict", "model", "--data", "new.csv", "--out", "made/out.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"out": "made/out.csv", "rows": 2}


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers(tmp_path, suffix):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@A1", "\t=1", "\r=1", " =1", "-1e3*A1"]
    others = ["-5", "+1.5e3", "-4,5", "-", "a=b", "é港"]
    out = tmp_path / f"out{suffix}"
    rows = written(out, [{"=name": x} for x in formulas + others], {"label": "=good", "value": -1.5})
    assert [row["'=name"] for row in rows] == [f"'{x}" for x in formulas] + others
    assert (rows[0]["label"], rows[0]["value"]) == ("'=good", "-1.5")
    assert out.read_bytes().count(b"\xef\xbb\xbf") == 1
    assert out.read_bytes().startswith(b"\xef\xbb\xbf")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(SUFFIXES), st.lists(st.text('a港 ,;\t"\r\n\\\u2028').map("x{}".format), min_size=1))
def test_any_text_is_read_back(tmp_path, suffix, texts):
    assert [row["text"] for row in written(tmp_path / f"out{suffix}", [{"text": x} for x in texts])] == texts


def test_late_columns_and_types_are_kept_and_a_clash_loses_neither(tmp_path, monkeypatch):
    monkeypatch.setattr("bert_jax.inference.prediction_file._BYTES_AT_ONCE", 1)
    day = datetime.date(2024, 5, 17)
    records = [
        {"n": 1, "mixed": 1, "list": [], "day": float("nan"), "empty": {}},
        {"n": np.float32(2.5), "mixed": "a\ud83d", "list": np.arange(2), "day": day, "Value": 3, "row": "r"},
    ]
    first = {"source_row": 1, "n": 1.0, "mixed": "1", "list": [], "day": None, "empty": "{}"}
    second = {"source_row": 2, "n": 2.5, "mixed": "a\\ud83d", "list": [0, 1], "day": day, "empty": None}
    assert written(tmp_path / "out.parquet", records) == [
        first | {"Value": None, "row": None, "predicted_value": -1.5},
        second | {"Value": 3, "row": "r", "predicted_value": -1.5},
    ]
    assert [row["predicted_value"] for row in written(tmp_path / "out.jsonl", records)] == [-1.5, -1.5]
    row = written(tmp_path / "out.csv", records)[1]
    assert (row["list"], row["day"], row["Value"]) == ("[0, 1]", "2024-05-17", "3")


def test_thousands_of_scores_are_left_to_json_lines(tmp_path, caplog):
    prediction = {"label": "7", "scores": dict.fromkeys(map(str, range(1001)), 0.001)}
    assert written(tmp_path / "out.csv", [{}] * 2, prediction)[0] == {"row": "1", "label": "7"}
    assert caplog.text.count("1,001 columns") == 1
    assert written(tmp_path / "out.jsonl", [{}], prediction) == [{"row": 1} | prediction]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("rows", [1, 1000])  # The write fails at the end, or while rows are being added.
def test_a_failed_write_gives_one_message_and_leaves_the_earlier_file(tmp_path, suffix, rows):
    written(out := tmp_path / f"out{suffix}", [{"text": "earlier"}])
    earlier = out.read_bytes()
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(InputError, match=r"Cannot write .*out"):
            written(out, [{"text": "A red boat. " * 20}] * rows)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [(out.name, earlier)]


def test_few_inputs_are_held_at_once_where_classes_are_many_or_texts_are_long(classifier, monkeypatch):
    sizes = []

    def head(_, model, speed):
        return lambda chunks: sizes.append(len(chunks)) or [np.zeros(model.outputs)] * len(chunks)

    monkeypatch.setattr(JaxBackend, "head", head)
    many = classifier.head.model_copy(update={"labels": tuple(f"c{n}" for n in range(50_000))})
    wide = type(classifier)("wide", classifier.config, {}, classifier.tokenizer, head=many)
    for model, text, count in [(wide, "boat", 700), (classifier, "boat " * 200_000, 5)]:
        predictor, examples = model.as_predictor(()), [Example("", (text,))] * count
        assert (
            len(list(predictor._run(*predictor._configured(model.settings((), "predict")), examples)))
            == count
        )
    assert sizes == [320, 320, 60, *(count * math.ceil(200_000 / 62) for count in (2, 2, 1))]
