import json

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from tests.embedders import TEXTS


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_prompt_is_a_declared_name_or_text_and_a_mistyped_name_is_refused(embedder):
    expected = bert_jax.embed(embedder, ["Find: " + text for text in TEXTS])
    for prompt in ("query", "Find: "):
        np.testing.assert_array_equal(bert_jax.embed(embedder, TEXTS, prompt=prompt), expected)
    with pytest.raises(InputError, match="no prompt named `qurey`: it declares only query, passage"):
        bert_jax.embed(embedder, TEXTS, prompt="qurey")
    with pytest.raises(InputError, match="leaves no room"):
        bert_jax.embed(embedder, TEXTS, prompt="boat " * 40)


def test_the_declared_length_holds_unless_it_or_the_pooling_is_set(embedder, caplog):
    bert_jax.embed(embedder, TEXTS)
    bert_jax.embed(embedder, TEXTS, overrides={"data.seq_len": 30})
    assert bert_jax.embed(embedder, TEXTS, pooling="mean").shape == (4, 32)
    assert [x.split(" fit ")[1][:2] for x in caplog.messages if "truncated" in x] == ["32", "30", "64"]


def test_vectors_are_cut_and_then_normalised(embedder):
    first = bert_jax.embed(embedder, TEXTS)[:, :5]
    np.testing.assert_allclose(
        bert_jax.embed(embedder, TEXTS, dimensions=5, normalize=True),
        first / np.linalg.norm(first, axis=1, keepdims=True),
        atol=1e-6,
    )
    for dimensions in (0, 25):
        with pytest.raises(InputError, match="Give 1 to 24"):
            bert_jax.embed(embedder, TEXTS, dimensions=dimensions)


def test_ids_are_written_beside_the_vectors_and_a_title_joins_its_text(embedder, tmp_path):
    records = [
        {"_id": "007", "title": "Boats", "text": "A red one."},
        {"_id": "é\n", "title": "", "text": "A cart."},
    ]
    vectors = bert_jax.embed(embedder, records, out=tmp_path / "new/v.npy")
    np.testing.assert_allclose(vectors, bert_jax.embed(embedder, ["Boats A red one.", "A cart."]), atol=1e-6)
    np.testing.assert_array_equal(np.load(tmp_path / "new/v.npy"), vectors)
    assert lines(tmp_path / "new/v.ids.jsonl") == [{"id": "007"}, {"id": "é\n"}]
    bert_jax.embed(embedder, TEXTS, out=tmp_path / "new/v.npy")
    assert lines(tmp_path / "new/v.ids.jsonl") == [{"id": 1}, {"id": 2, "blank": True}, {"id": 3}, {"id": 4}]


def test_a_failure_leaves_the_earlier_files_whole(embedder, tmp_path, monkeypatch):
    monkeypatch.setattr("bert_jax.data.labelled.examples.INPUTS_AT_ONCE", 2)
    monkeypatch.setattr("bert_jax.inference.embedder._ROWS_IN_A_PART", 2)
    bert_jax.embed(embedder, TEXTS, out=tmp_path / "v.npy")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="item 5"):
        bert_jax.embed(embedder, [*TEXTS[::-1], {"text": ["a", "list"]}], out=tmp_path / "v.npy")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert sorted(before) == ["v.ids.jsonl", "v.meta.json", "v.npy"]


def test_two_columns_are_not_taken_for_one_text(embedder):
    records = [{"anchor": "The miller sold it.", "positive": "A sailor found it."}]
    with pytest.raises(InputError, match=r"task\.text_column"):
        bert_jax.embed(embedder, records)
    chosen = bert_jax.embed(embedder, records, overrides={"task.text_column": "positive"})
    np.testing.assert_array_equal(chosen, bert_jax.embed(embedder, ["A sailor found it."]))
