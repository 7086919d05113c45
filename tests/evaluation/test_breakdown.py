"""Scores by class, the confusion matrix and the worst errors."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import bert_jax
from bert_jax.cli.main import main
from bert_jax.config import Head
from bert_jax.data.labelled.examples import Example
from bert_jax.evaluation.breakdown import breakdown
from bert_jax.reporting.classes import class_tables
from bert_jax.tasks.task import model_of
from tests.support import untrained
from tests.task_parts import evaluator_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NAMES = "d", "b", "a", "c"


def broken_down(task, labels, gold, outputs):
    model = model_of(Head(task=task, labels=labels))
    examples = [Example(f"line {n}", (f"text {n}",), label, f"id{n}") for n, label in enumerate(gold)]
    predictions = [model.predict_for_scoring(e, [], [x]) for e, x in zip(examples, outputs, strict=True)]
    return breakdown(evaluator_of(model.head, examples), labels, predictions)


def assert_is_scikit_learns(per_class, gold, predicted, labels):
    from sklearn.metrics import precision_recall_fscore_support

    expected = precision_recall_fscore_support(gold, predicted, labels=labels, zero_division=0)
    ours = [[row[key] for row in per_class.values()] for key in ("precision", "recall", "f1", "support")]
    np.testing.assert_allclose(ours, expected)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_classes_are_scored_as_by_scikit_learn_in_the_models_order(pairs):
    from sklearn.metrics import confusion_matrix

    gold, predicted = np.array(pairs).T
    result = broken_down("classify", NAMES, [NAMES[n] for n in gold], np.eye(4)[predicted])
    seen = sorted({*gold, *predicted})
    assert list(result["per_class"]) == list(result["confusion"]) == [NAMES[n] for n in seen]
    assert_is_scikit_learns(result["per_class"], gold, predicted, seen)
    assert class_tables(result).matrix == confusion_matrix(gold, predicted).tolist()
    assert len(result["errors"]) == min((gold != predicted).sum(), 20)


@given(arrays(bool, (2, 12, 4), fill=st.nothing()).filter(np.any))
def test_label_sets_are_scored_as_by_scikit_learn(flags):
    gold, predicted = flags
    result = broken_down(
        "multilabel", NAMES, [tuple(np.array(NAMES)[x].tolist()) for x in gold], predicted - 0.5
    )
    assert_is_scikit_learns(result["per_class"], gold, predicted, np.flatnonzero(flags.any((0, 1))))
    assert len(result["errors"]) == (gold != predicted).any(1).sum()


def test_errors_come_with_their_rows_and_the_most_confident_first():
    errors = broken_down(
        "classify", ("a", "b"), "aaba", np.log([[0.4, 0.6], [0.9, 0.1], [0.8, 0.2], [0.3, 0.7]])
    )
    assert [error["location"] for error in errors["errors"]] == ["line 2", "line 3", "line 0"]
    first = {"location": "line 2", "id": "id2", "text": ["text 2"], "label": "b", "prediction": "a"}
    assert errors["errors"][0] == first | {"score": pytest.approx(0.8)}
    numbers = broken_down("regress", (), [1.0, 2.0, 3.0], np.array([[1.5], [2.0], [0.0]]))
    assert list(numbers) == ["errors"]
    assert [(error["id"], error["score"]) for error in numbers["errors"]] == [("id2", 3), ("id0", 0.5)]


def test_thousands_of_classes_give_a_sparse_matrix_and_a_short_page():
    labels = tuple(f"class {n}" for n in range(2000))
    result = broken_down(
        "classify", labels, [*labels, labels[-1]], (np.eye(1, 2000, 5)[0] for _ in range(2001))
    )
    assert sum(map(len, result["confusion"].values())) == 2000
    tables = class_tables(result)
    assert (tables.classes, len(tables.rows), len(tables.names)) == (2000, 50, 20)
    assert (tables.names[-1], tables.matrix[-1][5]) == ("class 1999", 2)


@pytest.mark.parametrize(("classes", "f1"), [(2, {"f1", "macro_f1"}), (3, {"macro_f1"})])
def test_no_score_has_two_names(classes, f1):
    examples = [Example("", (), name) for name in "ddb"]
    scores = evaluator_of(Head(task="classify", labels=NAMES[:classes]), examples)(
        [{"label": x} for x in "ddb"]
    )
    assert scores.keys() == {kind + x for x in f1 | {"accuracy", "matthews"} for kind in ("", "baseline_")}


def test_evaluate_takes_a_table_and_prints_each_figure_once(story_corpus, capsys):
    pandas = pytest.importorskip("pandas")
    model = untrained(story_corpus.tokenizer, task="classify", settings={"model.num_layers": 1})
    frame = pandas.DataFrame({"text": ["A boat", "A cart", "A ladder", "The red"], "label": [2, 0, 1, -1]})
    scores = bert_jax.evaluate(model, frame, overrides=["task.labels=[cart,other,boat]"])
    predicted = [prediction["label"] for prediction in bert_jax.predict(model, frame[:3])]
    assert_is_scikit_learns(
        scores["per_class"], ["boat", "cart", "other"], predicted, list(model.head.labels)
    )
    assert (scores["examples"], "micro_f1" in scores) == (3, False)
    assert scores["baseline_accuracy"] == pytest.approx(1 / 3)
    json.dumps(scores)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bert_jax, "evaluate", lambda *_, **__: scores, raising=False)
        assert main(["evaluate", "model", "--data", "file"]) == 0
    summary, by_class, matrix, _, errors = capsys.readouterr().out.split("\n\n")
    names = [line.partition("  ")[0] for line in summary.splitlines()]
    assert names == ["accuracy", "macro f1", "matthews", "ece", "examples"]
    assert by_class.splitlines()[1].split() == ["precision", "recall", "f1", "support"]
    assert matrix.splitlines()[2].split() == [
        "boat",
        *(str(int(x == predicted[0])) for x in model.head.labels),
    ]
    assert f"{scores['errors'][0]['location']}: predicted" in errors
