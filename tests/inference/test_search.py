import dataclasses
import json
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import pairwise

import bert_jax
from bert_jax import InputError
from bert_jax.cli.main import main
from bert_jax.config.embedder import Similarity
from bert_jax.data import nearest
from bert_jax.data.labelled.passages import passages
from tests.support import untrained

DOCUMENTS = {
    "a": "The miller sold the red boat.",
    "b": "Her cousin mended the kettle.",
    "c": "One farmer borrowed a green ladder.",
    "d": "The old judge painted the cart.",
}
QUERIES = ["Who sold a boat?", "a green ladder"]
REFERENCES = {
    "cosine": pairwise.cosine_similarity,
    "dot": pairwise.linear_kernel,
    "euclidean": lambda *x: -pairwise.euclidean_distances(*x),
    "manhattan": lambda *x: -pairwise.manhattan_distances(*x),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("bert_jax.inference.search.cache.cache_dir", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def corpus(tmp_path):
    return write(tmp_path / "corpus.jsonl", DOCUMENTS)


def write(path, documents):
    path.write_text("".join(json.dumps({"_id": key, "text": x}) + "\n" for key, x in documents.items()))
    return path


def ranked(*arguments, **options):
    results = bert_jax.search(*arguments, mode="dense", **options)
    return [[(hit["id"], pytest.approx(hit["score"], abs=1e-5)) for hit in x["hits"]] for x in results]


def by_hand(model, top=10, similarity="cosine", **options):
    queries = bert_jax.embed(model, QUERIES, prompt="query", **options)
    scores = REFERENCES[similarity](
        queries, bert_jax.embed(model, DOCUMENTS.values(), prompt="passage", **options)
    )
    return [sorted(zip(DOCUMENTS, row.tolist(), strict=True), key=lambda x: -x[1])[:top] for row in scores]


@given(st.integers(1, 30), st.integers(1, 35), st.integers(1, 12), st.integers(0, 99))
def test_blocks_give_the_ranking_of_one_stable_sort(rows, top, block, seed):
    rng = np.random.default_rng(seed)
    queries, vectors = (rng.integers(-2, 3, (n, 3)).astype(np.float32) for n in (4, rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nearest, "_ROWS_AT_ONCE", block)
        found = nearest.nearest(queries, vectors, top, "dot")
    expected = np.argsort(-queries @ vectors.T, axis=1, kind="stable")[:, :top]
    np.testing.assert_array_equal(found.rows, expected)
    np.testing.assert_array_equal(found.scores, np.take_along_axis(queries @ vectors.T, expected, 1))


@pytest.mark.parametrize("similarity", get_args(Similarity))
def test_similarities_are_scikit_learns(similarity):
    queries, vectors = np.random.default_rng(0).normal(size=(2, 6, 5)).astype(np.float32)
    vectors[0] = 0
    expected = REFERENCES[similarity](queries, vectors)
    np.testing.assert_allclose(nearest.similarities(queries, vectors, similarity), expected, atol=1e-5)


@given(
    st.lists(st.sampled_from(["boat", "kettle. ", " ", "\n\n", "船", "x" * 150, "\u200b", "? "]), max_size=80)
)
def test_passages_fit_and_lose_no_text(story_corpus, pieces):
    text, tokenizer = "".join(pieces), story_corpus.tokenizer
    cut = [text[start:stop] for start, stop in passages(text, tokenizer, 12)]
    assert "".join("".join(cut).split()) == "".join(text.split())
    assert all(passage == passage.strip() != "" for passage in cut)
    assert all(len(ids) <= 12 for ids in tokenizer.encode_inputs(x for x in cut if "x" not in x))


def test_a_long_document_is_cut_into_paragraphs_and_those_between_sentences(story_corpus):
    sentence = "The miller sold the red boat."
    text = f"Boats\n\n{sentence}\nA cart.\n\n" + f"{sentence} " * 30
    cut = [text[start:stop] for start, stop in passages(text, story_corpus.tokenizer, 200)]
    assert cut == [f"Boats\n\n{sentence}", "A cart.", " ".join([sentence] * 18), " ".join([sentence] * 12)]
    assert list(passages(text, story_corpus.tokenizer, 250)) == [(0, len(text) - 1)]


def test_hits_are_exact_with_the_models_prompts_from_texts_records_and_stored_vectors(
    embedder, corpus, tmp_path
):
    expected = by_hand(embedder, top=3)
    bert_jax.embed(embedder, corpus, prompt="passage", out=tmp_path / "v.npy")
    for data in (corpus, {"id": list(DOCUMENTS), "text": list(DOCUMENTS.values())}, tmp_path / "v.npy"):
        assert ranked(embedder, data, QUERIES, top=3) == expected


def test_queries_follow_the_settings_of_stored_vectors(embedder, corpus, tmp_path):
    model = dataclasses.replace(embedder, embedder=embedder.embedder.model_copy(update={"similarity": "dot"}))
    options = {"dimensions": 6, "normalize": True}
    bert_jax.embed(model, corpus, prompt="passage", out=tmp_path / "v.npy", **options)
    assert ranked(model, tmp_path / "v.npy", QUERIES) == by_hand(model, similarity="dot", **options)


def test_vectors_are_kept_until_the_data_or_a_setting_changes_or_they_are_damaged(
    embedder, corpus, cache, caplog
):
    def reuses(**options):
        caplog.clear()
        assert {id_ for id_, _ in ranked(embedder, corpus, QUERIES, **options)[0]} == set(documents)
        return "Using the stored index" in caplog.text

    documents = DOCUMENTS
    assert [reuses(), reuses()] == [False, True]
    write(corpus, documents := DOCUMENTS | {"e": "A lantern."})
    assert [reuses(), reuses()] == [False, True]
    (stored,) = cache.glob("*.npy")
    stored.write_bytes(stored.read_bytes()[:-4] + b"1234")
    assert [reuses(), reuses(document_prompt=""), reuses(overrides={"data.seq_len": 20})] == [False] * 3
    assert reuses()


def test_foreign_or_stale_vectors_are_never_used_silently(embedder, corpus, tmp_path, caplog):
    out, name = tmp_path / "v.npy", "embedder.dense.0.bias"
    bert_jax.embed(embedder, corpus, out=out)
    with pytest.raises(InputError, match="made by another model"):
        ranked(
            dataclasses.replace(embedder, params=embedder.params | {name: -embedder.params[name]}),
            out,
            QUERIES,
        )
    with pytest.raises(InputError, match="Embed again with --prompt 'Text: '"):
        ranked(embedder, out, QUERIES)
    write(corpus, {"z": "A lantern."})
    ranked(embedder, out, QUERIES, document_prompt="")
    assert "may be out of date" in caplog.text
    np.save(out, vectors := bert_jax.embed(embedder, DOCUMENTS.values(), prompt="passage"))
    with pytest.raises(InputError, match="not written together"):
        ranked(embedder, out, QUERIES)
    np.save(bare := tmp_path / "bare.npy", vectors)
    assert ranked(embedder, bare, QUERIES) == [
        [("abcd".index(x), y) for x, y in z] for z in by_hand(embedder)
    ]
    assert "Nothing beside" in caplog.text
    for wrong, message in [
        (vectors[:, :5], "5 dimensions"),
        (vectors[0], "shape"),
        (vectors * np.nan, "NaN"),
    ]:
        np.save(bare, wrong)
        with pytest.raises(InputError, match=message):
            ranked(embedder, bare, QUERIES)


def test_a_hit_in_a_folder_leads_to_its_file_line_and_text(embedder, tmp_path, caplog):
    (folder := tmp_path / "notes/2024").mkdir(parents=True)
    needle = "One farmer borrowed the green ladder. Her cousin mended the small kettle."
    (folder / "long.md").write_text("\n\n".join(["The miller sold the red boat. " * 3] * 9 + [needle]) + "\n")
    (folder.parent / "short.txt").write_text("A lantern,\nand a cart.\n")
    (folder.parent / "empty.txt").touch()
    (folder.parent / "table.csv").write_text("text\nA blue ladder.\n")
    write(folder.parent / "more.jsonl", {"r": "A sailor found it."})
    (result,) = bert_jax.search(
        embedder, folder.parent, [needle], top=99, query_prompt="passage", mode="dense"
    )
    best = {"id": "2024/long.md#10", "score": pytest.approx(1), "file": str(folder / "long.md"), "line": 19}
    assert result["hits"][0] == best | {"text": needle}
    assert {hit["id"] for hit in result["hits"]} == {
        "short.txt",
        "table.csv, line 2",
        "r",
        *(f"2024/long.md#{n + 1}" for n in range(10)),
    }
    assert "truncated" not in caplog.text


def test_a_cross_encoder_reorders_the_candidates(embedder, story_corpus, corpus, tmp_path):
    scorer = untrained(story_corpus.tokenizer, settings={"model.num_layers": 1}, task="regress")
    expected = []
    for query, hits in zip(QUERIES, by_hand(embedder, top=3), strict=True):
        values = bert_jax.predict(scorer, [(query, DOCUMENTS[id_]) for id_, _ in hits])
        scored = [(id_, x["value"]) for (id_, _), x in zip(hits, values, strict=True)]
        expected.append(sorted(scored, key=lambda x: -x[1])[:2])
    bert_jax.embed(embedder, corpus, prompt="passage", out=tmp_path / "v.npy")
    for data in (corpus, tmp_path / "v.npy"):
        assert ranked(embedder, data, QUERIES, top=2, candidates=3, rerank=scorer) == expected
    corpus.unlink()
    with pytest.raises(InputError, match="needs the texts"):
        ranked(embedder, tmp_path / "v.npy", QUERIES, rerank=scorer)


def test_bad_requests_are_refused_before_the_data_is_embedded(embedder, corpus, cache, tmp_path):
    for options, message in [
        ({"top": 0}, "--top"),
        ({"candidates": 50}, "needs --rerank"),
        ({"rerank": embedder}, "cannot rerank"),
        ({"queries": tmp_path / "typo.txt"}, "does not exist"),
        ({"data": [("A boat.", "A cart.")]}, "takes one"),
        ({"data": [" "]}, "no text to search"),
    ]:
        with pytest.raises(InputError, match=message):
            bert_jax.search(embedder, **{"data": corpus, "queries": QUERIES} | options)
    assert not cache.exists()


def test_the_command_prints_a_line_for_each_query(embedder, corpus, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("bert_jax.inference.serving.load_model", lambda name: embedder)
    (tmp_path / "queries.txt").write_text("\n\n".join(QUERIES))
    command = ["search", "model", "--data", str(corpus), "--top", "2"]
    assert main([*command, "--queries", str(tmp_path / "queries.txt")]) == 0
    assert main([*command, "--query", QUERIES[1]]) == 0
    results = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(x["id"], x["query"], len(x["hits"])) for x in results] == [
        (1, QUERIES[0], 2),
        (2, "", 0),
        (3, QUERIES[1], 2),
        (1, QUERIES[1], 2),
    ]
