from collections import Counter

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, log_loss

from bert_jax.arrays.batch import Tokens
from bert_jax.config import Teacher
from bert_jax.model.dropout import NO_DROPOUT
from bert_jax.tasks.pretraining.duplicates import duplicate_labels
from tests.support import SMALL_MODEL, batch_of, lively, make_train_step, random_examples

LENGTH = 12
rows_of = st.lists(st.lists(st.integers(0, 3), min_size=LENGTH, max_size=LENGTH), min_size=2, max_size=2)


def counted(tokens):
    def labels(row):
        seen = Counter(row)
        for id_, text, segment in row:
            own, other = seen[id_, text, segment], seen[id_, 1 - text, segment]
            yield own + other > 1, other > 0, text == 1

    return np.array([list(labels(list(zip(*row, strict=True)))) for row in zip(*tokens[:3], strict=True)])


@given(rows_of, rows_of)
def test_a_duplicate_counts_only_within_its_segment(ids, texts):
    segments, types = np.divmod(np.sort(np.array(texts, np.int32)), 2)
    tokens = Tokens(np.array(ids, np.int32), types, segments, None)
    np.testing.assert_array_equal(jax.jit(duplicate_labels)(tokens), counted(tokens))


@pytest.mark.parametrize(("share", "answers"), [(0, 1), (0.5, 3)])
def test_the_scores_are_scikit_learns_and_the_loss_has_its_weight(share, answers):
    settings = SMALL_MODEL | {"model.num_layers": 1, "objective.split_share": share}
    task = make_train_step("modern-tiny", settings).loss_def
    params = lively(task.model_def.initialize(0))
    batch = batch_of([random_examples([30, 25], vocab_size=40)], task, 64)
    hidden, losses, scores = jax.jit(
        lambda p, b: (
            task.model_def.bind(p).encoder(b.tokens),
            task.losses(p, b, NO_DROPOUT),
            task.scores(p, b),
        )
    )(params, batch)
    real = batch.tokens.segment_ids > 0
    labels = counted(batch.tokens)[real][:, :answers]
    probabilities = np.array(jax.nn.sigmoid(2 * hidden[..., :answers]), float)[real]
    assert 0.2 < labels.mean() < 0.8
    expected = pytest.approx(answers * log_loss(labels.ravel(), probabilities.ravel()), abs=1e-5)
    assert losses["duplicate"] / task.counts(batch)["duplicate"] == expected
    assert np.divide(*scores["duplicate_loss"]) == expected
    accuracy = accuracy_score(labels, probabilities > 0.5)
    assert np.divide(*scores["duplicate_accuracy"]) == pytest.approx(accuracy)
    assert task.loss_weights["duplicate"] == task.config.objective.duplicate_weight > 0


@pytest.mark.parametrize("setting", [{"objective.generator_share": 0.5}, {"objective.teacher": "a-model"}])
def test_electra_and_distillation_take_it_too(setting):
    teacher = Teacher(model=make_train_step("bert-tiny", SMALL_MODEL).config.model, fills_masks=True)
    settings = SMALL_MODEL | {"objective.softmax_samples": None} | setting
    task = make_train_step("modern-tiny", settings, teacher=teacher).loss_def
    inputs = task.model_def.initialize(0), task.batch_shapes(2, 64)
    losses = jax.eval_shape(lambda p, b: task.losses(p, b, NO_DROPOUT), *inputs)
    assert "duplicate" in losses
    assert losses.keys() == jax.eval_shape(task.counts, inputs[1]).keys()
    assert "duplicate_accuracy" in jax.eval_shape(task.scores, *inputs)
