import json
import math

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.metrics.pairwise import cosine_similarity

import bert_jax
from bert_jax import InputError
from bert_jax.config import Config
from bert_jax.data.labelled.beir import find_collection
from bert_jax.data.lexical import BM25, word_overlap, words
from bert_jax.data.nearest import nearest
from bert_jax.evaluation.ranking import Ranked, ranking_scores
from bert_jax.evaluation.retrieval import RetrievalEvaluator
from bert_jax.inference.models import Model

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
THINGS = ["boat", "cart", "lantern", "kettle", "ladder"]
DOCUMENTS = {f"d{n}": f"The {('red', 'blue', 'green')[n % 3]} {THINGS[n % 5]} was sold." for n in range(15)}
QUERIES = {"q1": "a red boat", "q2": "some blue kettle", "q3": "unjudged"}
QRELS = {"q1": {"d0": 2, "d5": 1, "d1": 0}, "q2": {"d13": 1, "d14": 3}}
PAIRS = [
    ("The miller sold the red boat.", "The miller sold a boat.", 4.5),
    ("Her cousin mended the kettle.", "A sailor found the cart.", 0.5),
    ("One farmer borrowed a ladder.", "A farmer carried the lantern.", 2.0),
    ("The judge painted the cart.", "The judge painted the blue cart.", 4.5),
]


def trec_eval(qrels, run):
    measures = {"ndcg_cut.10", "recall.100", "recip_rank"}
    results = pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(run).values()
    rows = [(x["ndcg_cut_10"], x["recall_100"], x["recip_rank"] * (x["recip_rank"] > 0.095)) for x in results]
    return dict(zip(("ndcg_at_10", "recall_at_100", "mrr_at_10"), np.mean(rows, axis=0), strict=True))


@pytest.fixture
def beir(tmp_path):
    corpus = [
        {"_id": key, "title": x[:7], "text": x[8:]} if " red" in x else {"_id": key, "title": "", "text": x}
        for key, x in DOCUMENTS.items()
    ]
    for name, records in {
        "corpus": corpus,
        "queries": [{"_id": k, "text": x} for k, x in QUERIES.items()],
    }.items():
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(x) + "\n" for x in records))
    (tmp_path / "qrels").mkdir()
    rows = [
        f"{query}\t{document}\t{grade}" for query, own in QRELS.items() for document, grade in own.items()
    ]
    (tmp_path / "qrels/test.tsv").write_text("\r\n".join(["query-id\tcorpus-id\tscore", *rows]))
    (tmp_path / "qrels/dev.tsv").write_text("q3\td2\t1\n")
    return tmp_path


@given(st.integers(0, 10**6), st.integers(1, 150), st.integers(1, 20))
def test_metrics_are_trec_evals_with_grades_and_ties(seed, count, levels):
    rng, ids = np.random.default_rng(seed), sorted(map(str, range(count)), reverse=True)
    scores = rng.integers(levels, size=(5, count)).astype(np.float32)
    qrels = {
        str(query): {
            str(n): int(rng.integers(0, 4)) for n in rng.integers(count + 3, size=rng.integers(1, 30))
        }
        for query in range(5)
    }
    found = nearest(np.eye(5, dtype=np.float32), scores.T, 100, "dot").rows
    ours = ranking_scores(
        Ranked([grades.get(ids[n], 0) for n in rows], grades.values())
        for grades, rows in zip(qrels.values(), found, strict=True)
    )
    run = {str(query): dict(zip(ids, row.tolist(), strict=True)) for query, row in enumerate(scores)}
    assert ours == pytest.approx(trec_eval(qrels, run))


def test_words_alone_rank_and_compare_texts_in_any_script():
    assert words("Straße, 東京 2 किताब।") == ["strasse", "東", "京", "2", "किताब"]
    assert word_overlap("A red boat", "a BOAT") == pytest.approx(2 / math.sqrt(6))
    assert word_overlap("", "...") == 0
    bm25 = BM25.of(["a cart", "", "a boat", "a boat", "boat boat"])
    assert [bm25.top(x, 2).tolist() for x in ("Boat?", "cart", "zebra", "")] == [[4, 2], [0], [], []]


