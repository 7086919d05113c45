import json

import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.cli.main import main
from bert_jax.interop.formats.onnx import int8
from bert_jax.interop.run_samples import sample_inputs
from tests.support import untrained

pytest.importorskip("onnxruntime")

THINGS = "boat", "cart", "other"
ROWS = [
    {"says": f"The {who} sold the {colour} {thing}.", "kind": thing}
    for who in ("miller", "sailor", "judge")
    for colour in ("red", "blue", "green")
    for thing in THINGS
]
COLUMNS = {"task.text_column": "says", "task.label_column": "kind"}
INT8 = {"format": "onnx", "quantize": "int8"}


def scores_in(folder):
    return json.loads((folder / "bert_jax.json").read_text())["export_scores"]


@pytest.fixture(scope="module")
def classifier(story_corpus):
    return untrained(story_corpus.tokenizer, task="classify")


def test_the_command_shows_what_evaluate_gives_for_the_model_and_its_export(classifier, tmp_path, capsys):
    source, out, data = (
        bert_jax.export(classifier, tmp_path / "hf"),
        tmp_path / "out",
        tmp_path / "test.jsonl",
    )
    data.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    command = ["export", str(source), "--out", str(out), "--format", "onnx", "--quantize", "int8"]
    command += ["--data", str(data), "--set", *(f"{key}={x}" for key, x in COLUMNS.items())]
    assert not main([*command, "--json"])
    result = json.loads(capsys.readouterr().out)
    for side, model in (("before", classifier), ("after", out)):
        expected = bert_jax.evaluate(model, data, overrides=COLUMNS)
        for name in ("accuracy", "ece", "examples"):
            assert result[side][name] == pytest.approx(expected[name], abs=1e-6)
    assert result["before"]["ece"] != result["after"]["ece"]
    assert result["after"]["bytes"] == (out / "model.onnx").stat().st_size < result["before"]["bytes"]
    card, cells = (
        (out / "README.md").read_text(),
        [f"{result[x]['accuracy']:.4f}" for x in ("before", "after")],
    )
    assert f"| accuracy | {' | '.join(cells)} |" in card
    assert "test.jsonl" in card
    for text in (card, (out / "bert_jax.json").read_text()):
        assert "miller" not in text
        assert str(tmp_path) not in text
    assert not main(command)  # The card still counts as unedited.
    assert ["accuracy", *cells] in map(str.split, capsys.readouterr().out.splitlines())
    assert not (out / "README.new.md").exists()


def test_drift_is_measured_on_the_data_which_may_be_an_iterator(classifier, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(int8, "check_drift", lambda *arguments: seen.extend(arguments[3]) or 0.0)
    out = bert_jax.export(classifier, tmp_path, **INT8, data=iter(ROWS), overrides=COLUMNS)
    expected = {tuple(classifier.tokenizer.encode(row["says"])) for row in ROWS}
    assert {tuple(chunk.ids[1:-1]) for chunk in seen} == expected
    assert scores_in(out)["after"]["examples"] == len(ROWS)


def test_bad_data_is_refused_before_the_graph_is_built(classifier, tmp_path, monkeypatch):
    monkeypatch.delattr("bert_jax.interop.formats.onnx.graph.onnx_model")
    for options, message in [
        ({"data": tmp_path / "absent.csv"}, "absent.csv"),
        ({"data": [{"text": "A boat.", "label": "ship"}]}, "ship"),
        ({"overrides": COLUMNS}, "Give --data"),
    ]:
        with pytest.raises(InputError, match=message):
            bert_jax.export(classifier, tmp_path / "out", **INT8, **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_an_encoder_is_scored_on_plain_text_and_on_pairs(story_corpus, stories, tmp_path):
    model = untrained(story_corpus.tokenizer)
    pairs = [
        {"sentence1": a["says"], "sentence2": b["says"], "score": n % 5}
        for n, (a, b) in enumerate(zip(ROWS, ROWS[::-1], strict=True))
    ]
    for data, names in ((stories, ("mlm_loss", "mlm_accuracy")), (pairs, ("pearson",))):
        scores = scores_in(bert_jax.export(model, tmp_path, format="onnx", data=data))
        assert [scores["after"][x] for x in names] == pytest.approx(
            [scores["before"][x] for x in names], abs=1e-3
        )


def test_a_run_lends_its_samples(classifier, pytestconfig):
    run = pytestconfig.rootpath / "tests/stored/1/tuned"
    texts = [classifier.tokenizer.decode(chunk.ids[1:-1]) for chunk in sample_inputs(run, classifier)]
    assert len(texts) == 4
    assert texts[0].lower() == "the red boat"
    assert sample_inputs("someone/model", classifier) == sample_inputs(classifier, classifier) == []
