import csv
import io
import itertools
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit

import bert_jax
from bert_jax import InputError
from bert_jax.config import Config, TaskConfig
from bert_jax.evaluation.multilabel import constant_scores, f1_scores, tune_thresholds
from bert_jax.model.compute import ComputeConfig
from bert_jax.tasks.finetuning.multilabel.loss import BinaryCrossEntropy
from bert_jax.tasks.task import task_named
from tests.support import numbered_tokenizer, untrained
from tests.task_parts import config_of, dataset_of

ROWS = [
    ("Dear and loud it was", ("noise", "quality")),
    ("Nothing to say here", ()),
    ("It cost far too much", ("price",)),
    ("Everything was wrong there", ("noise", "price", "quality")),
    ("The walls are thin", ("noise",)),
]
NAMES = "price", "noise", "quality"


def table(header, cells, **dialect):
    rows = [header] * bool(header) + [(text, *cells(labels)) for text, labels in ROWS]
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def in_a_cell(form, **dialect):
    return table(("review", "labels"), lambda labels: [form(labels)], **dialect)


def in_columns(no, yes):
    return table(("text", *NAMES), lambda labels: [yes if name in labels else no for name in NAMES])


FORMS = {
    "lists.jsonl": "\n".join(json.dumps({"text": text, "labels": labels}) for text, labels in ROWS),
    "nulls.jsonl": "\n".join(json.dumps({"text": text, "tags": labels or None}) for text, labels in ROWS),
    "python.csv": in_a_cell(list),
    "tuples.csv": in_a_cell(tuple),
    "json.csv": in_a_cell(json.dumps),
    "numpy.csv": in_a_cell(np.array),
    "unquoted.csv": in_a_cell(lambda labels: f"[{', '.join(labels)}]"),
    "commas.csv": in_a_cell(",".join),
    "typed.tsv": in_a_cell(lambda labels: "".join(f"{x} , " for x in labels * 2), delimiter="\t"),
    "semicolons.csv": in_a_cell("; ".join),
    "bars.csv": in_a_cell("|".join),
    "columns.csv": in_columns(0, 1),
    "floats.csv": in_columns(0.0, 1.0),
    "booleans.csv": in_columns("FALSE", "TRUE"),
    "crosses.csv": in_columns("", "x"),
}


@pytest.fixture
def read(tmp_path):
    def read(name, content, task="multilabel", labels=(), **settings):
        (tmp_path / name).write_text(content)
        reader = task_named(task).data.reader(
            Config(task=TaskConfig(**settings)), labelled=True, labels=labels
        )
        return list(reader(tmp_path / name))

    return read


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_examples(read, name):
    assert [(*example.parts, example.label) for example in read(name, FORMS[name])] == ROWS


@pytest.mark.parametrize("form", [list, np.array, lambda flags: [float(x) for x in flags]])
def test_a_list_of_zeros_and_ones_has_a_place_for_each_label(read, form):
    content = in_a_cell(lambda labels: form([int(name in labels) for name in NAMES]))
    assert [x.label for x in read("a.csv", content)] == [("1", "2"), (), ("0",), ("0", "1", "2"), ("1",)]


def test_a_column_that_may_be_a_label_in_another_spelling_is_named(read, caplog):
    read("a.csv", table(("text", "a", "b", "price"), lambda labels: [0, 1, "ja" if labels else "nein"]))
    assert "are not 0 and 1: `price`" in caplog.text


def test_a_label_is_the_same_however_its_accents_are_encoded(read):
    (example,) = read("a.jsonl", json.dumps({"text": "Fine", "labels": ["caf\u00e9", "cafe\u0301"]}))
    assert example.label == ("caf\u00e9",)


def test_the_label_columns_can_be_chosen(read):
    examples = read("a.csv", FORMS["columns.csv"], label_column="price, noise")
    assert [x.label for x in examples] == [tuple(x for x in labels if x != "quality") for _, labels in ROWS]


@pytest.mark.parametrize(
    ("content", "labels", "message"),
    [
        (FORMS["columns.csv"] + "One more to read,0,2,1\n", (), "line 7, has `2` in `noise`"),
        (FORMS["columns.csv"] + "One more to read,0,,1\n", (), "line 7, has nothing in `noise`"),
        (FORMS["columns.csv"], (*NAMES, "staff"), "no 0/1 column for the label `staff`"),
        (in_a_cell(lambda labels: dict.fromkeys(labels, 1)), (), "line 2, holds a dict"),
        (in_a_cell(lambda labels: [0, 0, 1] + [0] * (not labels)), (), "line 3, lacks the list of 3"),
        (
            table(("text", "why", "a", "b"), lambda labels: [",".join(labels[:2]), 0, 1])
            + "So it is,price,1,0\n",
            (),
            "task.label_column to why, or to a,b",
        ),
    ],
)
def test_bad_files_are_refused_with_the_place_and_the_fix(read, content, labels, message):
    with pytest.raises(InputError, match=message):
        read("a.csv", content, labels=labels)


