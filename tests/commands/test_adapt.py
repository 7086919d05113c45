import json
import random
import sys
from dataclasses import replace

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError, ResumableError
from bert_jax.cli.main import main
from bert_jax.config import SpeedConfig
from bert_jax.config.adaptation import Figures, Outcome, ProbeFacts
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.inference.word_loss import loss_per_character
from bert_jax.interop.model_card import split_card
from bert_jax.interop.outcome import verdict
from bert_jax.model.weights import TOKENS
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs import hours
from tests.released_layouts import write_model
from tests.support import (
    BERT_TINY,
    SMALL_RUN,
    assert_close,
    exhaustive,
    finish,
    losses,
    saved_weights,
    start_hosts,
    untrained,
    untrained_generative,
)

WORDS = ["ŋolo", "tarabulon", "mẹ̀ta", "sobolimo", "dandani", "lorimoto"]
QUICK = {"train.learning_rate": 3e-3, "train.log_every": 1, "data.seq_len": 32, "speed.precision": "float32"}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """A made-up language, in which each document repeats a few words."""
    rng, path = random.Random(0), tmp_path_factory.mktemp("language") / "text.jsonl"
    documents = (" ".join(rng.choices(rng.sample(WORDS, 2), k=60)) + "." for _ in range(200))
    path.write_text("".join(json.dumps({"text": document}) + "\n" for document in documents))
    return path


@pytest.fixture(scope="module")
def base(story_corpus, tmp_path_factory):
    model = untrained(story_corpus.tokenizer, liveliness=0.02)
    return bert_jax.export(model, tmp_path_factory.mktemp("base"), language="en", license="mit")


@pytest.fixture
def step_takes(monkeypatch):
    """Stands in for the clock, so that no test depends on this machine's speed."""

    def take(seconds):
        monkeypatch.setattr(hours, "time_steps", lambda *_: (seconds, {}))
        monkeypatch.setattr(hours, "_MOST_START_UP", 0)

    return take


