import json
import math
import random
import tracemalloc

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

import bert_jax
from bert_jax import InputError
from bert_jax.config import Config
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.matches import Matches
from bert_jax.data.lexical import BM25
from bert_jax.data.readers.earlier_rules import earlier_rules
from bert_jax.evaluation.reranking import RerankingEvaluator, candidates
from bert_jax.interop.families import family_of
from bert_jax.tasks.parts import mining
from bert_jax.tasks.parts.data import Sources
from bert_jax.tasks.task import task_named
from tests.task_parts import config_of


@pytest.fixture(scope="module")
def read(small_bert):
    start = bert_jax.load_model(small_bert)

    def read(task, train, dev=None):
        sources = Sources(config_of(start, task), start, family_of(start.config), train, dev)
        return task_named(task).data.load(sources, task_named(task).model)

    return read


def matches_of(rows):
    return Matches("pairs", [Example("", tuple(row)) for row in rows])


def write_collection(folder, *splits):
    for name, text in (("queries", "who sold boat"), ("corpus", "The miller sold boat")):
        lines = (json.dumps({"_id": f"{name}{n}", "text": f"{text} {n}"}) for n in range(40 * len(splits)))
        (folder / f"{name}.jsonl").write_text("\n".join(lines))
    (folder / "qrels").mkdir()
    for first, split in zip(range(0, 1000, 40), splits, strict=False):
        lines = "".join(f"queries{n}\tcorpus{n}\t1\n" for n in range(first, first + 40))
        (folder / f"qrels/{split}.tsv").write_text(f"query-id\tcorpus-id\tscore\n{lines}")
    return folder


def numbers_asked(examples):
    return {int(x.parts[0].split()[-1]) for x in examples if x.parts[0].startswith("who")}


@pytest.mark.parametrize("task", ["embed", "rerank"])
def test_a_test_split_never_chooses_the_epoch(read, tmp_path, task):
    folder = write_collection(tmp_path, "train", "test")
    with pytest.raises(InputError, match=r"has no qrels/dev\.tsv.*Leave --dev out"):
        read(task, folder, folder)
    assert max(numbers_asked(read(task, folder).dev)) < 40
    with earlier_rules():
        assert numbers_asked(read(task, folder, folder).dev) == set(range(40, 80))


def test_a_validation_split_is_a_dev_set(read, tmp_path):
    folder = write_collection(tmp_path, "train", "test", "validation")
    assert numbers_asked(read("embed", folder, folder).dev) == set(range(80, 120))


def test_a_reranker_trains_on_mismatches_whose_query_has_no_positive(read):
    rows = [(f"A sailor sold boat {n}", f"Boat {n} was found", int(n % 3 > 0)) for n in range(90)]
    train = [dict(zip(("sentence1", "sentence2", "label"), row, strict=True)) for row in rows]
    trained = {(*x.parts, x.label) for x in read("rerank", train).train}
    assert {row for row in rows if not row[2]} <= trained
    assert not read("rerank", train).mined


@pytest.mark.parametrize("task", ["embed", "rerank"])
@given(st.sets(st.tuples(st.integers(0, 299), st.integers(0, 299)), max_size=40))
def test_a_pair_and_its_mirror_image_stay_on_one_side(read, task, more):
    pairs = sorted({(n, n + 1) for n in range(0, 300, 2)} | {(a, b) for a, b in more if a != b})
    rows = [(f"lot{a // 2} {a}", f"Lot{b // 2}  {b}") for pair in pairs for a, b in (pair, pair[::-1])]
    data = read(task, [{"anchor": a, "positive": b} for a, b in rows])
    trained, scored = (
        {frozenset(text.split()[-1] for text in x.parts[:2]) for x in side if x.label}
        for side in (data.train, data.dev)
    )
    assert scored
    assert not trained & scored


def test_a_reranker_and_bm25_rank_bm25s_own_hits():
    rng, vocabulary = random.Random(0), [f"w{n}" for n in range(60)]
    passages = [" ".join(rng.sample(vocabulary, rng.randint(8, 20))) for _ in range(400)]
    rows = [(" ".join(rng.sample(x.split(), 3) + rng.sample(vocabulary, 2)), x) for x in passages[:80]]
    found, bm25 = list(candidates(matches_of(rows), passages)), BM25.of(passages)
    for query, _ in rows:
        scores = bm25.scores(query)
        theirs = [scores[passages.index(x.parts[1])] for x in found if x.parts[0] == query]
        assert theirs == sorted(scores, reverse=True)[:20]
    assert 0 < sum(x.label for x in found) < len(rows)

    noise = np.random.default_rng(0).random(len(found))
    run = {query: {} for query, _ in rows}
    for candidate, score in zip(found, noise, strict=True):
        run[candidate.parts[0]][candidate.parts[1]] = score
    theirs = pytrec_eval.RelevanceEvaluator({q: {x: 1} for q, x in rows}, {"ndcg_cut_10"}).evaluate(run)
    scores = RerankingEvaluator(found)([{"relevance": score} for score in noise])
    ours = scores["ndcg_at_10"]
    assert ours == pytest.approx(np.mean([x["ndcg_cut_10"] for x in theirs.values()]))
    assert ours < scores["baseline_ndcg_at_10"]


def test_a_positive_that_shares_no_word_with_its_query_is_a_candidate_only_by_chance():
    rows, others = [(f"ask{n}", f"reply{n}") for n in range(15)], [f"other{n}" for n in range(2000)]
    assert sum(x.label for x in candidates(matches_of(rows), others)) <= 1
    with earlier_rules():
        assert sum(x.label for x in candidates(matches_of(rows), others)) == 15


TEXTS = st.lists(st.sampled_from("abcdef"), min_size=1, max_size=3).map(" ".join)


@given(st.lists(st.lists(TEXTS, min_size=2, max_size=4), min_size=1, max_size=25), st.integers(1, 4))
def test_mined_negatives_are_the_best_hits_that_are_neither_known_nor_given(rows, count):
    matches = matches_of(rows)
    pool, bm25 = matches.passages, BM25.of(matches.passages)
    for row, mined in zip(rows, mining.mine(matches, count, Config()), strict=True):
        barred = {*row[2:], *(text for other in rows if row[0] in other[:2] for text in other[:2])}
        ranked = np.argsort(-bm25.scores(row[0]), kind="stable")
        assert mined == [n for n in ranked if pool[n] not in barred][:count]


@pytest.mark.parametrize("queries", [10, math.inf])
def test_mining_takes_work_and_memory_in_proportion_to_the_pairs(monkeypatch, queries):
    scored, highest = [], mining.highest
    monkeypatch.setattr(mining, "SHARD_SIZE", 100)
    monkeypatch.setattr(mining, "highest", lambda x, depth: scored.append(len(x)) or highest(x, depth))

    def cost(pairs):
        matches = matches_of((f"boat {n % queries:g}", f"red boat {n}") for n in range(pairs))
        scored.clear()
        tracemalloc.start()
        mined = mining.mine(matches, 3, Config())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert all(len(own) == 3 for own in mined)
        assert all(row % queries != n % queries for n, own in enumerate(mined) for row in own)
        return np.array([sum(scored), peak])

    cost(100)  # So that imports are not counted.
    assert (cost(2000) < 8 * cost(400)).all()
