"""Runs of decoders, encoder-decoders and sparse encoders, and runs that change from one kind to another."""

import math
import signal

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.data.corpus import Corpus
from bert_jax.data.pretraining.spans import read_text
from tests.runs.test_faults import with_fault
from tests.support import (
    SMALL_RUN,
    assert_close,
    exhaustive,
    finish,
    losses,
    pretrain_command,
    saved_weights,
    start,
    start_hosts,
    untrained,
    untrained_generative,
)

ONE_STEP = {key: x for key, x in SMALL_RUN.items() if not key.startswith("model.")}
ONE_STEP |= {"train.steps": 1, "train.learning_rate": 1e-9}


def depth(preset):
    return {"model.decoder_layers": int(preset != "gpt2-tiny")}


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["gpt2-tiny", "t5-tiny", *exhaustive("bart-tiny")])
def test_it_beats_word_frequencies_and_every_command_takes_the_run(story_corpus, stories, tmp_path, preset):
    settings = SMALL_RUN | depth(preset) | {"train.batch_size": 16}
    run = bert_jax.pretrain(
        preset, data=story_corpus.path, out=tmp_path / "run", steps=120, overrides=settings
    )
    assert run.metrics["eval_perplexity"] < 0.95 * run.metrics["eval_baseline_perplexity"]
    scores = bert_jax.evaluate(bert_jax.export(run, tmp_path / "export"), stories)
    assert scores["perplexity"] == pytest.approx(math.exp(scores["lm_loss"]))
    assert scores["perplexity"] < 0.95 * scores["baseline_perplexity"]
    bert_jax.report(run, tmp_path / "report.html")
    assert "Held-out predictions" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("preset", exhaustive("gpt2-tiny", "t5-tiny", "bart-tiny"))
def test_a_killed_run_resumes_bit_for_bit_and_two_processes_agree(story_corpus, tmp_path, preset):
    settings = depth(preset) | {"checkpoint.every_steps": 2, "model.dropout": 0.1, "train.optimizer": "adamw"}
    whole, killed, shared = (
        pretrain_command(story_corpus.path, tmp_path / x, 8, settings, preset) for x in "abc"
    )
    finish(start(whole))
    finish(
        start(with_fault(killed, 6, "time.sleep(1); os.kill(os.getpid(), signal.SIGKILL)")), -signal.SIGKILL
    )
    assert "Resuming from step" in finish(start(killed))
    assert_close(saved_weights(tmp_path / "b"), saved_weights(tmp_path / "a"), 0)
    for process in start_hosts([shared] * 2):
        finish(process)
    assert losses(tmp_path / "c") == pytest.approx(losses(tmp_path / "a"), abs=1e-5)


