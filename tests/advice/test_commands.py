"""The printed commands are run, and what `prepare` then finds is compared with what `advise` expected."""

import json
import os
import random
import shlex
from unittest.mock import patch

import pytest

import bert_jax
from bert_jax.advice import continued, sampling
from bert_jax.advice.survey import survey
from bert_jax.cli.main import build_parser, main
from bert_jax.config import TextConfig
from bert_jax.data.corpus import Corpus
from bert_jax.data.preparation.cleaning import minhash
from bert_jax.data.readers import pages
from bert_jax.installs import install_command
from tests.advice.corpora import FORMATS, documents, json_lines
from tests.fakes.gcs import FakeGcs
from tests.fakes.network import offline

ODD = "-it's $(my) text"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir(ODD)


def run(command, *more):
    program, *words = shlex.split(command)
    assert program == "bert-jax"
    assert main([*words, *more]) == 0
    return build_parser().parse_args(words)


def write(name, stored):
    with open(f"{ODD}/{name}", "wb") as file:
        file.write(stored)


def test_a_corpus_of_copies_that_is_28_percent_german(small_effort, small_bert, capsys, monkeypatch):
    """Each file has its German at the end. The sample is a twentieth, and no file is a copy of another."""
    small_effort(800_000, 300)
    english, german = documents(288), documents(100, "de")
    for n in range(4):
        copies = (random.Random(n).sample(texts * 10, 10 * len(texts)) for texts in (english, german))
        write(f"{n}.jsonl", json_lines(text for some in copies for text in some))
    monkeypatch.setattr(continued, "RELEASED", [continued.Candidate(str(small_bert), is_english=True)])
    capsys.readouterr()

    flags = ["--data", f"./{ODD}", "--tpu", "v5e-64", "--hours", "48", "--price", "1.2"]
    assert main(["advise", *flags, "--json"]) == 0
    advice = json.loads(capsys.readouterr().out)
    assert advice["languages"] == pytest.approx({"en": 0.72, "de": 0.28}, abs=0.06)
    assert advice["duplicate_share"] == pytest.approx(1 - 1 / 40, abs=0.003)
    assert advice["init"] is None
    assert str(small_bert) not in " ".join(advice["reasons"])
    assert advice["passes"] <= 4
    assert (advice["tpu"], advice["cost"][1] < 1) == ("v5litepod-1", True)
    for words in ("German (de)", "of it is duplicates", "No TPU is needed", "more than this run needs"):
        assert words in " ".join(advice["reasons"])

    prepare, upload, launch = advice["commands"]
    corpus = Corpus(run(prepare, "--workers", "1").out)
    assert corpus.documents == 388
    assert advice["corpus_tokens"] == pytest.approx(corpus.tokens, rel=0.15)
    *_, source, target = shlex.split(upload)
    assert source == str(corpus.path)
    assert run(launch, "--dry-run").data == [target]
    assert "This run fits on v5litepod-1" in capsys.readouterr().out


@pytest.mark.slow
def test_a_crawl_is_cleaned_of_strays_and_junk_and_then_trained_on():
    footer = "\nAlle Rechte sind dem Betreiber dieser Seite vorbehalten\nImpressum und Datenschutz"
    junk = [" ".join(map(str, random.Random(n).sample(range(10**6), 80))) for n in range(30)]
    texts = [text + footer for text in documents(300, "de")] + documents(10) + junk
    write("a.warc.wet.gz", FORMATS["a.warc.wet.gz"](texts))
    advice = bert_jax.advise(ODD, scratch=True, hours=0.002)
    prepare, pretrain = advice["commands"]
    flags = run(prepare)
    assert (flags.clean, flags.language) == (True, ["de"])
    corpus = Corpus(flags.out)
    report = corpus.manifest.cleaning.report
    assert corpus.documents == 300
    assert advice["junk_share"] == pytest.approx(
        1 - (report.languages_read["de"] + report.languages_read["en"]) / report.characters, abs=0.02
    )
    assert advice["corpus_tokens"] == pytest.approx(corpus.tokens, rel=0.15)
    assert bert_jax.inspect(run(pretrain).out)["step"] == advice["steps"]


def test_a_local_model_is_uploaded_and_its_tokenizer_prepares_the_corpus(small_bert, stories):
    advice = bert_jax.advise(stories, init=small_bert, tpu="v6e-8", zone="us-east1-d", budget=50, price=2.7)
    prepare, _, upload, launch = advice["commands"]
    assert Corpus(run(prepare).out).tokenizer.fingerprint == bert_jax.load_tokenizer(small_bert).fingerprint
    flags = run(launch, "--dry-run")
    assert [str(small_bert), flags.init] == shlex.split(upload)[-2:]
    assert (flags.zone, flags.price, flags.steps, flags.hours) == ("us-east1-d", 2.7, advice["steps"], None)


