"""A run that is unfinished or has lost its best epoch says so, and every score says what its set chose."""

import html
import json
import shutil
from pathlib import Path

import pytest

import bert_jax
from bert_jax import InputError, load_config
from bert_jax.config.task import DevSet
from bert_jax.run_folder.folder import RunFolder
from tests.interop.cards import card_data

STORED = Path(__file__).parents[1] / "stored/1"


def copied(tmp_path, name="tuned/seed-0", steps=None, **metadata):
    run = RunFolder(shutil.copytree(STORED / name, tmp_path / "run"))
    run.samples_file.unlink()  # A report then compiles nothing.
    run.update_metadata(**metadata)
    if steps:
        run.write_config(load_config(run.config(), {"train.steps": steps}))
    return run


def card_of(run, tmp_path, **options):
    return (bert_jax.export(run.path, tmp_path / "out", **options) / "README.md").read_text()


def reported(path, tmp_path):
    kinds = [found["kind"] for found in bert_jax.report(path, tmp_path / "r.html")["findings"]]
    return kinds, html.unescape((tmp_path / "r.html").read_text())


@pytest.mark.parametrize(("name", "reached"), [("run", 2), ("tuned/seed-0", 1)])
def test_an_unfinished_run_says_so_and_so_does_its_export(tmp_path, caplog, name, reached):
    run, said = copied(tmp_path, name, steps=50), f"unfinished: it reached step {reached} of 50"
    assert said in card_of(run, tmp_path)
    assert caplog.text.count(said) == 1
    bert_jax.load_model(tmp_path / "out")
    assert caplog.text.count(said) == 2
    kinds, page = reported(run.path, tmp_path)
    assert kinds[0] == "unfinished"
    assert said in page


def test_a_report_says_so_of_a_run_that_was_killed_before_it_saved(tmp_path):
    run = copied(tmp_path, "run", steps=50)
    run.checkpoints.rmtree()
    assert reported(run.path, tmp_path)[0][0] == "unfinished"


@pytest.mark.parametrize("removed", [(), ("checkpoints",), ("checkpoints", "metrics.jsonl")])
@pytest.mark.parametrize("stopped_at", [None, 1])
def test_a_finished_run_is_silent_even_if_stopped_early_or_tidied(tmp_path, caplog, stopped_at, removed):
    run = copied(tmp_path, steps=stopped_at and 50, stopped_at=stopped_at)
    for path in (run.path / name for name in removed):
        path.rmtree() if path.is_dir() else path.unlink()
    assert "unfinished" not in card_of(run, tmp_path)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("loss", ["gone", "damaged"])
def test_a_run_that_lost_its_best_epoch_says_so(tmp_path, caplog, loss):
    run = copied(tmp_path)
    run.best.rmtree() if loss == "gone" else (run.best / "1/bert_jax.json").write_text("{")
    card = card_of(run, tmp_path)
    assert f"best epoch is {loss}" in card
    assert f"best epoch is {loss}" in caplog.text
    assert "did not pick this step" in card
    assert "picked the epoch" not in card
    assert "best-lost" in reported(run.path, tmp_path)[0]


def test_a_run_whose_dev_set_picks_nothing_has_no_best_epoch_to_lose(tmp_path):
    run = copied(tmp_path, dev_set=DevSet(held_out=True, size=4, chooses=False))
    run.best.rmtree()
    assert "best epoch" not in card_of(run, tmp_path)


def test_unfinished_seeds_are_named(tmp_path, caplog):
    seeds = shutil.copytree(STORED / "tuned", tmp_path / "seeds")
    for samples in seeds.rglob("samples.json"):
        samples.unlink()
    third = RunFolder(shutil.copytree(seeds / "seed-1", seeds / "seed-2"))
    third.write_config(load_config(third.config(), {"train.steps": 9}))
    assert bert_jax.load_model(seeds).name == "seed-0"
    assert "seed-2 is unfinished" in caplog.text
    shutil.rmtree(seeds / "seed-0")
    with pytest.raises(InputError, match="the best seed's run, is gone"):
        bert_jax.load_model(seeds)
    (seeds / "seeds.json").unlink()
    with pytest.raises(InputError, match="unfinished run of several seeds"):
        bert_jax.load_model(seeds)
    found = bert_jax.report(seeds, tmp_path / "r.html")["findings"]
    assert [x["run"] for x in found if x["kind"] == "unfinished"] == ["seed-2"]


@pytest.mark.parametrize(
    ("dev_set", "role"),
    [
        (None, "picked the epoch"),
        (DevSet(held_out=False, size=500, chooses=True), "picked the epoch"),
        (DevSet(held_out=False, size=500, chooses=False), "chose nothing"),
        (DevSet(held_out=True, size=6, chooses=False), "chose nothing"),
    ],
)
def test_a_dev_score_says_what_its_set_chose(tmp_path, dev_set, role):
    run = copied(tmp_path, dev_set=dev_set)
    card, (kinds, page) = card_of(run, tmp_path), reported(run.path, tmp_path)
    assert f"## Dev scores at step 1 (this set {role})" in card
    assert "Held-out scores" not in card
    assert all(role in result.metric_name for result in card_data(tmp_path / "out").eval_results)
    assert role in page
    is_small = dev_set is None or dev_set.size == 6  # The stored run has four dev examples.
    assert ("small-dev" in kinds) == ("means little" in page) == ("means little" in card) == is_small


def test_a_report_gives_the_last_score_of_a_run_that_picks_no_epoch(tmp_path):
    run = copied(tmp_path, steps=2, dev_set=DevSet(held_out=True, size=6, chooses=False))
    lines = [{"step": n, "eval_loss": 1, "eval_accuracy": x} for n, x in ((1, 0.875), (2, 0.625))]
    (run.path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    kinds, page = reported(run.path, tmp_path)
    assert kinds == ["small-dev"]
    assert "accuracy 0.625" in page
    assert "Nothing looks wrong" not in page


def test_held_out_text_chose_nothing(tmp_path):
    run = copied(tmp_path, "run")
    assert "chose nothing" in card_of(run, tmp_path)
    assert "chose nothing" in reported(run.path, tmp_path)[1]
