"""The card's front matter, read by the Hub's own parser, and its example, run in transformers."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import bert_jax
from bert_jax import InputError, load_config
from bert_jax.cli.main import main
from bert_jax.config import Head
from bert_jax.config.generation import Generation
from bert_jax.config.task import TASK_NAMES
from bert_jax.interop.card_metadata import score_fields
from bert_jax.interop.model_card import completed, model_card
from bert_jax.interop.usage import Usage
from bert_jax.run_folder.folder import RunFolder
from tests.interop.cards import ModelCard, card_data, run_example
from tests.support import untrained, untrained_generative

STORED = Path(__file__).parents[1] / "stored/1"
TERMS = (
    "---\nlanguage:\n- no\n- sv\nlicense: other\nlicense_name: our-terms\nbase_model: lab/older\n---\nOurs.\n"
)


def tuned_from(init, folder):
    run = RunFolder(shutil.copytree(STORED / "tuned/seed-0", folder))
    run.write_config(load_config(run.config(), {"init": str(init)}))
    return folder


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """The model lab/nordic, as the Hub's client leaves it."""
    repository = tmp_path / "hub/models--lab--nordic"
    snapshot = shutil.copytree(STORED / "export", repository / "snapshots" / ("a" * 40))
    (snapshot / "README.md").write_text(TERMS)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return snapshot


def test_the_front_matter_has_the_base_model_its_terms_and_the_scores(cached, tmp_path):
    run = tuned_from("lab/nordic", tmp_path / "run")
    data = card_data(bert_jax.export(run, tmp_path / "mine"))
    assert (data.base_model, data.language) == ("lab/nordic", ["no", "sv"])
    assert (data.license, data.license_name) == ("other", "our-terms")
    assert (data.library_name, data.pipeline_tag, data.model_name) == (
        "transformers",
        "text-classification",
        "mine",
    )
    logged = json.loads((run / "metrics.jsonl").read_text())
    scores = {result.metric_type: result.metric_value for result in data.eval_results}
    assert "accuracy" in scores
    assert scores == pytest.approx({name: logged[f"eval_{name}"] for name in scores}, abs=1e-4)
    assert not [name for name in scores if "baseline" in name]


def test_origins_pass_through_runs_exports_and_the_cache(cached, tmp_path):
    first = tuned_from("lab/nordic", tmp_path / "first")
    for n, init in enumerate([first, bert_jax.export(first, tmp_path / "first-hf"), cached]):
        data = card_data(bert_jax.export(tuned_from(init, tmp_path / f"run{n}"), tmp_path / "out"))
        assert (data.base_model, data.license) == ("lab/nordic", "other")
    assert card_data(bert_jax.export("lab/nordic", tmp_path / "out")).base_model == "lab/nordic"


@pytest.mark.parametrize("init", ["runs/gone", "/no/such folder"])
def test_nothing_is_invented(cached, tmp_path, caplog, init):
    data = card_data(bert_jax.export(tuned_from(init, tmp_path / "run"), tmp_path / "out"))
    assert (data.base_model, data.language, data.license) == (None, None, None)
    assert "give --language and --license" in caplog.text


def test_a_loaded_model_keeps_its_origins(cached, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = bert_jax.load_model(tuned_from("lab/nordic", tmp_path / "runs/mine"))
    bert_jax.export(STORED / "export", "mine", license="mit")  # Another model, of the run's name.
    assert card_data(bert_jax.export(run, "first", language="fi")).license == "other"
    assert card_data(bert_jax.export(bert_jax.load_model("first"), "second")).language == ["fi"]


def test_flags_outrank_the_base_model(cached, tmp_path):
    command = ["export", str(tuned_from("lab/nordic", tmp_path / "run")), "--out", str(tmp_path / "out")]
    assert main([*command, "--language", "NO,da", "fi", "--license", "MIT"]) == 0
    data = card_data(tmp_path / "out")
    assert (data.language, data.license, data.license_name) == (["no", "da", "fi"], "mit", None)


@pytest.mark.parametrize(
    "option", [{"language": "Danish"}, {"license": "Apache 2"}, {"push_to_hub": "a/b/c"}]
)
def test_what_the_hub_would_refuse_is_refused_first(tmp_path, option):
    with pytest.raises(InputError, match="such as"):
        bert_jax.export(STORED / "export", tmp_path / "out", **option)
    assert not any(tmp_path.iterdir())


def test_scores_of_earlier_weights_are_no_results():
    model = bert_jax.load_model(STORED / "export")
    assert model.history["scores"]["step"] < model.history["step"]
    assert score_fields(model, "name") == {}


@pytest.fixture(scope="module")
def tuned():
    return bert_jax.load_model(STORED / "tuned")


MARKUP = ["\n---\n", "\n", "license: mit", "<b>", "```", "[a](b)", "|", "*", "_", "#", "&x", "\x1b", " ", "é"]


@given(st.lists(st.sampled_from(MARKUP), min_size=1, max_size=5).map("".join))
def test_users_text_stays_text(tuned, text):
    def card(text):
        config = tuned.history["config"]
        config = config | {"init": text, "data": config["data"] | {"paths": [text], "eval_paths": [text]}}
        head = tuned.head.model_copy(update={"labels": (text, "b")})
        model = dataclasses.replace(tuned, name=text, head=head, history=tuned.history | {"config": config})
        plain = model_card(model, model.history, "Bert", Usage("transformers", ""))
        return ModelCard(completed(plain, score_fields(model, text), None))

    def structure(card):
        blocks = MarkdownIt().enable("table").parse(card.text)
        return [x.type for block in blocks for x in (block, *(block.children or ())) if x.type != "text"]

    odd = card(text)
    assert structure(odd) == structure(card("plain"))
    assert (odd.data.model_name, odd.data.eval_results[0].dataset_name) == (text, text)
    assert odd.data.license is None


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["gpt2-tiny", "transformer-tiny"])
def test_the_example_writes(torch, story_corpus, tmp_path, preset):
    model = untrained_generative(story_corpus.tokenizer, preset, liveliness=0.3)
    model = dataclasses.replace(model, generation=Generation(max_new_tokens=5))
    if model.config.decoder_layers:
        model = dataclasses.replace(
            model,
            head=Head(
                task="seq2seq", prefix='Sell the "boat": ', generation=model.generation, start_token=False
            ),
        )
    (expected,) = bert_jax.generate(model, ["Your text."])
    assert expected["text"].strip() in run_example(bert_jax.export(model, tmp_path))
    assert expected["text"].strip()


@pytest.mark.slow
@pytest.mark.parametrize(  # An embedding model has no head, and its card is tested with its modules.
    "kind",
    [*sorted({*TASK_NAMES} - {"embed", "seq2seq"}), "pairs", "bert-tiny", "roberta-base", "electra-small"],
)
def test_the_example_runs(torch, story_corpus, tmp_path, kind):
    if kind == "pairs":
        model = untrained(story_corpus.tokenizer, task="classify")
        model = dataclasses.replace(model, head=model.head.model_copy(update={"columns": ("a", "b")}))
    else:
        model = untrained(story_corpus.tokenizer, **{"task" if kind in TASK_NAMES else "preset": kind})
    printed = run_example(bert_jax.export(model, tmp_path))
    shown = {"classify": "'boat'", "pairs": "'boat'", "multilabel": "'cart'", "electra-small": "torch.Size"}
    if kind == "qa":
        assert printed.strip()
        assert printed.strip() in "Ada came."
    else:
        assert shown.get(kind, "[" if kind == "tag" else "'score'") in printed
