import dataclasses
import json
import shutil
import sys

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.cli.main import main
from bert_jax.reporting.history import History
from bert_jax.run_folder.folder import RunFolder
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.runs.trainer import Trainer
from bert_jax.storage.files import as_path
from bert_jax.tasks.task import task_named
from tests.support import assert_close, finetuning_setup, finish, losses, saved_weights, start_hosts

WHO = ["The miller", "A sailor", "Her cousin", "One farmer", "His neighbour"]
COLOURS = ["red", "blue", "green", "small"]
SETTINGS = {"train.learning_rate": 5e-3, "train.log_every": 1, "train.batch_size": 8}


def records(task, verb):
    """Sorted by label: 20 of one, and then 20 of the other."""
    rows = [(who, colour, thing) for thing in ("boat", "cart") for who in WHO for colour in COLOURS]
    for who, colour, thing in rows:
        text = f"{who} {verb} the {colour} {thing}"
        yield {
            "classify": {"text": text, "label": thing},
            "regress": {"text": text, "score": 1000 + 500 * (thing == "boat")},
            "tag": {"tokens": text.split(), "tags": ["B-WHO", "I-WHO", "O", "O", "O", "B-THING"]},
            "qa": {"question": "Which one", "context": text, "answer": "boat" * (thing == "boat")},
        }[task]


def finetune(task, model, out, settings=(), epochs=12, **options):
    data = {"train": list(records(task, "sold")), "dev": list(records(task, "found"))}
    return bert_jax.finetune(
        task, model, out=out, epochs=epochs, overrides=SETTINGS | dict(settings), **data | options
    )


@pytest.fixture(scope="module")
def heard():
    return []


@pytest.fixture(scope="module")
def classifier(small_bert, tmp_path_factory, heard):
    (out := tmp_path_factory.mktemp("classifier")).joinpath("seeds.json").write_text('{"runs": [4, 8]}')
    return finetune("classify", small_bert, out, {"checkpoint.every_steps": 38}, callbacks=[heard.append])


def test_callbacks_get_every_line_and_a_users_file_is_kept(classifier, heard):
    assert heard == read_metrics(as_path(classifier))
    assert len(heard) == 60
    assert (as_path(classifier) / "seeds.json").read_text() == '{"runs": [4, 8]}'


def test_a_run_keeps_its_metric_when_its_task_gains_a_new_default(
    classifier, small_bert, tmp_path, monkeypatch
):
    monkeypatch.setattr(task_named("classify").evaluator, "metrics", ("newer", "accuracy"))
    out = shutil.copytree(classifier.path, tmp_path / "run")
    assert finetune("classify", small_bert, out).metric == History("run", RunFolder(out)).metric == "accuracy"


def test_a_run_keeps_the_order_of_classes_that_it_began_with(classifier, small_bert, tmp_path):
    """As the first release's runs do, which sorted stored names."""
    datasets = pytest.importorskip("datasets")
    table = datasets.Dataset.from_list(list(records("classify", "sold")))
    table = table.cast_column("label", datasets.ClassLabel(names=["cart", "boat"]))
    out = shutil.copytree(classifier.path, tmp_path / "run")
    assert finetune("classify", small_bert, out, train=table).metrics == classifier.metrics
    assert bert_jax.load_model(out).head.labels == ("boat", "cart")


@pytest.mark.newest_jax
def test_labels_that_come_sorted_are_learned_and_the_best_epoch_is_the_model(classifier):
    assert (classifier.metrics["accuracy"], classifier.metrics["baseline_accuracy"]) == (1, 0.5)
    scored = [line for line in read_metrics(as_path(classifier)) if "eval_loss" in line]
    best = max(scored, key=lambda line: (line["eval_accuracy"], -line["eval_loss"]))
    assert len(scored) == 12
    assert bert_jax.load_model(classifier).history["step"] == best["step"] == classifier.runs[0]["step"]
    texts = ["A sailor mended the red cart", "The miller sold the blue boat"]
    assert [p["label"] for p in bert_jax.predict(classifier, texts)] == ["cart", "boat"]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "metric"), [("regress", "pearson"), ("tag", "f1"), ("qa", "exact_match")])
