import json
import shutil
import sys

import jax
import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.model.dropout import DropoutKeys
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.runs.trainer import Trainer
from bert_jax.storage.files import as_path
from bert_jax.tasks.finetuning.embed.contrastive import _cosent
from bert_jax.tasks.parts import search_data
from tests.support import assert_close, finetuning_setup, finish, losses, saved_weights, start_hosts

WHO = ["The miller", "A sailor", "Her cousin", "One farmer", "His neighbour"]
# No query shares a word with its passage, so BM25 cannot solve it.
CODE = {"red": "boat", "blue": "cart", "green": "lantern", "small": "kettle"}
SETTINGS = {"train.learning_rate": 5e-3, "train.log_every": 1, "train.batch_size": 8, "data.seq_len": 32}


def pairs(*verbs):
    return [
        {"query": f"{who} {verb} {colour}", "positive": f"old {thing}"}
        for verb in verbs
        for who in WHO
        for colour, thing in CODE.items()
    ]


def finetune(task, model, out, settings=(), epochs=8, **options):
    data = {"train": pairs("sold", "mended"), "dev": pairs("found")} | options
    return bert_jax.finetune(task, model, out=out, epochs=epochs, overrides=SETTINGS | dict(settings), **data)


# Each negative repeats its query, so BM25 prefers it.
TRIPLETS = {
    side: [x | {"negative": x["query"] + " ladder"} for x in pairs(*verbs)]
    for side, verbs in {"train": ("sold", "mended"), "dev": ("found",)}.items()
}
EMBEDDER = {"task.dimensions": [8], "task.query_prompt": "judge ", "task.hard_negatives": 1}
EMBEDDER |= {"checkpoint.every_steps": 20}


@pytest.fixture(scope="module")
def embedder(small_bert, tmp_path_factory):
    return finetune("embed", small_bert, tmp_path_factory.mktemp("embedder"), EMBEDDER)


@pytest.fixture(scope="module")
def reranker(small_bert, tmp_path_factory):
    return finetune("rerank", small_bert, tmp_path_factory.mktemp("reranker"), epochs=4, **TRIPLETS)


def test_an_embedding_model_learns_what_bm25_cannot_and_searches(embedder):
    assert embedder.metrics["ndcg_at_10"] == 1
    assert embedder.metrics["baseline_ndcg_at_10"] == 0
    (result,) = bert_jax.search(embedder, [f"old {x}" for x in CODE.values()], ["A sailor found blue"], top=1)
    assert result["hits"][0]["text"] == "old cart"
    assert bert_jax.evaluate(embedder, pairs("carried"))["mrr_at_10"] > 0.9
    with pytest.raises(InputError, match="is an embedding model"):
        bert_jax.predict(embedder, ["A sailor"])


def test_a_stopped_run_resumes_exactly_and_mines_nothing_again(embedder, small_bert, tmp_path, monkeypatch):
    out = shutil.copytree(embedder.path, tmp_path / "run")
    shutil.rmtree(max((out / "checkpoints").glob("*40")))
    monkeypatch.delattr(search_data, "mine")
    finetune("embed", small_bert, out, EMBEDDER)
    assert [start["step"] for start in json.loads((out / "run.json").read_text())["starts"]] == [0, 20]
    assert losses(out) == losses(embedder)
    assert_close(saved_weights(out), saved_weights(embedder), 0)


