import json
import shutil

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.cli.main import main
from bert_jax.files import as_path
from bert_jax.metrics import read_metrics
from tests.support import assert_close, losses, saved_weights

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
def classifier(small_bert, tmp_path_factory):
    return finetune(
        "classify", small_bert, tmp_path_factory.mktemp("classifier"), {"checkpoint.every_steps": 38}
    )


@pytest.mark.newest_jax
def test_labels_that_come_sorted_are_learned_and_the_best_epoch_is_the_model(classifier):
    assert (classifier.metrics["accuracy"], classifier.metrics["baseline_accuracy"]) == (1, 0.5)
    scored = [line for line in read_metrics(as_path(classifier)) if "eval_loss" in line]
    best = max(scored, key=lambda line: (line["eval_accuracy"], -line["eval_loss"]))
    assert len(scored) == 12
    assert bert_jax.load_model(classifier).history["step"] == best["step"] == classifier.runs[0]["step"]
    texts = ["A sailor mended the red cart", "The miller sold the blue boat"]
    assert [p["label"] for p in bert_jax.predict(classifier, texts)] == ["cart", "boat"]


@pytest.mark.parametrize(("task", "metric"), [("regress", "pearson"), ("tag", "f1"), ("qa", "exact_match")])
def test_each_task_is_learned_exported_and_reported(small_bert, tmp_path, task, metric):
    run = finetune(task, small_bert, tmp_path / "run", epochs=24)
    assert run.metrics[metric] > 0.95 > run.metrics[f"baseline_{metric}"] + 0.4
    (tmp_path / "dev.jsonl").write_text("\n".join(map(json.dumps, records(task, "found"))))
    scores = bert_jax.evaluate(bert_jax.export(run, tmp_path / "export"), tmp_path / "dev.jsonl")
    assert scores[metric] == pytest.approx(run.metrics[metric], abs=1e-5)
    assert scores.get("rmse", 0) < 50
    findings = bert_jax.report(run, tmp_path / "report.html")["findings"]
    assert {found["kind"] for found in findings} <= {"input-bound"}  # Which depends on the machine.
    assert "Held-out predictions" in (tmp_path / "report.html").read_text()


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
    facts = json.loads(capsys.readouterr().out)
    each = [run["loss"] for run in facts["runs"]]
    assert each[0] != each[1]
    assert (facts["loss"], facts["spread"]["loss"]) == pytest.approx((np.mean(each), np.std(each, ddof=1)))
    assert main(["predict", out, "--data", dev]) == 0
    said = [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()]
    assert np.mean(np.array(said) == ["boat"] * 20 + ["cart"] * 20) == max(
        r["accuracy"] for r in facts["runs"]
    )
    assert main(["embed", out, "--data", dev, "--out", str(tmp_path / "vectors.npy")]) == 0
    assert np.load(tmp_path / "vectors.npy").shape == (40, 32)


def test_a_label_seen_only_in_the_dev_file_is_refused_with_its_line(small_bert, tmp_path, caplog):
    (tmp_path / "dev.tsv").write_text("text\tlabel\n\tboat\nThe old kettle\tkettle\n")
    with pytest.raises(InputError, match=r"dev\.tsv, line 3, has the label `kettle`"):
        finetune("classify", small_bert, tmp_path / "run", dev=tmp_path / "dev.tsv")
    assert not (tmp_path / "run").exists()
    assert "1 of the 2 dev examples have an empty text" in caplog.text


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
