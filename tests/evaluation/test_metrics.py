"""Our scores are those of scikit-learn, SciPy, seqeval and SQuAD's leaderboard."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.config import Head
from bert_jax.data.labelled.tag_schemes import Scheme
from bert_jax.evaluation.answers import best_threshold
from bert_jax.evaluation.classification import classification_scores
from bert_jax.evaluation.regression import regression_scores
from bert_jax.evaluation.tagging import entity_scores
from tests.task_parts import data_of, evaluator_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def pairs_of(values, least=1):
    return st.lists(st.tuples(values, values), min_size=least, max_size=30)


@given(st.integers(2, 4).flatmap(lambda n: st.tuples(st.just(n), pairs_of(st.integers(0, n - 1)))))
def test_class_scores_are_scikit_learns(case):
    from sklearn import metrics

    classes, (gold, guessed) = case[0], np.array(case[1]).T
    binary = {"f1": metrics.f1_score(gold, guessed, zero_division=0)} if classes == 2 else {}
    assert classification_scores(gold, guessed, classes) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(gold, guessed),
            **binary,
            "macro_f1": metrics.f1_score(gold, guessed, average="macro", zero_division=0),
            "matthews": metrics.matthews_corrcoef(gold, guessed),
        }
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(pairs_of(st.integers(-5, 5), least=2))
def test_correlations_are_scipys_with_ties_and_zero_where_undefined(pairs):
    from scipy.stats import pearsonr, spearmanr

    gold, guessed = np.array(pairs, float).T
    scores = regression_scores(gold, guessed)
    for name, reference in (("pearson", pearsonr), ("spearman", spearmanr)):
        assert scores[name] == pytest.approx(np.nan_to_num(reference(gold, guessed).statistic), abs=1e-9)


@pytest.mark.parametrize("marks", ["BI", "BIES"])
@given(data=st.data())
def test_entity_scores_are_seqevals_even_for_ill_formed_tags(marks, data):
    from seqeval import metrics

    tags = st.sampled_from(["O", *(f"{mark}-{kind}" for mark in marks for kind in ("PER", "creative-work"))])
    sentences = data.draw(st.lists(pairs_of(tags), min_size=1, max_size=4))
    gold, guessed = ([[pair[side] for pair in sentence] for sentence in sentences] for side in (0, 1))
    references = {
        "f1": metrics.f1_score,
        "precision": metrics.precision_score,
        "recall": metrics.recall_score,
    }
    expected = {name: score(gold, guessed, zero_division=0) for name, score in references.items()}
    assert entity_scores(gold, guessed, Scheme(["O", "B-PER"])) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(-3, 3), st.sampled_from([-1, 0, 0.5, 1])), min_size=1))
def test_no_other_no_answer_threshold_gains_more(questions):
    margins, gains = np.array(questions).T
    most = max(gains[margins <= threshold].sum() for threshold in range(-4, 4))
    assert gains[margins <= best_threshold(margins, gains)].sum() == most


@pytest.mark.parametrize(
    ("questions", "answers", "expected"),
    [
        ("dev-v1.1.json", "bert-ensemble-dev-v1.1.json", (10_570, 0.86206, 0.92196)),
        ("dev-v2.0-rebuilt.json", "bert-single-dev-v2.0.json", (11_873, 0.78742, 0.81775)),
    ],
)
@pytest.mark.slow
def test_leaderboard_predictions_get_their_published_scores(real_data, questions, answers, expected):
    head = Head(task="qa")
    examples = list(data_of(head).new_reader(labelled=True)(real_data / "squad" / questions))
    said = json.loads((real_data / "squad/predictions" / answers).read_text())
    scores = evaluator_of(head, examples)([{"answer": said[e.id], "no_answer_margin": 0} for e in examples])
    assert (len(examples), scores["exact_match"], scores["f1"]) == pytest.approx(expected, abs=1e-5)