@pytest.mark.slow
def test_sentence_transformers_gives_the_vectors_and_scores_of_exports(embedder, reranker, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    texts, two = (
        ["A sailor found blue", "old cart"],
        [("A sailor found blue", f"old {x}") for x in CODE.values()],
    )
    folder = bert_jax.export(embedder, tmp_path / "embedder", format="sentence-transformers")
    theirs = library.SentenceTransformer(str(folder)).encode_query(texts)
    np.testing.assert_allclose(bert_jax.embed(embedder, texts, prompt="query"), theirs, atol=1e-5)
    assert "ndcg at 10" in (as_path(folder) / "README.md").read_text()
    folder = bert_jax.export(reranker, tmp_path / "reranker", format="sentence-transformers")
    for model in (reranker, folder):
        ours = [prediction["relevance"] for prediction in bert_jax.predict(model, two)]
        np.testing.assert_allclose(ours, library.CrossEncoder(str(folder)).predict(two), atol=1e-5)


@pytest.mark.slow
def test_a_cross_encoder_learns_and_reranks(reranker, small_bert):
    assert (reranker.metrics["mrr_at_10"], reranker.metrics["baseline_mrr_at_10"]) == (1, 0.5)
    assert bert_jax.evaluate(reranker, TRIPLETS["dev"])["mrr_at_10"] == 1
    passages = ["A sailor found green ladder", "old lantern"]
    (result,) = bert_jax.search(small_bert, passages, ["A sailor found green"], top=2, rerank=reranker)
    assert result["hits"][0]["text"] == "old lantern"
    assert 0 < result["hits"][1]["score"] < 0.2 < result["hits"][0]["score"] < 1


@pytest.mark.slow
def test_a_cross_encoder_is_scored_on_a_collection_by_reranking_bm25s_hits(reranker, tmp_path):
    texts = {
        "queries": ["old sailor found green"],
        "corpus": ["old sailor found green ladder", "old lantern"],
    }
    for name, own in texts.items():
        lines = (json.dumps({"_id": f"{name}{n}", "text": text}) for n, text in enumerate(own))
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\nqueries0\tcorpus1\t1\n")
    scores = bert_jax.evaluate(reranker, tmp_path)
    assert (scores["mrr_at_10"], scores["baseline_mrr_at_10"]) == (1, 0.5)


def test_pairs_with_no_negatives_get_mined_ones_for_a_cross_encoder(small_bert):
    _, dataset = finetuning_setup("rerank", bert_jax.load_model(small_bert), pairs("sold"), pairs("found"))
    for split, verb in ((dataset.train, "sold"), (dataset.dev, "found")):
        assert sorted((*x.parts, x.label) for x in split.examples) == sorted(
            (x["query"], f"old {y}", x["positive"] == f"old {y}") for x in pairs(verb) for y in CODE.values()
        )


@pytest.mark.slow
def test_the_report_shows_both_kinds_of_run(embedder, reranker, tmp_path):
    for name, run in {"a match": embedder, "ndcg": reranker}.items():
        bert_jax.report(run, out=tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text()
        assert name in page
        assert "Stuck" not in page


@pytest.mark.slow
def test_scored_pairs_and_plain_documents_train_too(small_bert, stories, tmp_path):
    scored = [
        {
            "sentence1": x["query"],
            "sentence2": f"old {thing}",
            "score": 4.5 * (x["positive"] == f"old {thing}"),
        }
        for x in pairs("sold", "mended")
        for thing in CODE.values()
    ]
    result = finetune("embed", small_bert, tmp_path / "scored", train=scored, dev=scored[:80])
    assert result.metric == "spearman"
    assert result.metrics["spearman"] > 0.7  # With so many ties, the most is 0.75.
    result = finetune("embed", small_bert, tmp_path / "plain", {"data.seq_len": 64}, train=stories, dev=None)
    held_out = [line["eval_loss"] for line in read_metrics(as_path(result)) if "eval_loss" in line]
    trained = list(losses(result).values())
    assert np.mean(trained[-10:]) < 0.7 * np.mean(trained[:3])
    assert np.isfinite(held_out).all()


def trainer_for(model, train, settings, devices=1):
    start = bert_jax.load_model(model)
    config, dataset = finetuning_setup("embed", start, train, pairs("found"), settings)
    return Trainer(config, dataset, jax.devices()[:devices]), start


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["triplets", "scored"])
def test_the_loss_is_that_of_sentence_transformers(small_bert, torch, tmp_path, kind):
    library = pytest.importorskip("sentence_transformers")
    rows = [(f"{x} sold", f"{x} red {y}", f"{y} {x}") for x in WHO for y in CODE.values()][::4]
    if kind == "scored":
        train = [{"text1": a, "text2": b, "score": n % 3 / 2} for n, (a, b, _) in enumerate(rows)]
    else:
        train = [dict(zip(("anchor", "positive", "negative"), row, strict=True)) for row in rows]
    trainer, start = trainer_for(small_bert, train, {"train.batch_size": 8, "task.dimensions": [8]})
    task, (members,) = trainer.train_step.loss_def, trainer.epochs.members(0, 1)
    batch = trainer.epochs.batch(members, 0, 4, typed=True)
    (total,) = jax.jit(task.losses)(trainer.initial_weights(start), batch, DropoutKeys()).values()
    (count,) = task.counts(batch).values()

    model = library.SentenceTransformer(str(bert_jax.export(start, tmp_path, format="sentence-transformers")))
    module = pytest.importorskip("sentence_transformers.sentence_transformer.losses")
    inner = (module.CoSENTLoss if kind == "scored" else module.MultipleNegativesRankingLoss)(model.eval())
    columns = list(zip(*rows, strict=True))[: 2 if kind == "scored" else 3]
    labels = torch.tensor([row.get("score", 0.0) for row in train])
    theirs = module.MatryoshkaLoss(model, inner, [32, 8])(
        [model.preprocess(list(x)) for x in columns], labels
    )
    assert total / count == pytest.approx(theirs.item() / 2, abs=1e-4)


def test_a_plain_corpus_gets_a_higher_rate_unless_the_model_embeds_already(embedder, small_bert):
    def rate(model, train):
        config, _ = finetuning_setup("embed", bert_jax.load_model(model), train, pairs("found"))
        return config.train.learning_rate

    corpus = [{"text": " ".join(x.values())} for x in pairs("sold")]
    assert rate(small_bert, corpus) > rate(small_bert, pairs("sold")) == rate(embedder.path, corpus)


def test_the_held_out_cosent_loss_is_its_definition():
    gold, logits = np.random.default_rng(0).integers(0, 4, (2, 30)) * np.array([[1.0], [2.5]])
    expected = np.log1p(np.exp(logits[:, None] - logits)[gold[:, None] < gold].sum())
    assert _cosent(gold, logits) == pytest.approx(expected)


@pytest.mark.slow
def test_256_pairs_in_8_microbatches_on_2_processes_give_the_gradient_of_one_batch(small_bert, tmp_path):
    """With no clipping, Adam's first moment after one step is a tenth of the gradient."""
    words = [*WHO, *CODE, *CODE.values(), "sold", "found", "mended"]
    records = [{"query": f"{a} {b}", "positive": f"{b} old {a} {a}"} for a in words for b in words]
    (train := tmp_path / "train.jsonl").write_text("".join(json.dumps(x) + "\n" for x in records))
    settings = {"train.batch_size": 256, "train.steps": 1, "train.clip_norm": None, "data.seq_len": 32}
    command = [sys.executable, "-m", "bert_jax", "finetune", "--task=embed", f"--init={small_bert}"]
    command += [f"--train={train}", f"--dev={train}", f"--out={tmp_path / 'run'}"]
    command += [f"--set={key}={json.dumps(x)}" for key, x in (settings | {"train.microbatches": 8}).items()]
    for process in start_hosts([command] * 2):
        finish(process)
    stored = bert_jax.checkpoint.read_newest(as_path(tmp_path / "run/checkpoints")).groups["optimizer"]

    trainer, start = trainer_for(small_bert, train, settings | {"train.microbatches": 1})
    task, (members,) = trainer.train_step.loss_def, trainer.epochs.members(0, 1)
    batch = trainer.epochs.batch(members, 0, rows := trainer.epochs.most_rows(1), typed=True)
    rng = DropoutKeys.for_step(*np.zeros((2, 1), np.uint32), rows)
    gradient = jax.jit(jax.grad(lambda p: task.losses(p, batch, rng)["contrastive"] / 256))
    expected = gradient(trainer.initial_weights(start))
    assert len(members) == 256
    assert max(abs(x).max() for x in expected.values()) > 0.1
    assert_close({name: 10 * stored[f"adam.mu.{name}"] for name in expected}, expected, 1e-5)


def test_a_model_mines_its_nearest_passages_that_are_no_positives(embedder, small_bert):
    settings = {"task.hard_negatives": 2, "task.miner": embedder.path, "data.seq_len": 32}
    trainer, _ = trainer_for(small_bert, pairs("sold"), settings)
    examples, passages = trainer.dataset.train.examples, [f"old {x}" for x in CODE.values()]
    found = bert_jax.search(embedder, passages, [x.parts[0] for x in examples], top=4)
    for example, result in zip(examples, found, strict=True):
        others = [hit["text"] for hit in result["hits"] if hit["text"] != example.parts[1]]
        assert list(example.parts[2:]) == others[:2]


@pytest.mark.parametrize(
    ("task", "settings", "options", "message"),
    [
        ("embed", {"task.dimensions": 64}, {}, "have 32 dimensions"),
        ("embed", {"train.batch_size": 1}, {}, "nothing to compare"),
        ("embed", {"task.frozen_layers": 1}, {}, "nothing to train"),
        ("embed", {"task.miner": "some/model"}, {}, "nothing to mine"),
        ("embed", {}, {"train": pairs("sold")[:8], "dev": None}, "too few queries"),
        ("embed", {}, {"train": pairs("sold")[::4]}, "none has a negative"),
        ("rerank", {"task.dimensions": 8}, {}, "task.dimensions has no effect"),
        (
            "rerank",
            {},
            {"train": [{"text": f"The miller sold {n} boats."} for n in range(30)]},
            "needs queries",
        ),
        ("classify", {"task.hard_negatives": 1}, {}, "task.hard_negatives has no effect"),
    ],
)
def test_what_cannot_be_trained_is_refused(small_bert, tmp_path, task, settings, options, message):
    with pytest.raises(InputError, match=message):
        finetune(task, small_bert, tmp_path, settings, **options)