def what_classify_says(read, caplog, name, content):
    try:
        task_named("classify").data.head_fields(read(name, content, "classify"), None)
    except InputError as error:
        return str(error)
    return caplog.text


@pytest.mark.parametrize("name", ["lists.jsonl", "python.csv", "commas.csv", "bars.csv", "columns.csv"])
def test_classify_points_here(read, caplog, name):
    content = "".join(line for line in FORMS[name].splitlines(True) if "Nothing" not in line)
    assert "--task multilabel" in what_classify_says(read, caplog, name, content)
    assert "--task multilabel" in what_classify_says(read, caplog, name, content.replace("quality", "staff"))


@pytest.mark.parametrize(
    "classes", [("Arts, Culture", "Sport"), ("1", "1,5", "5"), ("Sport|Golf", "Sport|Judo")]
)
def test_classes_with_a_separator_in_their_names_are_not_taken_for_label_sets(read, caplog, classes):
    content = "text\tlabel\n" + "".join(f"The text of {n}\t{name}\n" for n, name in enumerate(classes))
    assert "multilabel" not in what_classify_says(read, caplog, "a.tsv", content)


def test_goemotions_is_read_whole_and_classify_points_here(real_data):
    examples = list(task_named("multilabel").data.reader(Config(), True)(real_data / "goemotions/dev.tsv.gz"))
    assert len(examples) == 5426
    assert task_named("multilabel").data.head_fields(examples, None)["labels"] == tuple(map(str, range(28)))
    reader = task_named("classify").data.reader(Config(task={"label_column": "2"}), True)
    with pytest.raises(InputError, match="--task multilabel"):
        reader(real_data / "goemotions/dev.tsv.gz")


def test_a_new_output_layer_starts_at_each_labels_share():
    model = untrained(numbered_tokenizer(10), settings={"model.num_layers": 1})
    rows = [{"text": "w5", "labels": ["common"] * (n % 2) + ["rare"] * (n % 100 == 0)} for n in range(10_000)]
    dataset = dataset_of(model, rows, rows[:2], "multilabel")
    loss = BinaryCrossEntropy(dataset, config_of(model, "multilabel"), ComputeConfig(), None)
    assert expit(loss.new_weights()["head.output.bias"]) == pytest.approx([0.5, 0.01], rel=0.01)


def matrices(*elements):
    shapes = st.tuples(st.integers(1, 40), st.integers(2, 4))
    return shapes.flatmap(lambda shape: st.tuples(*(arrays(float, shape, elements=x) for x in elements)))


FLAGS = st.sampled_from([0.0, 1.0])


@given(matrices(FLAGS, FLAGS))
def test_the_scores_are_scikit_learns_and_no_fixed_answer_beats_the_baseline(case):
    from sklearn.metrics import f1_score

    gold, predicted = (x > 0 for x in case)
    expected = {f"{x}_f1": f1_score(gold, predicted, average=x, zero_division=0) for x in ("micro", "macro")}
    assert f1_scores(gold, predicted) == pytest.approx(expected)
    answers = itertools.product([False, True], repeat=gold.shape[1])
    fixed = [f1_scores(gold, np.tile(answer, (len(gold), 1))) for answer in answers]
    assert constant_scores(gold) == pytest.approx({key: max(x[key] for x in fixed) for key in expected})


@given(matrices(FLAGS, st.sampled_from([0.01, 0.2, 0.3, 0.8])))
def test_tuning_does_no_worse_than_the_best_shared_threshold(case):
    gold, probabilities = case[0] > 0, case[1]
    shared = [f1_scores(gold, probabilities > x) for x in (0.9, 0.5, 0.25, 0.1, 0)]
    best = max(shared, key=lambda scores: scores["micro_f1"])
    tuned = f1_scores(gold, probabilities > tune_thresholds(gold, probabilities))
    assert sum(tuned.values()) >= sum(best.values()) - 1e-9


