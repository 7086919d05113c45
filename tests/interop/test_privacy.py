"""No local path leaves the machine: a planted folder's name is in no byte of an export or a report."""

import dataclasses
import getpass
import json
import shutil
from pathlib import Path

import pytest

import bert_jax
from bert_jax import load_config
from bert_jax.config import Config
from bert_jax.config.loading import flatten, settings_of
from bert_jax.interop.formats import FORMATS
from bert_jax.interop.privacy import TEXT_SETTINGS, hub_names, last_part, public_settings
from bert_jax.run_folder.folder import RunFolder
from tests.interop.cards import card_data
from tests.support import SMALL_RUN, write_stories

STORED = Path(__file__).parents[1] / "stored/1"
SECRET = "merger-plans"
PLANTED = {
    "init": f"{SECRET}/base",
    "tokenizer.source": f"~/{SECRET}/tokenizer.json",
    "data.paths": [f"{SECRET}/staff.csv", f"/srv/{SECRET}/**/*.txt", f"gs://{SECRET}", f"tfds:{SECRET}/set"],
    "data.eval_paths": [f"gs://{SECRET}/dev.csv", f"../{SECRET}/dev/", f"{SECRET}/."],
    "objective.teacher": f"{SECRET}/teacher@v2",
    "eval.probe": f"{SECRET}/probe.csv",
    "task.miner": f"{SECRET}/miner",
}


def files_with(folder, *words):
    found = [x for x in Path(folder).rglob("*") if x.is_file()]
    assert found
    return [x.name for x in found if any(word.encode() in x.read_bytes() for word in words)]


def planted_run(name, folder):
    run = RunFolder(shutil.copytree(STORED / name, folder))
    settings = PLANTED | {"objective.softmax_samples": None}
    run.write_config(load_config(run.config(), settings))
    return run


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    repository = tmp_path / "hub/models--lab--nordic"
    snapshot = shutil.copytree(STORED / "export", repository / "snapshots" / ("a" * 40))
    for revision in ("main", "v2", "refs/pr/3"):
        (repository / "refs" / revision).parent.mkdir(parents=True, exist_ok=True)
        (repository / "refs" / revision).write_text(snapshot.name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("a/b.csv", "b.csv"),
        ("/a/b/", "b"),
        ("a/**/*.txt", "*.txt"),
        (".", "."),
        ("a/..", ".."),
        ("/", "/"),
        ("~", "~"),
        (f"~{getpass.getuser()}/", "~"),
        ("~notes.txt", "~notes.txt"),
        ("gs://a/", "a bucket"),
        ("gs://a/b", "b"),
        ("tfds:gs://a/b@train", "tfds:b@train"),
    ],
)
def test_a_path_is_cut_to_its_last_part_and_then_stays(path, shown):
    assert last_part(path) == last_part(shown) == shown


def test_any_setting_is_a_path_unless_it_is_listed_as_text():
    settings = {"next_year": {"lexicon": f"{SECRET}/words", "parts": [{"file": f"{SECRET}/one"}]}}
    assert SECRET not in json.dumps(public_settings(settings, ()))
    assert set(TEXT_SETTINGS) <= settings_of(Config()).keys()
    words = {"task.labels": ["n/a", "yes/no"], "task.prefix": "en/de: ", "text.delimiter": "/"}
    shown = flatten(public_settings(load_config(Config(), words).model_dump(mode="json"), ()))
    assert {key: shown[key] for key in words} == words


def test_only_a_name_from_the_hub_keeps_its_owner(hub_cache, tmp_path, monkeypatch):
    def shown(name):
        return public_settings({"init": name}, ())["init"]

    for name in ("lab/nordic", "lab/nordic@refs/pr/3"):
        assert shown(name) == name
    assert shown("lab/baltic") == "baltic"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab/nordic").mkdir(parents=True)  # A folder outranks the Hub.
    assert shown("lab/nordic") == "nordic"


