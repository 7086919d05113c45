"""An embedder learns from plain text through a linear layer, or keeps its starting weights."""

import os
import random
import shutil
import signal

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.cli.main import main
from bert_jax.errors import ResumableError
from bert_jax.run_folder.metrics import read_metrics
from tests.embedders import embedding_model
from tests.support import finetuning_setup, saved_weights, untrained

WORDS = (
    "miller sailor cousin farmer neighbour sold found mended red blue green small boat cart kettle lantern"
)
TEXTS = ["The miller sold the red boat.", "A kettle"]


def corpus(count):
    rng = random.Random(0)
    return [{"text": " ".join(rng.choices(rng.sample(WORDS.split(), 3), k=12))} for _ in range(count)]


def pairs(count):
    return [{"query": " ".join(sorted(set(x["text"].split()))), "positive": x["text"]} for x in corpus(count)]


@pytest.fixture(scope="module")
def start(story_corpus, tmp_path_factory):
    """Its dense layer drowns most directions, which a second linear layer can undo."""
    dense = [{"outputs": 16, "bias": False, "activation": "identity"}]
    model = embedding_model(story_corpus.tokenizer, normalize=True, seq_len=64, dense=dense)
    model.params["embedder.dense.0.kernel"][:, :2] *= 6
    return bert_jax.export(model, tmp_path_factory.mktemp("start"))


@pytest.fixture(scope="module")
def run(start, tmp_path_factory):
    return bert_jax.finetune("embed", start, train=corpus(400), out=tmp_path_factory.mktemp("run"))


def test_the_method_follows_from_the_model_and_the_data(start, story_corpus):
    def method(model, train, settings=()):
        config, dataset = finetuning_setup("embed", model, train, pairs(5), settings)
        return config.task.method, len(dataset.model.head.embedder.dense)

    embedder = bert_jax.load_model(start)
    assert method(embedder, corpus(20)) == ("linear", 2)
    assert method(embedder, pairs(20)) == ("full", 1)
    assert method(embedder, corpus(20), {"task.method": "full"}) == ("full", 1)
    assert method(untrained(story_corpus.tokenizer), corpus(20)) == ("full", 0)
    for train, asked in (pairs(20), "linear"), (corpus(20), "few_shot"):
        with pytest.raises(InputError, match=f"task.method={asked} does not train an embedder"):
            method(embedder, train, {"task.method": asked})


@pytest.mark.slow
def test_only_the_new_layer_learns_and_it_searches_better(run, start):
    before, after = bert_jax.load_model(start).params, bert_jax.load_model(run).params
    assert after.keys() - before.keys() == {"embedder.dense.1.kernel"}
    np.testing.assert_equal(
        {x: after[x] for x in before if x in after}, {x: before[x] for x in after if x in before}
    )
    assert run.metrics["ndcg_at_10"] > run.alternatives["starting_model"]
    old, new = (bert_jax.evaluate(model, pairs(500)[400:])["ndcg_at_10"] for model in (start, run))
    assert new > old + 0.02


@pytest.mark.slow
def test_sentence_transformers_gives_the_same_vectors(run, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    theirs = library.SentenceTransformer(str(bert_jax.export(run, tmp_path)), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(bert_jax.embed(run, TEXTS), theirs, atol=1e-5)


@pytest.mark.slow
def test_a_stopped_run_resumes_without_its_start_and_adds_no_second_layer(start, tmp_path):
    options, copy = {"train": corpus(400), "epochs": 1}, shutil.copytree(start, tmp_path / "start")
    whole = bert_jax.finetune("embed", copy, out=tmp_path / "whole", **options)
    options |= {"out": tmp_path / "run", "overrides": {"train.log_every": 1}}
    with pytest.raises(ResumableError):
        bert_jax.finetune(
            "embed", copy, callbacks=[lambda _: os.kill(os.getpid(), signal.SIGTERM)], **options
        )
    assert read_metrics(tmp_path / "run")[-1]["step"] < read_metrics(tmp_path / "whole")[-1]["step"]
    shutil.rmtree(copy)
    assert bert_jax.finetune("embed", copy, **options).metrics == whole.metrics
    np.testing.assert_equal(saved_weights(tmp_path / "run"), saved_weights(whole.path))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "flags", "reason"),
    [
        (400, ["--lr", "3", "--epochs", "1", "--set", "task.method=full"], "did not improve the dev score"),
        (20, [], "no gain can be shown"),
    ],
)
def test_without_a_gain_it_says_so_and_keeps_the_start(start, tmp_path, capsys, count, flags, reason):
    (file := tmp_path / "text.csv").write_text("text\n" + "".join(f"{x['text']}\n" for x in corpus(count)))
    out = tmp_path / "run"
    command = ["finetune", "--task", "embed", "--init", str(start), "--train", str(file), "--out", str(out)]
    for _ in "new", "finished":
        assert main([*command, *flags]) == 0
        printed = capsys.readouterr()
        assert reason in printed.err
        assert "keeps its starting weights" in printed.out
    exported = bert_jax.export(out, tmp_path / "hf")
    np.testing.assert_allclose(bert_jax.embed(exported, TEXTS), bert_jax.embed(start, TEXTS), atol=1e-6)
    assert main(["report", str(out), "--out", str(tmp_path / "report.html")]) == 0