def test_each_label_gets_its_threshold_and_one_that_is_not_learned_floods_nothing():
    rng = np.random.default_rng(0)
    gold = rng.random((2000, 20)) < [0.3, 0.3, *[0.01] * 18]
    probabilities = rng.uniform(0.009, 0.011, gold.shape)
    probabilities[:, :2] = np.where(gold[:, :2], [0.9, 0.2], [0.7, 0.1])
    thresholds = tune_thresholds(gold, probabilities)
    assert thresholds[:2] == pytest.approx((0.8, 0.15))
    assert f1_scores(gold, probabilities > thresholds)["micro_f1"] > 0.8


def records(verb):
    people = "The miller", "A sailor", "Her cousin", "One farmer", "His neighbour"
    for who, colour, thing in itertools.product(people, ("red", "blue", "green", "small"), ("boat", "cart")):
        yield {
            "text": f"{who} {verb} the {colour} {thing}",
            "labels": ["floats", "sails"] * (thing == "boat"),
        }


@pytest.mark.slow
def test_the_tuned_thresholds_go_wherever_the_model_goes(torch, small_bert, tmp_path):
    import transformers

    train, dev = list(records("sold")), list(records("found"))
    (tmp_path / "dev.jsonl").write_text("\n".join(map(json.dumps, dev)))
    settings = {"train.learning_rate": 5e-3, "train.batch_size": 8, "checkpoint.every_steps": 58}

    def finetune(out):
        return bert_jax.finetune(
            "multilabel", small_bert, train=train, dev=dev, out=out, epochs=12, overrides=settings
        )

    run = finetune(tmp_path / "run")
    assert run.metrics["micro_f1"] > 0.95 > run.metrics["baseline_micro_f1"] + 0.2
    model = bert_jax.load_model(run)
    assert len(model.head.thresholds) == 2
    assert 0.5 not in model.head.thresholds
    assert bert_jax.load_model(run, step=58).head.thresholds not in ((), model.head.thresholds)

    exported = bert_jax.export(run, tmp_path / "export")
    assert bert_jax.load_model(exported).head == model.head.model_copy(update={"mean": 0, "spread": 1})
    scores = bert_jax.evaluate(exported, tmp_path / "dev.jsonl")
    assert [scores[x] for x in ("micro_f1", "macro_f1")] == pytest.approx(
        [run.metrics[x] for x in ("micro_f1", "macro_f1")]
    )
    predictions = list(bert_jax.predict(model, dev))
    assert [set(p["labels"]) for p in predictions[:6]] == [set(r["labels"]) for r in dev[:6]]
    onnx = bert_jax.export(run, tmp_path / "onnx", format="onnx")
    assert json.loads((onnx / "bert_jax.json").read_text())["head"]["thresholds"] == list(
        model.head.thresholds
    )
    bert_jax.report(run, tmp_path / "report.html")
    assert ">floats, sails<" in (tmp_path / "report.html").read_text()

    # transformers chooses its loss by the problem type in the export.
    reference = transformers.AutoModelForSequenceClassification.from_pretrained(exported)
    inputs = transformers.AutoTokenizer.from_pretrained(exported)(
        [r["text"] for r in dev], padding=True, return_tensors="pt"
    )
    gold = torch.tensor([[float(x in r["labels"]) for x in model.head.labels] for r in dev])
    assert reference.config.problem_type == "multi_label_classification"
    theirs, loss = reference(**inputs, labels=gold), torch.nn.BCEWithLogitsLoss()
    assert theirs.loss.item() == pytest.approx(loss(theirs.logits, gold).item())
    uncalibrated = (theirs.logits - model.head.mean) / model.head.spread
    assert loss(uncalibrated, gold).item() == pytest.approx(run.metrics["loss"], abs=1e-5)

    stored = json.loads((exported / "bert_jax.json").read_text())
    for thresholds, expected in (([1, 0], ["sails"]), ([1, 1], [])):
        stored["head"]["thresholds"] = thresholds
        (exported / "bert_jax.json").write_text(json.dumps(stored))
        assert next(bert_jax.predict(exported, dev[:1]))["labels"] == expected
    (exported / "bert_jax.json").unlink()
    published = bert_jax.load_model(exported).head
    assert (published.task, published.thresholds) == ("multilabel", ())

    resumed = shutil.copytree(run.path, tmp_path / "resumed")
    shutil.rmtree(resumed / "checkpoints/60")
    assert finetune(resumed).metrics == run.metrics
    assert bert_jax.load_model(resumed).head == model.head
