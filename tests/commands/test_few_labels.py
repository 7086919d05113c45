"""Classifiers from few examples: the method, cross-validation, calibration and the export."""

import csv
import dataclasses
import json
import os
import shutil
import signal

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import bert_jax
from bert_jax.cli.main import main
from bert_jax.data.labelled.splits import deal_folds
from bert_jax.errors import ResumableError
from bert_jax.evaluation.calibration import calibration_error, platt_scaling, temperature_scale
from bert_jax.evaluation.linear_model import fit_linear
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs.trainer import Trainer
from tests.embedders import embedding_model
from tests.support import finetuning_setup, saved_weights, untrained

THINGS = "boat", "cart", "kettle"


def records(count, verbs=("sold", "found", "mended", "painted", "carried")):
    people = "The miller", "A sailor", "Her cousin", "One farmer", "His neighbour"
    texts = [
        f"{who} {verb} the {x}" for x in ("red", "blue", "green", "small") for who in people for verb in verbs
    ]
    return [
        {"text": f"{texts[n // 3 % len(texts)]} {THINGS[n % 3]}.", "label": THINGS[n % 3]}
        for n in range(count)
    ]


@pytest.fixture(scope="module")
def embedder(story_corpus):
    return embedding_model(story_corpus.tokenizer, normalize=True, seq_len=64)


@pytest.mark.parametrize(
    ("count", "settings", "method", "folds"),
    [
        (6, {}, "linear", 3),
        (6, {"task.epochs": 2}, "few_shot", 3),
        (299, {}, "few_shot", 3),
        (300, {}, "full", 0),
        (30, {"task.frozen_layers": 1}, "linear", 3),
        (30, {"task.method": "full"}, "full", 3),
        (30, {"eval.every_steps": 5}, "few_shot", 0),
    ],
)
def test_the_method_and_the_scoring_follow_from_the_examples(embedder, count, settings, method, folds):
    config, dataset = finetuning_setup("classify", embedder, records(count), overrides=settings)
    assert (config.task.method, dataset.dev_set.folds) == (method, folds)
    assert (len(dataset.train.examples) == count) == bool(folds)
    assert config.model.num_layers == 1 + (method != "full")


def test_pairs_and_a_model_that_has_the_classes_are_fine_tuned_in_full(embedder):
    pairs = [record | {"text_pair": "A ladder."} for record in records(30)]
    tuned = untrained(embedder.tokenizer, task="classify")
    known = [x | {"label": x["label"].replace("kettle", "other")} for x in records(30)]
    for start, train in ((embedder, pairs), (tuned, known)):
        assert finetuning_setup("classify", start, train)[0].task.method == "full"


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 4)), max_size=60))
def test_folds_part_no_duplicates_and_leave_every_class_something_to_learn_from(drawn):
    labels = dict([*drawn, (-1, 0), (-2, 0)])
    texts = [-1, -2, *(text for text, _ in drawn)]
    folds = deal_folds([(str(x),) for x in texts], [[labels[x]] for x in texts])
    assert len(set(zip(texts, folds, strict=True))) == len(set(texts))
    for fold in range(3):
        assert {labels[x] for x, n in zip(texts, folds, strict=True) if n != fold} == set(labels.values())


@pytest.mark.parametrize("seen", [[0, 1, 2, 3], [1, 3]])
def test_the_linear_head_gives_scikit_learns_probabilities(seen):
    rng = np.random.default_rng(0)
    vectors, targets = 5 + 3 * rng.normal(size=(40, 6)).astype(np.float32), rng.choice(seen, 40)
    expected = (
        LogisticRegression(C=10, tol=1e-8, max_iter=9999).fit(vectors / 7, targets).predict_proba(vectors / 7)
    )
    found = softmax(fit_linear(vectors, targets, 4, 7.0, balanced=False)(vectors), axis=1)
    np.testing.assert_allclose(found[:, seen], expected, atol=5e-3)


@pytest.mark.parametrize("classes", [2, 5])
def test_a_soft_head_is_less_sure_of_the_same_classes(classes):
    rng, targets = np.random.default_rng(0), np.arange(200) % classes
    vectors = np.eye(8)[targets] + 0.1 * rng.normal(size=(200, 8))
    sharp, soft = (
        softmax(fit_linear(vectors, targets, classes + 1, 1.0, balanced=False, soft=x)(vectors), axis=1)
        for x in (False, True)
    )
    assert (soft.argmax(1) == sharp.argmax(1)).all()
    assert soft.max(1).mean() < 0.9 < sharp.max(1).mean()
    assert soft[:, -1].max() < 1e-3  # This class has no example.