def test_each_task_is_learned_exported_and_reported(small_bert, tmp_path, task, metric):
    run = finetune(task, small_bert, tmp_path / "run", epochs=24)
    assert run.metrics[metric] > 0.95 > run.metrics[f"baseline_{metric}"] + 0.4
    (tmp_path / "dev.jsonl").write_text("\n".join(map(json.dumps, records(task, "found"))))
    scores = bert_jax.evaluate(bert_jax.export(run, tmp_path / "export"), tmp_path / "dev.jsonl")
    assert scores[metric] == pytest.approx(run.metrics[metric], abs=1e-5)
    assert scores.get("rmse", 0) < 50
    findings = bert_jax.report(run, tmp_path / "report.html")["findings"]
    # The first depends on the machine, and word counts solve these tasks too.
    assert {found["kind"] for found in findings} <= {"input-bound", "bag-of-words"}
    page = (tmp_path / "report.html").read_text()
    assert "Held-out predictions" in page
    assert ("Confusion matrix" in page) == ("confusion" in scores) == (task == "tag")


def test_a_run_resumes_in_mid_epoch_bit_for_bit_without_its_first_model(classifier, small_bert, tmp_path):
    out = shutil.copytree(classifier.path, tmp_path / "run")
    shutil.rmtree(out / "checkpoints/60")
    assert finetune("classify", small_bert, out).metrics == classifier.metrics
    assert_close(saved_weights(out), saved_weights(classifier), 0)
    assert losses(out) == losses(classifier)
    with pytest.raises(InputError, match="--train is another corpus"):
        finetune("classify", small_bert, out, train=list(records("classify", "mended")))
    with pytest.raises(InputError, match="it is for classify"):
        bert_jax.pretrain(out=out)


def contrary(verb):
    """The dev labels are the opposite of the training ones, so that training only makes the scores worse."""
    return [r | {"label": {"boat": "cart", "cart": "boat"}[r["label"]]} for r in records("classify", verb)]


