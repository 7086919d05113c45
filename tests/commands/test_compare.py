import dataclasses
import hashlib
import json
import shutil
import statistics

import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.cli.finetuning import comparison_table
from bert_jax.cli.main import main
from bert_jax.commands.comparison.protocol import ScoredAfterwards, choose_protocol
from bert_jax.commands.comparison.suite import SuiteTask, read_suite
from tests.embedders import embedding_model
from tests.runs.test_finetune_resuming import RECORDS, records

THINGS = "boat", "cart"
TASK = "{task: classify, train: things.csv}"


@pytest.fixture
def things(tmp_path):
    rows = (f"The miller sold {n} of the {THINGS[n % 2]},{THINGS[n % 2]},{n % 2 + 0.5}\n" for n in range(60))
    (tmp_path / "things.csv").write_text("text,label,price\n" + "".join(rows))
    return tmp_path / "things.csv"


def suite(folder, text):
    (folder / "suite.yaml").write_text(text)
    return folder / "suite.yaml"


@pytest.mark.parametrize(
    "text",
    [
        "sales: {task: classify, train: a.csv, metric: f1, set: {seed: 3, data.seq_len: 16}}",
        "tasks:\n- {name: sales, task: classify, train: a.csv, metric: f1, set: [seed=3, data.seq_len=16]}",
    ],
)
def test_a_suites_paths_start_beside_it_and_flags_outrank_it(tmp_path, text):
    (task,) = read_suite(suite(tmp_path, text), {"seed": 1})
    assert (task.name, task.train, task.dev) == ("sales", str(tmp_path / "a.csv"), None)
    assert task.overrides == {"seed": 1, "data.seq_len": 16, "task.metric": "f1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "an entry for each task"),
        ("task: classify\ntrain: things.csv", "an entry for each task"),
        ("a: {task: classify}", "`train`"),
        ("a: {task: classify, train: things.csv, test: things.csv}", "the key `test`"),
        ("a: {task: classify, train: things.csv, set: 3}", "`set` of `a`"),
        ("a: {task: ner, train: things.csv}", "task.name is 'ner'"),
        (f"- {TASK}\n- {TASK}", "2 tasks of the suite are called `classify`"),
        (f"a: {TASK}\nb: {{task: classify, train: absent.csv}}", "on b: .*absent.csv"),
        (f"a: {TASK}\nb: {{task: classify, train: things.csv, metric: pearson}}", "on b: task.metric"),
    ],
)
def test_a_bad_suite_is_refused_before_any_run(small_bert, things, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        bert_jax.compare(small_bert, suite=suite(tmp_path, text), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_bad_models_and_flags_are_refused_before_any_run(small_bert, things, tmp_path):
    good = {"models": [small_bert], "task": "classify", "train": things, "out": tmp_path / "out"}
    for options, message in (
        ({"models": [small_bert, tmp_path / "absent"]}, "absent does not exist"),
        ({"models": []}, "no model"),
        ({"seeds": 0}, "at least 1"),
        ({"train": None}, "Give --task and --train"),
        ({"suite": things}, "Leave out --task"),
        ({"out": things}, "is a file"),
    ):
        with pytest.raises(InputError, match=message):
            bert_jax.compare(**good | options)
        assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_table_has_the_runs_scores_and_only_what_is_new_is_run(small_bert, things, tmp_path, capsys):
    tasks = f"kind: {TASK}\nprice: {{task: regress, train: things.csv, set: {{task.label_column: price}}}}"
    options = {"suite": suite(tmp_path, tasks), "out": tmp_path / "out", "epochs": 1}
    flags = [f"--{flag}={value}" for flag, value in options.items()]
    assert main(["compare", str(small_bert), *flags, "--seeds=1", "--json"]) == 0
    first = json.loads(capsys.readouterr().out)
    model, blank, counted, constant = first["rows"]
    assert [row["model"] for row in (blank, counted, constant)] == [
        "random weights",
        "bag of words",
        "constant answer",
    ]
    assert blank["parameters"] == model["parameters"]
    assert blank["tasks"]["price"]["mean"] != model["tasks"]["price"]["mean"]
    assert counted["mean"] == pytest.approx(1, abs=0.01)

    logs = {path: path.read_bytes() for path in (tmp_path / "out").rglob("metrics.jsonl")}
    second = bert_jax.compare(small_bert, **options, seeds=2, random_weights=False)
    assert all(path.read_bytes() == content for path, content in logs.items())
    cell = second["rows"][0]["tasks"]["price"]
    logged = [
        json.loads(path.read_text().splitlines()[-1])["eval_pearson"]
        for path in sorted((tmp_path / "out/price").glob("small*/seed-*/metrics.jsonl"))
    ]
    assert cell["scores"] == pytest.approx(logged)
    assert cell["spread"] == pytest.approx(statistics.stdev(logged), abs=1e-6)
    assert f"{cell['mean']:.3f} ± {cell['spread']:.3f}" in comparison_table(second)

    loaded = bert_jax.load_model(small_bert)
    trained_on = dataclasses.replace(loaded, params={name: 2 * x for name, x in loaded.params.items()})
    third = bert_jax.compare(trained_on, **options, seeds=1, random_weights=False)
    assert third["rows"][0]["tasks"]["price"]["mean"] != model["tasks"]["price"]["mean"]


def sales(count, first=0, labels=THINGS):
    return [
        {
            "text": f"The miller sold {'a ' * (n % 20)}{'red ' * (n // 20)}{THINGS[n % 2]}",
            "label": labels[n % 2],
        }
        for n in range(first, first + count)
    ]


@pytest.mark.parametrize(
    ("train", "dev", "tenth_picks"), [(300, 40, True), (200, 40, False), (6, 40, False), (300, 0, False)]
)
def test_the_set_that_is_scored_is_never_one_that_picks(small_bert, train, dev, tenth_picks):
    task = SuiteTask("sales", "classify", sales(train), sales(dev, 300) or None, {})
    protocol = choose_protocol(task, bert_jax.load_model(small_bert))
    assert isinstance(protocol, ScoredAfterwards) == tenth_picks
    assert protocol.task.overrides.get("task.keep_last", False) != tenth_picks


def test_a_users_comparison_json_is_kept(small_bert, things, tmp_path):
    (tmp_path / "comparison.json").write_text("[1]")
    with pytest.raises(InputError, match="would be overwritten"):
        bert_jax.compare(small_bert, task="classify", train=things, out=tmp_path)
    assert (tmp_path / "comparison.json").read_text() == "[1]"


@pytest.mark.slow
def test_a_tenth_picks_the_epoch_and_models_and_baselines_are_scored_on_the_dev_file(small_bert, tmp_path):
    def compare(dev, **settings):
        settings |= {"train.learning_rate": 5e-3, "train.steps": 60}
        options = {"task": "classify", "train": sales(300), "seeds": 1, "random_weights": False}
        return bert_jax.compare(small_bert, **options, dev=dev, out=tmp_path, overrides=settings)

    # A quarter of these labels contradict the training data, which a set that picked would not let pass.
    result = compare(sales(30, 300) + sales(10, 330, THINGS[::-1]))
    cell, frozen, counted, constant = (row["tasks"]["classify"] for row in result["rows"])
    assert (cell["mean"], frozen["mean"], counted["mean"], constant["mean"]) == (0.75, 0.75, 0.75, 0.5)
    assert (cell["scored_on"]["size"], cell["scored_on"]["chooses"], cell["picked_by"]["size"]) == (
        40,
        False,
        30,
    )
    assert "That set chose nothing: 30 examples held out" in comparison_table(result)

    again = compare(sales(40, 300))["rows"][0]["tasks"]["classify"]
    assert (again["mean"], again["out"]) == (1, cell["out"])
    with pytest.raises(InputError, match=r"different run: train\.warmup was"):
        compare(sales(40, 300), **{"train.warmup": 0.5})


@pytest.mark.slow
@pytest.mark.exhaustive
def test_edited_pooling_gets_new_runs_also_in_the_folder_of_a_release(story_corpus, tmp_path, caplog):
    def compare(**declared):
        bert_jax.export(
            embedding_model(story_corpus.tokenizer, seq_len=64, **declared), tmp_path / "embedder"
        )
        result = bert_jax.compare(tmp_path / "embedder", **options, seeds=1, random_weights=False)
        return result["rows"][0]["tasks"]["embed"]

    options = {"task": "embed", "train": records("embed", "scored", 60), "out": tmp_path / "out", "epochs": 1}
    first = compare()
    assert (first["scored_on"]["chooses"], first["picked_by"]) == (False, None)
    assert compare() == first
    assert "has changed" not in caplog.text
    assert compare(pooling=("max",))["out"] != first["out"]
    assert "embedder has changed since its runs" in caplog.text

    # Release 0.2.0 named the folder by a hash of the tokenizer, the config and the weights alone.
    shutil.rmtree(options["out"])
    model = bert_jax.load_model(tmp_path / "embedder")
    hashed = [
        model.tokenizer.fingerprint.encode(),
        model.config.model_dump_json(exclude_defaults=True).encode(),
    ]
    hashed += [model.params[name].tobytes() for name in sorted(model.params)]
    old = options["out"] / f"embed/embedder-{hashlib.sha256(b''.join(hashed)).hexdigest()[:8]}/seed-0"
    bert_jax.finetune("embed", model, train=options["train"], out=old, epochs=1)
    assert compare(pooling=("max",))["out"] == str(old)
    assert compare(pooling=("cls",))["out"] != str(old)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(("task", "kind"), [("multilabel", "texts"), ("qa", "spans"), ("regress", "texts")])
def test_the_final_score_has_the_thresholds_of_the_run(small_bert, tmp_path, task, kind):
    made = [RECORDS[task][kind](x["text"], x["label"]) for x in sales(360)]
    train, dev = made[:320], made[320:]
    options = {"seeds": 1, "random_weights": False, "overrides": {"train.steps": 2}}
    result = bert_jax.compare(small_bert, task=task, train=train, dev=dev, out=tmp_path, **options)
    cell, counted, constant = (row["tasks"][task] for row in result["rows"])
    metric, scores = result["metrics"][task], bert_jax.evaluate(cell["out"], dev)
    assert cell["picked_by"]["held_out"]
    assert (cell["mean"], constant["mean"]) == (scores[metric], scores[f"baseline_{metric}"])
    assert 0 < counted["mean"] <= 1