def test_a_beir_folder_is_scored_as_trec_eval_scores_its_cosines(embedder, beir):
    queries = bert_jax.embed(embedder, QUERIES.values(), prompt="query")
    cosines = cosine_similarity(queries, bert_jax.embed(embedder, DOCUMENTS.values(), prompt="passage"))
    run = {
        x: dict(zip(DOCUMENTS, row.tolist(), strict=True)) for x, row in zip(QUERIES, cosines, strict=True)
    }
    # Each colour and each thing is equally rare, and each document equally long, so BM25 adds up their idf.
    weights = dict.fromkeys(("red", "blue"), 1.0) | dict.fromkeys(THINGS, 1.5)
    lexical = {
        query: {
            x: score
            for x, y in DOCUMENTS.items()
            if (score := sum(weights.get(w, 0) for w in text.split() if w in y))
        }
        for query, text in QUERIES.items()
    }
    baseline = {f"baseline_{name}": score for name, score in trec_eval(QRELS, lexical).items()}
    counts = {"queries": 2, "documents": 15, "split": "test"}
    results = bert_jax.search(embedder, beir, list(QUERIES.values()), top=15)
    fused = {x: {hit["id"]: hit["score"] for hit in y["hits"]} for x, y in zip(QUERIES, results, strict=True)}
    hybrid = {"hybrid_ndcg_at_10": trec_eval(QRELS, fused)["ndcg_at_10"]}
    assert bert_jax.evaluate(embedder, beir) == pytest.approx(
        trec_eval(QRELS, run) | baseline | counts | hybrid
    )
    dev = bert_jax.evaluate(embedder, beir, split="dev")
    assert (dev["queries"], dev["recall_at_100"], dev["baseline_recall_at_100"]) == (1, 1, 0)


@pytest.mark.parametrize(
    ("file", "added", "message"),
    [
        ("qrels/test.tsv", "\nq9\td1\t1", "1 queries that .* lacks, such as `q9`"),
        ("qrels/test.tsv", "\nq1\td0\t1", "second, different score"),
        ("qrels/test.tsv", "\nq1\td2\thigh", "whole number"),
        ("corpus.jsonl", '{"_id": "d1", "title": "", "text": "Again."}', "same id"),
    ],
)
def test_a_collection_that_does_not_fit_together_is_refused(beir, file, added, message):
    with (beir / file).open("a") as stream:
        stream.write(added)
    with pytest.raises(InputError, match=message):
        find_collection([str(beir)]).read(Config(), "test")


def test_a_missing_split_is_refused_with_those_that_are_there(embedder, beir):
    with pytest.raises(InputError, match="--split to one of: dev, test"):
        bert_jax.evaluate(embedder, beir, split="train")


def test_scored_pairs_get_the_spearman_of_cosines_from_files_and_from_memory(embedder, tmp_path):
    first, second, gold = zip(*PAIRS, strict=True)
    cosines = cosine_similarity(bert_jax.embed(embedder, first), bert_jax.embed(embedder, second)).diagonal()
    expected = spearmanr(gold, cosines)[0], spearmanr(gold, list(map(word_overlap, first, second)))[0]
    (tmp_path / "pairs.csv").write_text("".join(f"{x};{y};{str(z).replace('.', ',')}\n" for x, y, z in PAIRS))
    table = {"sentence1": first, "sentence2": second, "score": gold}
    for data in (tmp_path / "pairs.csv", table, iter(PAIRS)):
        scores = bert_jax.evaluate(embedder, data)
        assert (scores["spearman"], scores["baseline_spearman"]) == pytest.approx(expected)


def test_a_model_that_fills_masks_takes_only_clear_pairs_for_pairs(
    small_bert, embedder, stories, monkeypatch
):
    model = bert_jax.load_model(small_bert)
    monkeypatch.setattr(Model, "_score_text", lambda *_: {"as_text": True})
    posts = [{"title": x, "body": y * 9, "score": z} for x, y, z in PAIRS]
    for data, overrides in ((stories, {}), (posts, {}), (PAIRS, {"text.field": "1"})):
        assert bert_jax.evaluate(model, data, overrides=overrides) == {"as_text": True}
    assert bert_jax.evaluate(model, PAIRS)["examples"] == 4
    with pytest.raises(InputError, match="no number"):
        bert_jax.evaluate(model, [*PAIRS, ("A red boat sank.", "A blue cart broke.", "high")])
    with pytest.raises(InputError, match=r"no masked-language head.*one text in each record"):
        bert_jax.evaluate(embedder, stories)


@pytest.mark.slow
def test_bm25_gets_its_usual_score_on_scifact(real_data):
    split = find_collection([str(real_data / "scifact")]).read(Config(), "test")
    assert RetrievalEvaluator.of(split).baseline_scores["ndcg_at_10"] == pytest.approx(0.662, abs=0.005)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("data", "metric", "published"),
    [("stsb/stsb-en-test.csv", "spearman", 0.820), ("scifact", "ndcg_at_10", 0.645)],
)
def test_minilm_gets_its_published_scores(real_data, data, metric, published):
    assert bert_jax.evaluate(MINI_LM, real_data / data)[metric] == pytest.approx(published, abs=0.005)