@pytest.mark.slow
def test_the_defaults_give_a_model_that_transformers_loads_and_say_that_it_helped(
    base, text, tmp_path, capsys, torch
):
    import transformers

    out = tmp_path / "run"
    assert main(["adapt", str(base), f"--data={text}", f"--out={out}", "--layers=1", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    before, after = result["before"], result["after"]
    assert result["helped"] is True
    assert after["parameters"] < before["parameters"] == bert_jax.load_model(base).parameters
    assert after["characters_per_token"] > 2 * before["characters_per_token"]
    assert after["loss_per_character"] < before["loss_per_character"] / 2

    exported = bert_jax.export(out, tmp_path / "hf")
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(exported)
    assert (type(theirs).__name__, theirs.config.num_hidden_layers) == ("BertForMaskedLM", 1)
    inputs = transformers.AutoTokenizer.from_pretrained(exported)("ŋolo [MASK] dandani", return_tensors="pt")
    with torch.no_grad():
        best = theirs(**inputs).logits[0, 2].softmax(-1).max().item()
    assert bert_jax.fill_mask(out, "ŋolo [MASK] dandani")[0][0]["score"] == pytest.approx(best, abs=1e-4)

    front_matter, card = split_card((exported / "README.md").read_text())
    assert "language" not in front_matter
    assert "license: mit" in front_matter
    bert_jax.report(out, tmp_path / "report.html")
    for page in (card, (tmp_path / "report.html").read_text()):
        assert "Adapting helped" in page
        assert f"{after['parameters']:,}" in page
    plan = bert_jax.plan(out / "config.yaml", "v5e-4")
    assert plan["parameters"] == after["parameters"]


@pytest.mark.slow
def test_a_stopped_run_keeps_its_steps_and_vocabulary_on_a_faster_machine(base, text, tmp_path, step_takes):
    def run(name, **options):
        settings = QUICK | {"objective.pairs": "none"}  # So that the steps cost what the timed ones did.
        return bert_jax.adapt(base, data=text, out=tmp_path / name, overrides=settings, **options)

    def stop(line):
        if line["step"] == 5:
            raise ResumableError("stop")

    step_takes(3.0)
    whole = run("whole", hours=0.01)
    assert whole.step == 12  # 95% of 36 seconds, in steps of three.
    with pytest.raises(ResumableError):
        run("stopped", hours=0.01, callbacks=[stop])
    step_takes(0.001)
    assert run("stopped").step == 12
    assert losses(tmp_path / "stopped") == losses(tmp_path / "whole")
    assert_close(saved_weights(tmp_path / "stopped"), saved_weights(tmp_path / "whole"), 0)
    assert run("stopped", hours=0.02).outcome.step == 24
    with pytest.raises(InputError, match=r"adapt\.layers"):
        run("stopped", layers=1)


@pytest.mark.slow
def test_a_pair_head_goes_on_training_where_the_text_has_pairs(base, stories, text, tmp_path):
    def heads(name, data, **settings):
        overrides = QUICK | {"train.steps": 2} | settings
        return bert_jax.load_model(
            bert_jax.adapt(base, data=data, out=tmp_path / name, overrides=overrides)
        ).heads

    assert heads("stories", stories) == ("mlm", "nsp")
    assert heads("sentences", text) == heads("sentences", text) == ("mlm",)  # The second call resumes.
    with pytest.raises(InputError, match="two sentences or more"):
        heads("asked", text, **{"objective.pairs": "nsp"})


@pytest.mark.slow
def test_pretrain_fits_all_phases_into_the_hours(stories, tmp_path, monkeypatch):
    monkeypatch.setattr(hours, "time_steps", lambda _, stage, *__: ({32: 1.0, 64: 3.0}[stage.seq_len], {}))
    monkeypatch.setattr(hours, "_MOST_START_UP", 0)
    settings = SMALL_RUN | {"train.phases": [{"start": 0.5, "seq_len": 64}]}
    result = bert_jax.pretrain("bert-tiny", data=stories, out=tmp_path, hours=0.01, overrides=settings)
    assert result.step == RunFolder(tmp_path).config().train.steps == 17  # 8 + 9 * 3 is just over 34.2.


@pytest.mark.slow
def test_an_embedder_keeps_its_modules_and_its_layers_wait_for_the_new_head(story_corpus, text, tmp_path):
    model = untrained(story_corpus.tokenizer)
    encoder = {name: x for name, x in model.params.items() if name.startswith("encoder.")}
    model = replace(model, params=encoder, heads=(), embedder=EmbedderConfig(pooling=("cls",)))
    rows = [{"text": " ".join([word] * (n + 1)), "label": word} for word in WORDS[:2] for n in range(25)]
    (tmp_path / "probe.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = QUICK | {"train.steps": 20, "checkpoint.every_steps": 2, "checkpoint.keep": 10}
    settings |= {"text.heldout_share": 0.2, "eval.probe_steps": 4}
    result = bert_jax.adapt(
        model, data=text, out=tmp_path / "run", probe=tmp_path / "probe.jsonl", overrides=settings
    )
    waiting, final = (bert_jax.load_model(result.path, step=step) for step in (2, 20))
    for name in encoder.keys() - {TOKENS}:
        assert np.array_equal(waiting.params[name], encoder[name]), name
    assert not np.array_equal(final.params[name], encoder[name])
    assert final.embedder.pooling == ("cls",)
    before, after = result.outcome.before, result.outcome.after
    assert before.loss_per_character is None
    assert None not in (before.retrieval, after.retrieval, before.probe, after.probe)
    assert "Its vectors got" in result.against_init


@pytest.mark.slow
@pytest.mark.exhaustive
def test_two_hosts_agree_on_the_steps_and_the_vocabulary(base, text, tmp_path):
    flags = [str(base), f"--data={text}", f"--out={tmp_path}", "--hours=0.0002", "--set=data.seq_len=32"]
    for process in start_hosts([[sys.executable, "-m", "bert_jax", "adapt", *flags]] * 2):
        finish(process)
    folder = RunFolder(tmp_path)
    assert (
        folder.outcome(folder.config().train.steps).after.parameters
        == bert_jax.load_model(tmp_path).parameters
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["eurobert-grouped", *exhaustive("deberta-v3", "camembert")])
def test_an_adapted_model_exports_to_its_familys_class(torch, text, tmp_path, family):
    import transformers

    reference = write_model(torch, tmp_path / "base", family)
    run = bert_jax.adapt(
        tmp_path / "base", data=text, out=tmp_path / "run", layers=1, overrides=QUICK | {"train.steps": 40}
    )
    exported = bert_jax.export(run, tmp_path / "hf")
    theirs, tokenizer = (
        x.from_pretrained(exported) for x in (transformers.AutoModelForMaskedLM, transformers.AutoTokenizer)
    )
    assert type(theirs) is type(reference)
    inputs = tokenizer(sentence := f"ŋolo {tokenizer.mask_token} dandani", return_tensors="pt")
    with torch.no_grad():
        best = theirs(**inputs).logits[inputs.input_ids == tokenizer.mask_token_id].softmax(-1).max().item()
    assert bert_jax.fill_mask(run, sentence)[0][0]["score"] == pytest.approx(best, abs=1e-4)
    assert run.outcome.after.characters_per_token > run.outcome.before.characters_per_token


def test_bad_requests_are_refused_and_leave_nothing(base, text, story_corpus, tmp_path, step_takes):
    step_takes(1.0)
    decoder = untrained_generative(story_corpus.tokenizer, "gpt2-tiny")
    for options, message in (
        ({"hours": 0}, "above 0"),
        ({"hours": 1, "overrides": {"train.steps": 5}}, "Leave one out"),
        ({"layers": 3}, "has only 2"),
        ({"layers": 0}, "layers"),
        ({"model": decoder}, "takes an encoder"),
        ({"data": story_corpus.path}, "prepared corpus"),
        ({"data": tmp_path / "absent.txt"}, "absent.txt"),
        ({"probe": "overlap"}, "labelled file"),
    ):
        with pytest.raises(InputError, match=message):
            bert_jax.adapt(**{"model": base, "data": text, "out": tmp_path / "run"} | options)
        assert not (tmp_path / "run/run.json").exists()
    with pytest.raises(InputError, match="for `bert-jax adapt`"):
        bert_jax.pretrain(init=base, data=text, out=tmp_path / "run", overrides={"adapt.layers": 1})


def test_launch_gives_the_workers_the_hours_and_plan_fits_the_batch_to_the_slice(base):
    cloud = {"tpu": "v5e-256", "zone": "us-east5-a", "out": "gs://bucket/run", "dry_run": True}
    script = bert_jax.launch("adapt", init="gs://bucket/base", data="gs://bucket/text", hours=2, **cloud)
    assert "pretrain --hours=2" in script
    plan = bert_jax.plan("adapt", "v5e-256", init=base)
    assert plan["fits"]
    assert plan["phases"][0]["batch_size"] == 32 * 256


@pytest.mark.parametrize(
    ("loss", "probe", "retrieval", "helped", "words"),
    [
        (1.0, None, None, True, "helped the model to predict"),
        (1.99, None, None, False, "did not help"),
        (1.0, 0.69, None, False, "did not help: the probe's f1"),
        (1.0, 0.71, None, None, "within the noise"),
        (2.5, 0.80, None, True, "Adapting helped"),
        (1.0, None, 0.4, True, "vectors got worse"),
    ],
)
def test_the_verdict_follows_the_probe_and_else_the_loss(loss, probe, retrieval, helped, words):
    size = {"parameters": 1, "characters_per_token": 1}
    before = Figures(**size, loss_per_character=2, probe=probe and 0.7, retrieval=retrieval and 0.5)
    after = Figures(**size, loss_per_character=loss, probe=probe, retrieval=retrieval)
    found = verdict(
        Outcome(step=1, before=before, after=after, probe=probe and ProbeFacts(metric="f1", examples=300))
    )
    assert found.helped is helped
    assert words in found.text


@pytest.mark.slow
def test_the_loss_of_masked_words_is_that_of_transformers(torch, monkeypatch):
    import transformers

    monkeypatch.setattr("bert_jax.inference.word_loss._words", lambda _: [(4, 11)])
    monkeypatch.setattr("bert_jax.inference.word_loss._MASKED_SHARE", 1)
    model, sentence = bert_jax.load_model(BERT_TINY), "The nephron filters the blood."
    ids = torch.tensor([[model.tokenizer.cls_id, *model.tokenizer.encode(sentence), model.tokenizer.sep_id]])
    theirs, stop = (
        transformers.BertForMaskedLM.from_pretrained(BERT_TINY),
        2 + len(model.tokenizer.encode("nephron")),
    )
    each = []
    for place in range(2, stop):
        masked, labels = ids.clone(), torch.full_like(ids, -100)
        masked[0, place:stop], labels[0, place] = model.tokenizer.mask_id, ids[0, place]
        each.append(theirs(masked, labels=labels).loss.item() / len("nephron"))
    one, many = (loss_per_character(model, [sentence] * count, SpeedConfig()) for count in (1, 300))
    assert min(abs(one - len(each) * loss) for loss in each) < 1e-4
    assert many == pytest.approx(sum(each), rel=0.1)


def test_trimming_changes_no_output_and_drops_the_languages_of_the_card(base, tmp_path):
    (tmp_path / "text.txt").write_text(sentence := "The miller sold the red boat.")
    assert main(["vocabulary", str(base), f"--trim={tmp_path}/text.txt", f"--out={tmp_path}/out"]) == 0
    old, new = bert_jax.load_model(base), bert_jax.load_model(tmp_path / "out")
    assert new.parameters < old.parameters
    np.testing.assert_allclose(*(bert_jax.embed(model, [sentence]) for model in (new, old)), atol=1e-6)
    front_matter, _ = split_card((tmp_path / "out/README.md").read_text())
    assert "language" not in front_matter
    assert "license: mit" in front_matter