@pytest.mark.slow
def test_the_perplexity_of_a_released_model_is_that_of_transformers(torch):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    text = "The ferry leaves at six.\n\nIt is seldom late,\n  even when the sea is rough! Few people miss it."
    ids = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        loss = AutoModelForCausalLM.from_pretrained(name)(ids, labels=ids).loss
    scores = bert_jax.evaluate(name, {"text": [text]}, overrides={"data.seq_len": 32, "eval.batch_size": 1})
    assert scores["perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)


@pytest.mark.parametrize(
    ("preset", "name", "kind"),
    [
        ("gpt2-tiny", "distilbert/distilgpt2", "causal"),
        ("t5-tiny", "google-t5/t5-small", "span_corruption"),
    ],
)
@pytest.mark.slow
def test_a_model_whose_tokenizer_has_no_mask_goes_on_training(tmp_path, preset, name, kind):
    tokenizer = bert_jax.load_tokenizer(name)
    model = bert_jax.export(
        untrained_generative(tokenizer, preset, {"model.num_layers": 1}), tmp_path / "start"
    )
    poems = [f"Boat {n} left,\n  and came back.\n\nIt rained." for n in range(60)]
    options = {"init": model, "data": {"text": poems}, "out": tmp_path / "run", "overrides": ONE_STEP}
    for _ in range(2):  # The second finds the run, and takes it for its own.
        run = bert_jax.pretrain(**options)
    assert bert_jax.load_config(tmp_path / "run/config.yaml").objective.kind == kind
    assert_close(saved_weights(run), bert_jax.load_model(model).params, 1e-6)
    stream = Corpus(tmp_path / "run/data/train-0").stream("train")
    first = read_text(stream, [(0, stream.size)])
    text = tokenizer.decode(first.tokens[slice(*first.spans[0][:2])])
    assert text in (poems if kind == "causal" else [" ".join(poem.split()) for poem in poems])


def test_a_decoder_of_a_corpus_without_line_breaks_is_not_scored_on_them(stories, tmp_path, caplog):
    corpus = bert_jax.prepare(stories, tmp_path / "corpus", overrides={"tokenizer.kind": "bpe"})
    run = bert_jax.pretrain("gpt2-tiny", data=corpus.path, out=tmp_path / "run", steps=1, overrides=SMALL_RUN)
    assert "has spaces in place of its line breaks" in caplog.text
    model = bert_jax.export(run, tmp_path / "export")
    broken, joined = (
        bert_jax.evaluate(model, {"text": [f"It left.{x}It came back."]}) for x in ("\n\n", " ")
    )
    assert broken["perplexity"] == joined["perplexity"]


@pytest.mark.slow
def test_a_causal_model_goes_on_with_masks_as_an_encoder(story_corpus, tmp_path):
    settings = SMALL_RUN | {"objective.kind": "causal", "objective.softmax_samples": 16}
    first = bert_jax.pretrain(
        "modern-tiny", data=story_corpus.path, out=tmp_path / "a", steps=2, overrides=settings
    )
    options = {"init": first, "data": story_corpus.path, "out": tmp_path / "b"}
    for _ in range(2):  # The second finds the run, and takes it for its own.
        second = bert_jax.pretrain(**options, overrides=ONE_STEP | {"objective.kind": "mlm"})
    assert_close(saved_weights(second), saved_weights(first), 1e-6)
    assert bert_jax.fill_mask(bert_jax.export(second, tmp_path / "export"), "The [MASK] sold it.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "pattern", "family"),
    [
        ("longformer", {"local_window": 8}, "longformer"),
        pytest.param("bigbird", {"block_size": 4}, "big-bird", marks=pytest.mark.exhaustive),
    ],
)
def test_a_short_model_is_extended_and_then_answers_questions(
    story_corpus, stories, tmp_path, preset, pattern, family
):
    short = bert_jax.export(untrained(story_corpus.tokenizer), tmp_path / "short")
    settings = ONE_STEP | {"data.seq_len": 128, "model": pattern | {"max_positions": 128}}
    run = bert_jax.pretrain(
        preset, init=short, data=story_corpus.path, out=tmp_path / "long", overrides=settings
    )
    before, after = bert_jax.load_model(short), bert_jax.load_model(bert_jax.export(run, tmp_path / "export"))
    assert after.config.family == family
    table = "encoder.embeddings.positions"
    np.testing.assert_allclose(after.params[table], np.tile(before.params[table], (2, 1)), atol=1e-6)

    answers = {"text": ["boat"], "answer_start": [len("A sailor sold the ")]}
    rows = [
        {"question": "What?", "context": "A sailor sold the boat. " * n, "answers": answers} for n in (2, 15)
    ]
    options = {"train": rows * 4, "dev": rows, "out": tmp_path / "qa", "lr": 1e-9, "epochs": 1}
    tuned = bert_jax.load_model(bert_jax.export(bert_jax.finetune("qa", run, **options), tmp_path / "qa-hf"))
    assert tuned.head.seq_len == 128
    for name in (name for name in tuned.params if ".global_qkv." in name):
        np.testing.assert_allclose(tuned.params[name], before.params[name.replace("global_", "")], atol=1e-6)


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("t5-tiny", {"objective.kind": "mlm"}, "Set objective.kind to span_corruption or infilling"),
        ("bert-tiny", {"objective.kind": "infilling"}, "Set objective.kind to mlm"),
        ("gpt2-tiny", {"objective.pairs": "nsp"}, "is for objective.kind=mlm"),
        ("bert-tiny", {"train.label_smoothing": 0.1}, "for generative models"),
        ("gpt2-tiny", {"eval.probe": "overlap"}, "is a decoder"),
    ],
)
def test_settings_that_do_not_suit_the_model_are_refused(story_corpus, tmp_path, preset, settings, message):
    with pytest.raises(InputError, match=message):
        bert_jax.pretrain(preset, data=story_corpus.path, out=tmp_path, steps=1, overrides=settings)


def test_a_decoder_is_no_teacher_and_cannot_be_made_sparse(story_corpus, tmp_path):
    gpt2 = bert_jax.export(untrained_generative(story_corpus.tokenizer, "gpt2-tiny"), tmp_path / "gpt2")
    options = {"data": story_corpus.path, "out": tmp_path / "run"}
    with pytest.raises(InputError, match="is a decoder"):
        bert_jax.pretrain(teacher=gpt2, **options)
    with pytest.raises(InputError, match="Only an encoder with full attention"):
        bert_jax.pretrain(init=gpt2, overrides=["model.block_size=8"], **options)
