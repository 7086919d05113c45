"""What a dev set may choose, which examples it gets, and what is said of its scores."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bert_jax
from bert_jax import InputError
from bert_jax.cli.main import main
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.splits import hold_out
from bert_jax.run_folder.folder import RunFolder
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.storage.files import as_path
from bert_jax.tasks.task import task_named
from tests.support import numbered_tokenizer, untrained
from tests.task_parts import dataset_of


@pytest.fixture(scope="module")
def model():
    return untrained(numbered_tokenizer(100), settings={"model.num_layers": 1})


def read(model, task, train, dev, **settings):
    return dataset_of(model, train, dev, task, **settings)


def records(verb, labels=("boat", "cart")):
    """Twenty texts about boats, which get the first label, and then twenty about carts."""
    people = "The miller", "A sailor", "Her cousin", "One farmer", "His neighbour"
    return [
        {"text": f"{who} {verb} the {colour} {thing}", "label": label}
        for thing, label in zip(("boat", "cart"), labels, strict=True)
        for who in people
        for colour in ("red", "blue", "green", "small")
    ]


def text(n):
    return f"w{5 + n % 90} w{5 + n // 90}"


@pytest.mark.parametrize(
    ("train", "dev", "settings", "expected"),
    [
        (18, None, {}, (True, 18, False)),
        (18, None, {"patience": 2}, (True, 2, False)),
        (300, None, {}, (True, 30, True)),
        (300, 29, {}, (False, 29, False)),
        (18, 30, {}, (False, 30, True)),
        (18, 30, {"keep_last": True}, (False, 30, False)),
    ],
)
def test_a_dev_set_chooses_from_thirty_examples(model, train, dev, settings, expected):
    rows = [{"text": text(n), "label": "ab"[n % 2]} for n in range(400)]
    dev_set = read(model, "classify", rows[:train], dev and rows[-dev:], **settings).dev_set
    assert (dev_set.held_out, dev_set.size, dev_set.chooses) == expected
    assert ("means little" in dev_set.note) == (dev_set.size < 30)


@pytest.mark.parametrize("task", ["embed", "rerank"])
def test_a_ranking_counts_queries_and_not_passages(model, task):
    pairs = [{"query": text(n), "positive": f"{text(n)} w7"} for n in range(60)]
    dataset = read(model, task, pairs[:50], pairs[50:])
    assert len(dataset.dev.examples) > 30
    assert (dataset.dev_set.size, dataset.dev_set.chooses) == (10, False)


@pytest.mark.parametrize("count", [12, 30])
def test_thresholds_are_fitted_only_to_a_set_that_may_choose(model, count):
    rows = [{"text": text(n), "labels": ["ab"[n % 2]]} for n in range(count)]
    dataset = read(model, "multilabel", rows, rows)
    # The right label is the likelier, but both are under a half.
    logits = [np.array([-1.0, -3.0])[:: 1 - 2 * (n % 2)] for n in range(count)]
    pairs = zip(dataset.dev.examples, logits, strict=True)
    scores, fitted = dataset.dev_scores([dataset.model.predict_for_scoring(x, [], [y]) for x, y in pairs])
    assert (scores["micro_f1"], bool(fitted)) == ((1, True) if count == 30 else (0, False))

    rows = [{"question": "w5", "context": text(n), "answer": text(n) * (n % 2)} for n in range(count)]
    dataset = read(model, "qa", rows, rows)
    guesses = [{"answer": text(n), "no_answer_margin": -1.0 - n % 2} for n in range(count)]
    scores = dataset.dev_scores(guesses)[0]
    assert (scores["f1"], "no_answer_threshold" in scores) == ((1, True) if count == 30 else (0.5, False))
    assert not [name for name in scores if name.startswith("best_")]


def test_examples_with_no_text_are_left_out_or_refused(model, caplog):
    rows = [{"text": text(n), "label": "ab"[n % 2]} for n in range(4)]
    blank = {"text": " ", "label": "a"}
    dataset = read(model, "classify", [*rows, blank], [blank, *rows])
    assert len(dataset.train.examples) == len(dataset.dev.examples) == 4
    assert "1 of the 5 examples have no text" in caplog.text
    with pytest.raises(InputError, match="5 of the 9 examples have no text"):
        read(model, "classify", rows + 5 * [blank], rows)


@given(st.sampled_from(["classify", "multilabel", "regress", "seq2seq"]), st.randoms(use_true_random=False))
def test_a_pair_and_its_reverse_stay_on_one_side(task, rng):
    label = {"classify": "same", "multilabel": ("same",), "regress": 1.0}.get(task)
    pairs = [(f"left {n // rng.choice([1, 2])}", f"right {n}") for n in range(60)]
    pairs += [(b.upper(), a) for a, b in rng.sample(pairs, 40)]
    rng.shuffle(pairs)
    examples = [Example("", (a, b), label) if label else Example("", (a,), b) for a, b in pairs]
    sides = hold_out(examples, task_named(task).data.split_keys(examples), [[]] * len(examples))
    train, dev = ({frozenset(map(str.lower, (*x.parts, str(x.label))[:2])) for x in side} for side in sides)
    assert dev
    assert not train & dev


def test_reversed_training_pairs_in_a_dev_file_are_a_leak(model, caplog):
    train = [{"sentence1": text(n), "sentence2": text(n + 50), "label": "ab"[n % 2]} for n in range(8)]
    read(
        model,
        "classify",
        train,
        [x | {"sentence1": x["sentence2"], "sentence2": x["sentence1"]} for x in train],
    )
    assert "8 of the 8 dev examples are in the training data too" in caplog.text


@pytest.mark.slow
def test_a_tiny_dev_set_picks_no_epoch_or_seed_and_stops_nothing(small_bert, tmp_path, capsys):
    """Training makes the scores of this dev set worse, so an early epoch is its best."""
    train, dev, out = (tmp_path / name for name in ("train.jsonl", "dev.jsonl", "run"))
    train.write_text("\n".join(map(json.dumps, records("sold"))))
    dev.write_text("\n".join(map(json.dumps, records("found", ("cart", "boat"))[::7])))
    settings = {"train.learning_rate": 5e-3, "train.log_every": 1, "train.batch_size": 8}
    settings |= {"task.patience": 1, "task.epochs": 10}
    flags = [f"--init={small_bert}", f"--train={train}", f"--dev={dev}", f"--out={out}", "--seeds=2"]
    command = ["finetune", "--task=classify", *flags, *(f"--set={k}={x}" for k, x in settings.items())]
    assert main(command) == 0
    assert "the dev set's 6 examples. That set chose nothing" in capsys.readouterr().out
    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["dev_set"]["chooses"], result["dev_set"]["too_small"]) == (False, True)
    assert [run["step"] for run in result["runs"]] == [50, 50]
    scored = [line["eval_loss"] for line in read_metrics(as_path(out / "seed-0")) if "eval_loss" in line]
    assert result["runs"][0]["loss"] == pytest.approx(scored[-1])
    assert scored[-1] > min(scored)
    assert json.loads((out / "seeds.json").read_text())["runs"] == ["seed-0", "seed-1"]
    assert "means little" in (bert_jax.export(out, tmp_path / "export") / "README.md").read_text()
    assert "means little" in str(bert_jax.report(out / "seed-0", tmp_path / "report.html")["findings"])

    # A run of release 0.2.0 goes on as it began, and so lets this set pick.
    older = RunFolder(shutil.copytree(out / "seed-0", tmp_path / "older"))
    older.write_metadata(older.metadata().model_copy(update={"dev_set": None, "data_version": 1}))
    shutil.rmtree(older.checkpoints)
    shutil.rmtree(older.best)
    run = bert_jax.finetune("classify", small_bert, train=train, dev=dev, out=older.path, overrides=settings)
    assert run.dev_set.chooses
    assert run.runs[0]["step"] < older.metadata().stopped_at < 50
