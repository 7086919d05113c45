import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from bert_jax.config import Config, Head, TaskConfig, load_config
from bert_jax.data.labelled.examples import Example
from bert_jax.evaluation import bag_of_words
from bert_jax.evaluation.answers import overlap_answers
from bert_jax.evaluation.bag_of_words import linear_outputs, words_of
from bert_jax.evaluation.tagging import commonest_tags
from bert_jax.tasks.task import task_named
from tests.task_parts import evaluator_of


def examples(*rows):
    return [Example("here", tuple(row[:-1]), row[-1]) for row in rows]


@given(st.integers(0, 1000), st.sampled_from([0.5, 4.0]))
def test_the_iterative_fit_is_near_the_exact_ridge_regression(seed, penalty):
    linear_model = pytest.importorskip("sklearn.linear_model")
    rng = np.random.default_rng(seed)
    features, targets = rng.random((40, 15)) * (rng.random((40, 15)) < 0.3), rng.normal(5, 1, (30, 3))
    expected = linear_model.Ridge(penalty).fit(features[:30], targets).predict(features[30:])
    rows = examples(*(("text", n) for n in range(40)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bag_of_words, "_PENALTIES", (penalty,))
        patch.setattr(
            bag_of_words, "_features", lambda x, *_: sparse.csr_array(features[[e.label for e in x]])
        )
        ours = linear_outputs(rows[:30], rows[30:], lambda example: targets[example.label])
    np.testing.assert_allclose(ours, expected, atol=2e-3)


def test_words_are_whole_in_scripts_with_vowel_signs_and_single_in_those_without_spaces():
    assert words_of("Die STRASSE, na\u0308her!") == ["die", "strasse", ",", "näher", "!"]
    assert words_of("किताब पढ़ो।") == ["किताब", "पढ़ो", "।"]
    assert words_of("小船。Boat") == ["小", "船", "。", "boat"]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.text(max_size=12), st.text(max_size=12), st.floats(-9, 9)), min_size=1))
def test_any_texts_give_finite_outputs_and_answers_from_the_context(rows):
    for own in (examples(*rows), examples(*(row[1:] for row in rows))):
        assert np.isfinite(linear_outputs(own, own, lambda example: example.label)).all()
    answers = overlap_answers(examples(*rows), examples(*rows))
    assert all(found["answer"] in row[1] for found, row in zip(answers, rows, strict=True))


def test_pairs_are_told_by_their_overlap_even_with_unseen_words():
    train = [(f"a{n} b{n}", f"b{n} a{n}" if n % 2 else f"c{n} d{n}", n % 2) for n in range(40)]
    dev = examples(("oar mast", "mast oar", 1), ("oar mast", "tea cup", 0))
    outputs = linear_outputs(examples(*train), dev, lambda example: example.label)
    np.testing.assert_allclose(outputs[:, 0], [1, 0], atol=0.05)


def test_a_word_gets_its_commonest_tag_and_a_new_one_that_of_rare_words():
    train = examples(
        ("we", "row", "boats", ["PRON", "VERB", "NOUN"]),
        ("we", "row", "carts", ["PRON", "VERB", "NOUN"]),
        ("we", "row", ["PRON", "NOUN"]),
    )
    assert commonest_tags(train, examples(("row", "we", "oars", None))) == [
        {"tags": ["VERB", "PRON", "NOUN"]}
    ]


def test_the_answer_is_the_rare_word_beside_the_questions_words():
    train = examples(*(("?", f"The day was number {n} in the year.", None) for n in range(20)))
    context = "Snow fell. " + "The day was in the year. " * 4 + "The ferry was built in Tallinn."
    (found,) = overlap_answers(train, examples(("Where was the ferry built?", context, None)))
    assert found["answer"] == "Tallinn"


@pytest.mark.slow
def test_on_sts_b_it_is_at_least_as_good_as_overlap_weighted_by_idf(real_data):
    reader = task_named("regress").data.reader(load_config(Config(), {"task.name": "regress"}), labelled=True)
    train, dev = (list(reader(real_data / f"glue/STS-B/{split}.tsv")) for split in ("train", "dev"))
    evaluator = evaluator_of(Head(task="regress"), dev)
    assert evaluator.tune(evaluator.bag_of_words(train), TaskConfig())[0]["pearson"] >= 0.753