@pytest.mark.slow
def test_a_run_stops_early_at_the_same_step_after_a_callback_raised_and_is_then_finished(
    small_bert, tmp_path
):
    def run(out, **options):
        settings = {"task.patience": 2, "task.frozen_layers": 1, "task.method": "full"}
        return finetune("classify", small_bert, tmp_path / out, settings, dev=contrary("found"), **options)

    def fail(line):
        if line["step"] == 7:
            raise ConnectionError("no tracker")

    whole = run("whole")
    stop = whole.runs[0]["step"] + 10
    assert max(losses(whole)) == RunFolder(whole.path).metadata().stopped_at == stop < 60
    start, trained = bert_jax.load_model(small_bert).params, saved_weights(whole)
    assert all(np.array_equal(x, start[name]) for name, x in trained.items() if name.startswith("encoder."))

    with pytest.raises(ConnectionError, match=r"no tracker\nA callback raised this.* at step 8"):
        run("broken", callbacks=[fail])
    heard = []
    assert run("broken", callbacks=[heard.append]).metrics == whole.metrics
    assert [line["step"] for line in heard] == list(range(9, stop + 1))
    assert_close(saved_weights(tmp_path / "broken"), trained, 0)

    assert run("whole", callbacks=[heard.clear]).runs == whole.runs
    assert len(RunFolder(whole.path).metadata().starts) == 1
    bert_jax.report(whole, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert f"{stop} of 60, stopped early" in page
    assert all(part in page for part in ("Confusion matrix", "The worst errors", "The list, item"))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_two_hosts_hold_out_the_same_rows_and_stop_early_together(small_bert, tmp_path):
    rows = [x for verb in ("sold", "painted", "mended", "carried") for x in records("classify", verb)]
    rows += [x for verb in ("found", "borrowed", "sold all", "found all") for x in contrary(verb)]
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = f"--task classify --init {small_bert} --train {tmp_path}/train.jsonl --out {tmp_path}/run"
    settings = "--epochs 30 --lr 1e-2 --batch-size 32 --set task.patience=1 task.class_weights=balanced"
    command = [sys.executable, "-m", "bert_jax", "finetune", *flags.split(), *settings.split()]
    said = [finish(host) for host in start_hosts([command] * 2)]
    assert "32 of the 320 examples are held out" in said[0]
    stopped_at = RunFolder(tmp_path / "run").metadata().stopped_at
    assert stopped_at == bert_jax.load_model(tmp_path / "run").history["step"] + 9 < 270


@pytest.mark.slow
def test_weights_on_the_devices_are_tuned_as_a_run_would_and_are_kept(classifier, small_bert, caplog):
    start, data = bert_jax.load_model(small_bert), (list(records("classify", v)) for v in ("sold", "found"))
    trainer = Trainer(
        *finetuning_setup("classify", start, *data, SETTINGS | {"task.epochs": 12}), jax.devices()
    )
    last = read_metrics(as_path(classifier))[-1]
    assert trainer.fit_and_score(start)["loss"] == last["eval_loss"]
    placed = jax.device_put(start.params, trainer.train_step.replicated)
    assert trainer.fit_and_score(dataclasses.replace(start, params=placed))["loss"] == last["eval_loss"]
    with jax.log_compiles():
        assert trainer.fit_and_score(dataclasses.replace(start, params=placed))["loss"] == last["eval_loss"]
    assert "Compiling" not in caplog.text


@pytest.mark.slow
def test_the_mesh_and_microbatches_change_only_rounding(small_bert, tmp_path):
    same = {"model.dropout": 0, "model.attention_dropout": 0}
    first = finetune("classify", small_bert, tmp_path / "first", same, epochs=1)
    split = same | {"mesh.fsdp": 2, "mesh.tensor": 2, "train.microbatches": 2}
    second = finetune("classify", small_bert, tmp_path / "second", split, epochs=1)
    assert losses(second) == pytest.approx(losses(first), abs=1e-5)


@pytest.mark.slow
def test_the_commands_give_the_mean_and_spread_of_seeds_and_then_predict(small_bert, tmp_path, capsys):
    for name, verb in (("train", "sold"), ("dev", "found")):
        rows = "".join(f"{record['text']},{record['label']}\n" for record in records("classify", verb))
        (tmp_path / f"{name}.csv").write_text("text,label\n" + rows)
    train, dev, out = (str(tmp_path / name) for name in ("train.csv", "dev.csv", "run"))
    flags = [
        "--init",
        str(small_bert),
        "--train",
        train,
        "--dev",
        dev,
        "--out",
        out,
        "--epochs=1",
        "--seeds=2",
    ]
    assert main(["finetune", "--task=classify", *flags, "--json"]) == 0
    metadata = json.loads(capsys.readouterr().out)
    each = [run["loss"] for run in metadata["runs"]]
    assert each[0] != each[1]
    assert (metadata["loss"], metadata["spread"]["loss"]) == pytest.approx(
        (np.mean(each), np.std(each, ddof=1))
    )
    assert main(["predict", out, "--data", dev]) == 0
    said = [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()]
    assert np.mean(np.array(said) == ["boat"] * 20 + ["cart"] * 20) == max(
        r["accuracy"] for r in metadata["runs"]
    )
    assert main(["embed", out, "--data", dev, "--out", str(tmp_path / "vectors.npy")]) == 0
    assert np.load(tmp_path / "vectors.npy").shape == (40, 32)


def test_a_label_seen_only_in_the_dev_file_is_refused_with_its_line(small_bert, tmp_path, caplog):
    (tmp_path / "dev.tsv").write_text("text\tlabel\n\tboat\nThe old kettle\tkettle\n")
    with pytest.raises(InputError, match=r"dev\.tsv, line 3, has the label `kettle`"):
        finetune("classify", small_bert, tmp_path / "run", dev=tmp_path / "dev.tsv")
    assert not (tmp_path / "run").exists()
    assert "1 of the 2 examples have no text" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective.mask_rate": 0.3}, "no effect on `finetune`"),
        ({"task.metric": "pearson"}, "this task has: accuracy"),
        ({"data.seq_len": 128}, r"model\.max_positions=128"),
    ],
)
def test_settings_that_cannot_apply_are_refused(small_bert, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        finetune("classify", small_bert, tmp_path, settings)
