"""A classifier reads a long text whole, as chunks whose logits are averaged."""

import dataclasses
import random

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import bert_jax
from bert_jax import InputError
from bert_jax.data.labelled.examples import Example, whole_chunks
from bert_jax.model.dropout import NO_DROPOUT
from bert_jax.runs.trainer import Trainer
from bert_jax.tokenization.tokenizer import LONGEST_INPUT
from tests.support import finetuning_setup, numbered_tokenizer, untrained

TOKENIZER = numbered_tokenizer(100)


def words(count, seed=0):
    return " ".join(f"w{n}" for n in random.Random(seed).choices(range(10, 20), k=count))


@pytest.fixture(scope="module")
def classifier():
    return untrained(TOKENIZER, settings={"model.num_layers": 1}, task="classify")


@given(st.integers(0, 200), st.integers(3, 40))
def test_chunks_fit_lose_nothing_and_are_equally_long(count, seq_len):
    (chunks,) = whole_chunks([Example("", (words(count),))], TOKENIZER, seq_len)
    lengths = [len(chunk.ids) for chunk in chunks]
    assert " ".join(f"w{n}" for chunk in chunks for n in chunk.ids[1:-1]) == words(count)
    assert max(lengths) <= min(seq_len, min(lengths) + 1)
    assert (len(chunks) - 1) * (seq_len - 2) < max(count, 1)


def test_a_prediction_pools_the_parts_unless_the_model_was_trained_to_truncate(classifier):
    first, second = words(62), words(62, seed=1)
    whole, *parts = (
        list(x["scores"].values()) for x in bert_jax.predict(classifier, [f"{first} {second}", first, second])
    )
    np.testing.assert_allclose(whole, softmax(np.log(parts).mean(0)), atol=1e-5)
    released = dataclasses.replace(classifier, head=classifier.head.model_copy(update={"seq_len": 64}))
    for model, settings in ((released, {}), (classifier, {"task.long_texts": "truncate"})):
        (found,) = bert_jax.predict(model, [f"{first} {second}"], overrides=settings)
        np.testing.assert_allclose(list(found["scores"].values()), parts[0], atol=1e-5)
    with pytest.raises(InputError, match="past the limit"):
        list(bert_jax.predict(classifier, ["w5" + " " * LONGEST_INPUT]))


def trainer_for(model, lengths, **settings):
    train = [{"text": words(x, n), "label": model.head.labels[n % 3]} for n, x in enumerate(lengths)]
    config, dataset = finetuning_setup("classify", model, train, train, settings)
    return Trainer(config, dataset, jax.devices()[:1]), train


def test_one_very_long_text_does_not_enlarge_every_step(classifier):
    usual, with_a_book = (trainer_for(classifier, [60] * 999 + [last])[0].epochs for last in (60, 6000))
    assert with_a_book.most_rows(100) < 2.2 * usual.most_rows(100)


@pytest.mark.slow
@pytest.mark.parametrize("microbatches", [1, 2])
def test_the_training_loss_is_that_of_the_predictions(classifier, microbatches):
    trainer, train = trainer_for(classifier, [5, 70, 200, 30, 130, 9], **{"train.batch_size": 6})
    batch = trainer.epochs.batch(np.arange(6), 0, 10, typed=True)
    _, terms = jax.jit(lambda x: trainer.train_step.gradients(x, batch, NO_DROPOUT, microbatches))(
        classifier.params
    )
    logits = np.log([list(x["scores"].values()) for x in bert_jax.predict(classifier, train)])
    expected = optax.softmax_cross_entropy_with_integer_labels(logits, np.arange(6) % 3).mean()
    assert float(terms["classify"]) == pytest.approx(float(expected), abs=1e-4)


@pytest.mark.slow
def test_evidence_past_the_models_length_is_learned_and_the_card_warns_of_truncating(tmp_path):
    def records(seeds):
        return [
            {"text": f"{words(70 + n % 50, n)} {f'w{5 + n % 2} ' * 8}", "label": "ab"[n % 2]} for n in seeds
        ]

    start = untrained(TOKENIZER, settings={"model.num_layers": 1})
    result = bert_jax.finetune("classify", start, train=records(range(120)), out=tmp_path / "run")
    test = records(range(200, 300))
    assert bert_jax.evaluate(result, test)["accuracy"] > 0.9
    assert bert_jax.evaluate(result, test, overrides={"task.long_texts": "truncate"})["accuracy"] < 0.7
    card = (bert_jax.export(result, tmp_path / "hf") / "README.md").read_text()
    assert "A client that truncates loses" in card
    assert "% of the training text" in card
