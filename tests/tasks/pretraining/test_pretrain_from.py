"""What `pretrain --init` keeps of the model that it began from: how it makes vectors, and its loss."""

import dataclasses
import html
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError, load_config
from bert_jax.cli.main import main
from bert_jax.config.embedder import DenseLayer
from bert_jax.config.generation import Generation
from bert_jax.run_folder.folder import RunFolder
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.tasks.pretraining.init_record import InitLoss, keep_declared
from tests.embedders import TEXTS, embedding_model
from tests.interop.cards import card_data
from tests.support import SMALL_RUN, untrained, untrained_generative

STORED = Path(__file__).parents[2] / "stored/1"
RUN = {key: value for key, value in SMALL_RUN.items() if not key.startswith("model.")}
DECLARED = {
    "pooling": ("cls", "max"),
    "dense": (DenseLayer(outputs=12),),
    "normalize": True,
    "seq_len": 48,
    "prompts": {"query": "The judge: "},
    "default_prompt": "query",
}
BASELINE = {"unigram_loss": 5.0}


@pytest.fixture
def folder(tmp_path):
    return RunFolder(shutil.copytree(STORED / "run", tmp_path / "run"))


def test_a_run_gives_the_modules_that_it_kept(folder, story_corpus):
    init = embedding_model(story_corpus.tokenizer, **DECLARED)
    trained = keep_declared(init, folder.config(), folder)
    loaded = bert_jax.load_model(folder.path)
    assert loaded.embedder == init.embedder
    dense = init.params.keys() - trained.params.keys()
    assert dense == {"embedder.dense.0.kernel", "embedder.dense.0.bias"}
    assert all(np.array_equal(loaded.params[name], init.params[name]) for name in dense)
    folder.embedder_file.write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"embedder\.safetensors is missing or damaged"):
        bert_jax.load_model(folder.path)


def test_a_run_gives_the_generation_rules_that_it_kept(folder, story_corpus):
    rules = Generation(beams=3, no_repeat_ngram=2)
    init = dataclasses.replace(untrained_generative(story_corpus.tokenizer, "gpt2-tiny"), generation=rules)
    keep_declared(init, folder.config(), folder)
    assert bert_jax.load_model(folder.path).generation == rules


def test_modules_that_cannot_be_followed_are_still_refused_after_pretraining(folder, story_corpus):
    init = dataclasses.replace(untrained(story_corpus.tokenizer), unsupported="It has an LSTM module.")
    keep_declared(init, folder.config(), folder)
    with pytest.raises(InputError, match="LSTM"):
        bert_jax.embed(folder.path, ["A boat."])


@pytest.mark.parametrize(
    ("heads", "changes", "reason"),
    [
        (("mlm",), {"model.dropout": 0.3, "objective.pairs": "sop"}, ""),
        ((), {}, "no head"),
        (("rtd",), {}, "no head"),
        (("mlm",), {"objective.generator_share": 0.5, "objective.pairs": "none"}, "no head"),
        (("mlm",), {"model.max_positions": 128, "data.seq_len": 128}, "attention or length"),
        (("mlm",), {"model.local_window": 8}, "attention or length"),
    ],
)
def test_only_the_starting_models_own_loss_is_called_so(folder, story_corpus, heads, changes, reason):
    init = dataclasses.replace(untrained(story_corpus.tokenizer), heads=heads)
    config = load_config(
        load_config("bert-tiny", RUN | {"model": init.config.model_dump()}), {"init": "base"} | changes
    )
    init_loss = InitLoss(config, folder, init, 0, BASELINE)
    given = [init_loss(step, {"mlm_loss": loss}) for step, loss in ((0, 3.0), (10, 2.0))]
    assert given == [{} if reason else {"init_loss": 3.0}] * 2
    unscored = folder.metadata().init_unscored
    assert reason in unscored if reason else not unscored


def test_a_resumed_run_compares_only_on_the_same_text(folder):
    first = {"step": 0, "eval_init_loss": 3.0, "eval_unigram_loss": 5.0}
    (folder.path / "metrics.jsonl").write_text(json.dumps(first) + "\n")
    for unigram_loss, expected in ((5.1, {}), (5.0, {"init_loss": 3.0})):
        resumed = InitLoss(folder.config(), folder, None, 2, {"unigram_loss": unigram_loss})
        assert resumed(4, {"mlm_loss": 2.0}) == expected
        assert bool(folder.metadata().init_unscored) == (not expected)


