"""Targets with characters that the tokenizer lacks, several references, and long sources."""

import shutil

import pytest
import sacrebleu

import bert_jax
from bert_jax import InputError
from bert_jax.config import Config, Head
from bert_jax.data.labelled.examples import Example
from bert_jax.evaluation.breakdown import breakdown
from bert_jax.tasks.parts.data import Split
from tests.letters import KHMER, unigram_letters
from tests.support import assert_close, saved_weights, untrained_generative
from tests.task_parts import data_of, evaluator_of

HEAD = Head(task="seq2seq", start_token=False)
LABELS = [
    ("the red boat is at the quay", "a red boat lies at the old quay", "one red ship is in port"),
    "she mended the small kettle today",
    ("he sold his cart at noon", "the cart was sold by him at noon"),
]
EXAMPLES = [Example("", (f"source {n}",), label) for n, label in enumerate(LABELS)]


@pytest.fixture(scope="module")
def t5():
    settings = {"model.num_layers": 1, "model.decoder_layers": 1, "model.dropout": 0.0}
    return untrained_generative(unigram_letters(), "t5-tiny", settings)


def test_uneven_references_are_scored_as_sacrebleu_scores_them():
    texts = ["a red boat lies at the quay", "she mended the kettle today", LABELS[2][1]]
    streams = [
        [LABELS[0][0], LABELS[1], LABELS[2][0]],
        [LABELS[0][1], None, LABELS[2][1]],
        [LABELS[0][2], None, None],
    ]
    evaluator, predictions = evaluator_of(HEAD, EXAMPLES), [{"text": text} for text in texts]
    scores = evaluator(predictions)
    assert scores["bleu"] == sacrebleu.corpus_bleu(texts, streams).score
    assert scores["bleu"] > sacrebleu.corpus_bleu(texts, streams[:1]).score
    assert scores["chrf"] == sacrebleu.corpus_chrf(texts, streams).score
    errors = breakdown(evaluator, (), predictions)["errors"]
    assert {error["label"] for error in errors} == {" | ".join(LABELS[0]), LABELS[1]}


def test_each_reference_is_trained_on():
    data = data_of(HEAD, tokenizer := unigram_letters())
    split = Split(EXAMPLES, data.chunks(EXAMPLES))
    batch = data.epochs(split, Config()).everything()
    targets = [
        tokenizer.text(labels[segments == n])
        for labels, segments in zip(batch.labels, batch.target.segment_ids, strict=True)
        for n in set(segments) - {0}
    ]
    assert sorted(targets) == sorted([*LABELS[0], LABELS[1], *LABELS[2]])
    assert data.epoch_size(split) == 6


@pytest.mark.parametrize(("target", "named"), [("if a\n  b", "line breaks"), (KHMER, "ក")])
def test_targets_that_cannot_be_written_are_refused(t5, target, named, tmp_path):
    rows = [{"source": f"row {n}", "target": target} for n in range(8)]
    with pytest.raises(InputError, match=rf"cannot write 8 of the 8 .*{named}.*text.allow_unknown"):
        bert_jax.finetune("seq2seq", t5, train=rows, dev=rows, out=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_missing_characters_are_learned_and_the_run_resumes_and_exports(t5, torch, tmp_path):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    rows = [{"source": "a", "target": "[øl]"}, {"source": "b", "target": "x^2 ~ y"}]
    settings = {"train.steps": 80, "eval.every_steps": 80, "checkpoint.every_steps": 70}
    options = {"train": rows * 4, "dev": rows, "out": tmp_path / "run", "lr": 0.02, "overrides": settings}
    run = bert_jax.finetune("seq2seq", t5, **options)
    assert [x["text"] for x in bert_jax.predict(run, rows)] == [row["target"] for row in rows]

    weights = saved_weights(run)
    shutil.rmtree(tmp_path / "run/checkpoints/80")
    assert_close(saved_weights(bert_jax.finetune("seq2seq", t5, **options)), weights, 0)

    folder = bert_jax.export(run, tmp_path / "export")
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
    written = model.generate(**tokenizer(["a", "b"], return_tensors="pt"))
    assert tokenizer.batch_decode(written, skip_special_tokens=True) == [row["target"] for row in rows]


@pytest.mark.slow
def test_a_source_past_the_usual_length_is_read_whole_as_in_transformers(torch, tmp_path, caplog):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    # With tied weights, an untrained model only repeats the padding that it starts from.
    untied = {"model.lm_head": "untied", "model.scale_embeddings": False}
    t5 = untrained_generative(unigram_letters(), "t5-tiny", untied)
    source, folder = "a boat " * 10 + "the quick fox jumps " * 5, bert_jax.export(t5, tmp_path)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
    inputs = tokenizer([source], return_tensors="pt")
    assert inputs["input_ids"].shape[1] > 2 * t5.config.max_positions
    expected = t5.tokenizer.text(model.generate(**inputs, max_new_tokens=6)[0].tolist())
    assert next(bert_jax.generate(folder, [source], max_new_tokens=6))["text"] == expected != ""
    bert_jax.evaluate(t5, [{"source": source, "target": "a fox"}])
    assert "truncated" not in caplog.text