def test_with_a_bucket_the_corpus_is_prepared_there(stories):
    prepare, launch = bert_jax.advise(stories, scratch=True, tpu="v5e", bucket="mine/a b/")["commands"]
    out = build_parser().parse_args(shlex.split(prepare)[1:]).out
    assert out.startswith("gs://mine/a b/corpus-")
    assert run(launch, "--dry-run").data == [out]


def test_without_the_extra_exact_copies_are_counted_and_the_commands_install_it(monkeypatch):
    monkeypatch.setattr(minhash, "is_installed", lambda: False)
    monkeypatch.setattr(pages, "can_be_read", lambda: False)
    write("a.jsonl", json_lines(documents(50, "de") * 4))
    write("about.pdf", b"%PDF-")
    advice = bert_jax.advise(ODD, scratch=True)
    assert (advice["duplicate_share"], advice["languages"]) == (0.75, {"de": 1})
    assert advice["commands"][0] == install_command("clean").partition("  #")[0]
    assert "--clean" in advice["commands"][1]


def test_text_that_is_no_prose_is_not_cleaned_away():
    write("a.jsonl", json_lines(" ".join(map(str, range(n, 9999, 97))) for n in range(50)))
    advice = bert_jax.advise(ODD, scratch=True)
    assert advice["junk_share"] == 1
    assert advice["corpus_tokens"] == advice["raw_tokens"]
    assert "--clean" not in " ".join(advice["commands"])


def test_a_broken_record_is_skipped_by_the_commands_too():
    write("a.jsonl", json_lines(documents(50)) + b"{oops\n")
    prepare, *_ = bert_jax.advise(ODD, scratch=True, tpu="v5e-4")["commands"]
    assert Corpus(run(prepare).out).manifest.skipped_records == 1


def test_only_the_distinct_text_of_a_prepared_corpus_counts():
    corpus = bert_jax.prepare({"text": documents(40, "de") * 5}, "copies")
    advice = bert_jax.advise("copies", scratch=True)
    assert advice["duplicate_share"] == pytest.approx(0.8)
    assert advice["corpus_tokens"] == pytest.approx(corpus.tokens / 5, abs=1)
    assert advice["languages"]["de"] > 0.95


@pytest.mark.slow
@pytest.mark.exhaustive
@offline
def test_text_in_a_bucket_is_sampled_by_range_and_prepared_beside_itself():
    texts = documents(6000, "de")
    with (
        FakeGcs() as gcs,
        patch.multiple(sampling, _LEAST_EFFORT=1.5e6, _MOST_EFFORT=1.5e6, _REMOTE_WINDOWS=40),
    ):
        for name in "ab":
            gcs.put(f"gs://bucket/text/{name}.jsonl", json_lines(texts))
        advice = bert_jax.advise("gs://bucket/text", scratch=True, tpu="v5e-4")
        assert advice["sampled_share"] < 0.5
        assert advice["duplicate_share"] == pytest.approx(0.5, abs=0.02)
        prepare, launch = advice["commands"]
        corpus = Corpus(run(prepare, "--workers", "1").out)
        assert corpus.documents == len(texts)
        assert run(launch, "--dry-run").data == [str(corpus.path)]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_flags_of_launch_adapt_a_model_for_the_steps_that_were_advised(small_bert, stories):
    advice = bert_jax.advise(stories, init=small_bert, tpu="v5e-1")
    corpus, flags = run(advice["commands"][0]).out, run(advice["commands"][-1], "--dry-run")
    done = bert_jax.pretrain(
        flags.config, init=small_bert, data=corpus, out="run", steps=flags.steps, overrides=flags.overrides
    )
    assert done.step == advice["steps"]
    assert bert_jax.inspect(run(advice["command"]).out)["step"] == advice["steps"]


def test_a_language_counts_even_if_little_of_it_is_distinct_unless_another_is_asked_for():
    write("a.jsonl", json_lines(documents(140) + documents(5, "de") * 12))
    assert not survey([ODD], TextConfig()).is_english
    english = survey([ODD], TextConfig(), ["EN"])
    assert (english.is_english, english.remaining_languages) == (True, {"en": 1})
    advice = bert_jax.advise(ODD, scratch=True, language="en")
    assert "--language en" in advice["commands"][0]
    assert advice["command"] == advice["commands"][-1]