@pytest.mark.parametrize(("loss", "verdict"), [(2.5, "better"), (3.25, "worse")])
def test_the_card_and_the_report_compare_with_the_start(folder, tmp_path, loss, verdict):
    folder.samples_file.unlink()
    folder.write_config(load_config(folder.config(), {"train.steps": 2}))
    line = {"step": 2, "eval_loss": loss, "eval_mlm_loss": loss, "eval_init_loss": 3, "eval_unigram_loss": 7}
    (folder.path / "metrics.jsonl").write_text(json.dumps(line) + "\n")
    out = bert_jax.export(folder.path, tmp_path / "out")
    found = bert_jax.report(folder.path, tmp_path / "r.html")["findings"]
    assert [x["kind"] for x in found] == ["worse-than-init"] * (verdict == "worse")
    for text in ((out / "README.md").read_text(), html.unescape((tmp_path / "r.html").read_text())):
        assert f"is {verdict} than the one that it began from" in text
        assert f"from 3.000 to {loss:.3f}" in text
    assert {result.metric_type for result in card_data(out).eval_results} == {"loss", "mlm_loss"}


@pytest.mark.slow
def test_an_embedding_model_keeps_its_vectors_through_pretraining(torch, story_corpus, tmp_path):
    from sentence_transformers import SentenceTransformer

    init = bert_jax.export(embedding_model(story_corpus.tokenizer, **DECLARED), tmp_path / "init")
    texts = [text for text in TEXTS if text]
    expected = SentenceTransformer(str(init)).encode(texts)
    # At this rate the encoder stays as it was, so any other vector comes from a lost module.
    options = {"data": story_corpus.path, "overrides": RUN | {"train.learning_rate": 1e-9}}
    run = bert_jax.pretrain(init=init, out=tmp_path / "run", steps=1, **options)
    assert "eval_init_loss" not in run.metrics
    assert "had no head" in run.against_init
    shutil.rmtree(init)
    np.testing.assert_allclose(bert_jax.embed(run, texts), expected, atol=1e-4)
    bert_jax.change_vocabulary(run, tmp_path / "wider", add=["dinghy"])
    for exported in (bert_jax.export(run, tmp_path / "out"), tmp_path / "wider"):
        np.testing.assert_allclose(SentenceTransformer(str(exported)).encode(texts), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_modules_outlast_a_resume_and_fine_tuning_and_never_come_from_a_teacher(story_corpus, tmp_path):
    model = embedding_model(story_corpus.tokenizer, **DECLARED)
    init, options = bert_jax.export(model, tmp_path / "init"), {"data": story_corpus.path, "overrides": RUN}
    for steps in (1, 2):
        run = bert_jax.pretrain(init=init, out=tmp_path / "run", steps=steps, **options)
    assert bert_jax.load_model(run).embedder == model.embedder
    pairs = [{"query": f"Who sold boat {n}?", "passage": f"The miller sold cart {n}."} for n in range(20)]
    tuned = bert_jax.load_model(
        bert_jax.finetune("embed", run, train=pairs, out=tmp_path / "tuned", epochs=1, lr=1e-9)
    )
    assert (tuned.embedder.pooling, tuned.embedder.prompts) == (DECLARED["pooling"], DECLARED["prompts"])
    name = "embedder.dense.0.kernel"
    np.testing.assert_allclose(tuned.params[name], model.params[name], atol=1e-6)
    student = bert_jax.pretrain(teacher=init, out=tmp_path / "student", steps=1, **options)
    assert (bert_jax.load_model(student).embedder, student.against_init) == (None, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "preset",
    ["gpt2-tiny", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ("bert-tiny", "t5-tiny"))],
)
def test_the_end_of_a_resumed_run_compares_with_the_start(story_corpus, tmp_path, capsys, preset):
    tokenizer = story_corpus.tokenizer
    model = untrained_generative(tokenizer, preset)
    init = bert_jax.export(model, tmp_path / "init")
    command = [
        "pretrain",
        "--init",
        str(init),
        "--data",
        str(story_corpus.path),
        "--out",
        str(tmp_path / "run"),
    ]
    command += [f"--set={key}={json.dumps(value)}" for key, value in RUN.items()]
    assert main([*command, "--steps", "2"]) == 0
    assert "than the one that it began from" in capsys.readouterr().out
    assert main([*command, "--steps", "3", "--json"]) == 0
    summary, first = json.loads(capsys.readouterr().out), read_metrics(tmp_path / "run")[0]
    start = first["eval_lm_loss" if model.config.shape != "encoder" else "eval_mlm_loss"]
    assert (first["step"], summary["step"], summary["eval_init_loss"]) == (0, 3, start)
    assert f"from {start:.3f} to" in summary["against_init"]
