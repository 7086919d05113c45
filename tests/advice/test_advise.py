import gzip
import json
import random
import shlex
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bert_jax
from bert_jax import InputError
from bert_jax.advice import continued, language, survey
from bert_jax.advice.hardware import this_machine, tpu_slice
from bert_jax.advice.scratch import from_scratch
from bert_jax.cli.main import build_parser, main
from bert_jax.config import TextConfig
from bert_jax.sizing.layout import choose_layout
from tests.support import BERT_TINY, untrained, untrained_generative


def parsed(advice):
    program, *words = shlex.split(advice["command"])
    assert program == "bert-jax"
    return build_parser().parse_args(words)


def test_the_command_keeps_odd_paths_whole_and_the_planner_gives_the_same_run(stories, tmp_path):
    odd = shutil.copy(stories, tmp_path / "it's $(my) text.jsonl")
    advice = bert_jax.advise(odd, tpu="v5e-16", scratch=True, overrides=["text.field=text"])
    flags = parsed(advice)
    assert (flags.data, flags.init, advice["start"]) == ([str(odd)], None, "scratch")
    assert "text.field=text" in flags.overrides
    plan = bert_jax.plan(flags.config, "v5e-16", steps=flags.steps, overrides=flags.overrides)
    assert (plan["fits"], plan["parameters"]) == (True, advice["parameters"])
    assert plan["tokens"] / advice["corpus_tokens"] == advice["passes"] <= 16
    for words in ("no better than a bag of words", "more than this run needs", "estimated"):
        assert words in " ".join(advice["reasons"])


def test_a_model_is_continued_only_if_its_tokenizer_suits(small_bert, stories, tmp_path):
    advice = bert_jax.advise(stories, init=small_bert, hours=0.5)
    assert (parsed(advice).model, parsed(advice).hours) == (str(small_bert), 0.5)
    assert (advice["command"].split()[1], advice["start"]) == ("adapt", "continued")
    (tmp_path / "greek.txt").write_text("Το πλοίο έφυγε νωρίς.\n" * 50)
    advice = bert_jax.advise(tmp_path / "greek.txt", init=small_bert)
    assert advice["init"] is None
    assert "does not suit this text" in advice["reasons"][2]