def test_calibration_undoes_a_known_distortion_and_is_never_certain():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(8000, 3))
    gold, flags = (logits + rng.gumbel(size=logits.shape)).argmax(1), logits > rng.logistic(size=logits.shape)
    assert temperature_scale(4 * logits, gold) == pytest.approx(1 / 4, rel=0.05)
    assert platt_scaling(logits / 2 - 1, flags) == pytest.approx((2, 2), rel=0.05)
    assert (
        softmax(temperature_scale(np.tile([1.0, 0], (30, 1)), np.zeros(30, int)) * np.array([1, 0]))[0] < 0.98
    )
    # Half are 90% sure and right, and half 60% sure and wrong.
    assert calibration_error(np.array([0.9, 0.9, 0.6, 0.6]), np.array([1, 1, 0, 0])) == pytest.approx(0.35)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_the_head_reads_the_mean_of_the_tokens(embedder, family):
    shape = embedder.config.model_copy(update={"family": family})
    start, train = dataclasses.replace(embedder, config=shape), records(9)
    config, dataset = finetuning_setup("classify", start, train)
    trainer = Trainer(config, dataset, jax.devices()[:1])
    vectors, _ = trainer.linear_head.run(trainer.initial_weights(start), dataset.train)
    means = bert_jax.embed(embedder, [record["text"] for record in train])
    assert min(np.corrcoef(x, y)[0, 1] for x, y in zip(vectors, means, strict=True)) > 0.99


@pytest.fixture(scope="module")
def run(embedder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    bert_jax.export(embedder, folder / "model")
    (folder / "train.jsonl").write_text("\n".join(map(json.dumps, records(45))))
    options = {"train": folder / "train.jsonl", "out": folder / "run"}
    return bert_jax.finetune("classify", folder / "model", **options), folder


@pytest.mark.slow
def test_a_run_is_scored_by_cross_validation_beside_simpler_models(run, capsys):
    result, folder = run
    scores, logits = result.metrics, RunFolder(result.path).cross_validation()
    assert scores["accuracy"] == pytest.approx(np.mean(logits.argmax(1) == np.arange(45) % 3))
    assert scores["interval_low"] < scores["accuracy"] <= scores["interval_high"]
    assert bert_jax.evaluate(result, records(60, ["borrowed"]))["accuracy"] > 0.9
    flags = [f"--{flag}={folder / name}" for flag, name in (("init", "model"), ("train", "train.jsonl"))]
    assert main(["finetune", "--task=classify", *flags, f"--out={result.path}"]) == 0
    printed = capsys.readouterr().out
    assert all(x in printed for x in ("95% interval", "3-fold", "a bag of words gets", "frozen vectors gets"))
    bert_jax.report(result.path, folder / "report.html")
    assert all(x in (folder / "report.html").read_text() for x in ("set aside", "Linear on frozen vectors"))


@pytest.mark.slow
def test_an_export_gives_the_calibrated_probabilities_in_transformers(run):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("torch")
    result, folder = run
    assert bert_jax.load_model(result).head.spread != 1
    texts = ["The old judge borrowed a boat.", "A ladder", "A kettle and a cart."]
    theirs = transformers.pipeline("text-classification", str(bert_jax.export(result, folder / "hf")))
    ours = list(bert_jax.predict(result, texts, out=folder / "out.csv"))
    for found, expected in zip(ours, theirs(texts, top_k=None), strict=True):
        assert found["scores"] == pytest.approx({x["label"]: x["score"] for x in expected}, abs=1e-4)
    rows = csv.DictReader((folder / "out.csv").read_text("utf-8-sig").splitlines())
    assert [float(row["doubt"]) for row in rows] == pytest.approx([1 - x["score"] for x in ours])


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_weights_and_scores_without_its_start(run, tmp_path):
    result, folder = run
    options = {"train": folder / "train.jsonl", "out": tmp_path / "run"}
    start = shutil.copytree(folder / "model", tmp_path / "model")
    with pytest.raises(ResumableError):
        bert_jax.finetune(
            "classify", start, callbacks=[lambda _: os.kill(os.getpid(), signal.SIGTERM)], **options
        )
    shutil.rmtree(start)
    assert bert_jax.finetune("classify", start, **options).metrics == result.metrics
    np.testing.assert_equal(saved_weights(tmp_path / "run"), saved_weights(result.path))


@pytest.mark.slow
def test_labels_that_mean_nothing_are_not_scored_on_what_was_trained_on(embedder, tmp_path):
    labels = np.random.default_rng(0).permutation(["a", "b"] * 30).tolist()
    train = [record | {"label": label} for record, label in zip(records(60), labels, strict=True)]
    options = {"epochs": 60, "lr": 3e-3, "overrides": {"task.method": "full"}}
    result = bert_jax.finetune("classify", embedder, train=train, out=tmp_path, **options)
    assert result.metrics["accuracy"] < 0.65 < 0.75 < bert_jax.evaluate(result, train)["accuracy"]


@pytest.mark.slow
def test_several_labels_are_learned_from_few_examples(embedder, tmp_path):
    def tagged(some):
        return [
            {
                "text": x["text"],
                "labels": [y for y in ("boat", "cart", "red") if y in x["text"].replace(".", "").split()],
            }
            for x in some
        ]

    result = bert_jax.finetune("multilabel", embedder, train=tagged(records(120)), out=tmp_path)
    assert (result.method, len(bert_jax.load_model(result).head.thresholds)) == ("few_shot", 3)
    assert bert_jax.evaluate(result, tagged(records(30, ["borrowed"])))["micro_f1"] > 0.8