def test_a_run_remembers_its_hub_names_on_another_machine(hub_cache, tmp_path):
    run = RunFolder(shutil.copytree(STORED / "tuned/seed-0", tmp_path / "run"))
    run.write_config(config := load_config(run.config(), {"init": "lab/nordic@v2"}))
    run.update_metadata(hub_names=hub_names(config))
    shutil.rmtree(hub_cache)
    first = bert_jax.export(run.path, tmp_path / "first")
    for folder in (first, bert_jax.export(first, tmp_path / "second")):
        assert card_data(folder).base_model == "lab/nordic"
        assert json.loads((folder / "bert_jax.json").read_text())["history"]["config"]["init"] == config.init


@pytest.mark.parametrize(
    "format", [pytest.param(x, marks=[pytest.mark.slow] * (x == "onnx")) for x in FORMATS]
)
@pytest.mark.parametrize("name", ["run", "tuned/seed-0"])
def test_no_exported_file_has_a_local_folder(tmp_path, name, format):
    run = planted_run(name, tmp_path / SECRET / "run")
    out = bert_jax.export(run.path, tmp_path / SECRET / "out", format=format)
    assert files_with(out, SECRET, tmp_path.name) == []
    assert files_with(out, "staff.csv") != []
    assert card_data(out).base_model is None


def test_the_paths_in_an_earlier_export_are_cut_when_it_is_exported_again(tmp_path):
    earlier = shutil.copytree(STORED / "export", tmp_path / SECRET / "earlier")
    stored = json.loads((earlier / "bert_jax.json").read_text())
    stored["history"]["config"]["data"]["paths"] = [f"{SECRET}/staff.csv"]
    (earlier / "bert_jax.json").write_text(json.dumps(stored))
    named = dataclasses.replace(bert_jax.load_model(earlier), name=f"{SECRET}/earlier")
    for model in (earlier, named):
        assert files_with(bert_jax.export(model, tmp_path / "out"), SECRET) == []
    bert_jax.change_vocabulary(earlier, tmp_path / "wider", add=["dinghy"])
    assert files_with(tmp_path / "wider", SECRET) == []


def test_a_report_has_no_local_folder(tmp_path):
    tuned = planted_run("tuned/seed-0", tmp_path / SECRET / "run")
    error = {"location": f"/srv/{SECRET}/dev.csv, line 3", "id": f"/srv/{SECRET}/7.txt", "text": ["A boat."]}
    errors = [error | {"label": "boat", "prediction": "cart", "score": 0.6}]
    tuned.breakdown_file.write_text(json.dumps({"step": 1, "errors": errors}))
    tuned.samples_file.unlink()
    damaged = RunFolder(shutil.copytree(STORED / "run", tmp_path / "other" / "run"))
    (damaged.checkpoints / "2/bert_jax.json").unlink()
    found = bert_jax.report([tuned.path, damaged.path], tmp_path / "pages/r.html")["findings"]
    assert files_with(tmp_path / "pages", SECRET, tmp_path.name, "other/") == []
    assert "dev.csv, line 3" in (tmp_path / "pages/r.html").read_text()
    assert ("run (2)", "damaged") in [(x["run"], x["kind"]) for x in found]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_real_runs_from_private_folders_leave_none_of_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(SECRET).mkdir()
    write_stories(Path(SECRET, "stories.jsonl"))
    Path(SECRET, "recipe.yaml").write_text(
        json.dumps({"tokenizer": {"kind": "sentencepiece", "vocab_size": 60}})
    )
    rows = [f"A sailor sold the {thing} {n}.,{thing}" for n in range(20) for thing in ("boat", "cart")]
    Path(SECRET, "labels.csv").write_text("\n".join(["text,label", *rows]))
    base, tuned = f"{SECRET}/base", f"{SECRET}/tuned"
    bert_jax.pretrain(
        f"{SECRET}/recipe.yaml", data=f"{SECRET}/*.jsonl", out=base, steps=1, overrides=SMALL_RUN
    )
    bert_jax.finetune("classify", base, train=f"{SECRET}/labels.csv", out=tuned, epochs=1)
    for run in (base, tuned):
        bert_jax.export(run, f"public/{Path(run).name}")
    bert_jax.report([base, tuned], "public/report.html")
    assert files_with("public", SECRET, tmp_path.name) == []