def test_a_prepared_corpus_keeps_its_tokenizer_and_needs_no_hub(story_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(
        continued, "RELEASED", [continued.Candidate(str(tmp_path / "absent"), is_english=True)]
    )
    advice = bert_jax.advise(story_corpus.path)
    assert advice["corpus_tokens"] == story_corpus.tokens
    assert advice["vocab_size"] == story_corpus.tokenizer.vocab_size
    assert "Hub did not give" in advice["reasons"][2]


@settings(max_examples=8)
@given(st.integers(4, 12), st.sampled_from([None, "v5e-4", "v6e-256", "v5p-384"]), st.floats(0.05, 500))
def test_any_advice_keeps_to_the_hours_and_splits_over_the_devices(digits, tpu, hours):
    hardware, text = (
        tpu_slice(tpu) if tpu else this_machine(),
        survey.Survey(passages=["a boat"]),
    )
    recipe = from_scratch(text, 10**digits, hardware, hours)
    choose_layout(recipe.config, devices=hardware.devices)
    assert hardware.hours(recipe.config)[1] <= 1.01 * hours
    assert recipe.passes <= 16.2 or recipe.config.train.steps == 1


def test_more_text_and_time_give_a_larger_model():
    hardware, text = tpu_slice("v5e-16"), survey.Survey(passages=["a boat"])
    sizes = [from_scratch(text, 10**digits, hardware, 24).config.model.hidden_size for digits in (5, 8, 10)]
    assert sizes[0] < sizes[1] < sizes[2]


@pytest.mark.parametrize(("files", "opener"), [(1, open), (1, gzip.open), (200, open)])
def test_the_size_of_a_large_corpus_is_estimated_from_a_part(tmp_path, monkeypatch, files, opener):
    monkeypatch.setattr(survey, "_MOST_BYTES", 1 << 20)
    monkeypatch.setattr(survey, "_MOST_BYTES_OF_A_FILE", 2 << 20)
    rng = random.Random(0)
    for n in range(files):
        with opener(tmp_path / f"{n}.jsonl", "wt") as file:
            for _ in range(2000 // files):
                print(json.dumps({"text": rng.randbytes(2000).hex(), "other": "x" * 1000}), file=file)
    found = survey.survey([str(tmp_path)], TextConfig())
    assert found.is_estimate
    assert found.documents < 1500
    assert found.special_tokens == pytest.approx(2 * 2000, rel=0.2)
    assert found.characters == pytest.approx(8e6, rel=0.2)


def test_bad_requests_are_refused(stories, tmp_path):
    for options, message in (
        *(({"hours": x}, "a number above 0") for x in (0, -1, float("nan"))),
        ({"tpu": "v9-8"}, "not a TPU slice"),
        ({"data": tmp_path / "absent.txt"}, "absent.txt"),
        ({"data": {"text": ["A boat."]}}, "Save a table first"),
        ({"init": tmp_path / "absent", "scratch": False}, "does not exist"),
        ({"task": "ner"}, "one of: "),
        ({"task": "seq2seq"}, "chooses among encoders"),
        ({"overrides": ["seed=1"]}, "only text"),
    ):
        with pytest.raises(InputError, match=message):
            bert_jax.advise(**{"data": stories, "scratch": True} | options)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("scratch", [True, False])
def test_the_command_runs_as_printed(small_bert, tmp_path, stories, monkeypatch, scratch):
    monkeypatch.chdir(tmp_path)
    sentences = [json.loads(line)["text"].partition(".")[0] for line in stories.read_text().splitlines()]
    (tmp_path / "-lines.txt").write_text("\n\n".join(sentences))
    advice = bert_jax.advise("-lines.txt", scratch=scratch, init=() if scratch else small_bert)
    assert main(shlex.split(advice["command"])[1:]) == 0
    assert bert_jax.inspect(parsed(advice).out)["step"] == pytest.approx(
        advice["steps"], rel=0.2 * (not scratch)
    )


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("data", "init"),
    [
        ("wikipedia/valid.jsonl.gz", "answerdotai/ModernBERT-base"),
        ("german/valid.jsonl.gz", "FacebookAI/xlm-roberta-base"),
    ],
)
def test_a_small_corpus_continues_a_released_model_that_knows_its_language(real_data, data, init):
    advice = bert_jax.advise(real_data / data, tpu="v5e-4")
    if "Hub did not give" in " ".join(advice["reasons"]):
        pytest.skip("needs the Hugging Face Hub")
    assert advice["init"] == init


def test_the_advice_for_a_decoder_names_only_what_takes_one(story_corpus, stories, tmp_path):
    decoder = bert_jax.export(untrained_generative(story_corpus.tokenizer, "gpt2-tiny"), tmp_path / "decoder")
    advice = bert_jax.advise(stories, init=decoder)
    assert advice["init"] == str(decoder)
    assert "generate" in advice["reasons"][-1]
    assert "--probe" not in " ".join(advice["reasons"])


def test_only_english_is_taken_for_english(real_data):
    texts = {path.stem: path.read_text().splitlines() for path in real_data.glob("udhr/*.txt")}
    (english,) = [lines for lines in texts.values() if language.is_english(lines)]
    assert "the" in " ".join(english).split()
    for name in (
        "cr/test.jsonl.gz",
        "chemprot/dev.jsonl.gz",
        "german/valid.jsonl.gz",
        "yoruba/text/owe.txt.gz",
    ):
        passages = survey.survey([str(real_data / name)], TextConfig()).passages
        assert language.is_english(passages) == name.startswith(("cr", "chemprot")), name
    assert not any(
        language.is_english([*english, *other]) for other in texts.values() if other is not english
    )


@pytest.mark.slow
def test_an_english_model_is_not_proposed_for_german_even_on_request(real_data):
    advice = bert_jax.advise(real_data / "german/valid.jsonl.gz", init=BERT_TINY, tpu="v5e-4")
    assert advice["init"] is None
    assert "it is an English model" in advice["reasons"][2]


@pytest.mark.slow
def test_the_model_that_predicts_the_text_best_is_chosen(stories, tmp_path):
    blank = bert_jax.export(untrained(bert_jax.load_tokenizer(BERT_TINY)), tmp_path)
    for models in ([blank, BERT_TINY], [BERT_TINY, blank]):
        assert bert_jax.advise(stories, init=models, tpu="v5e-4")["init"] == BERT_TINY
