"""What `search` stores: one whole version of the data, keyed by content, private, and not for ever."""

import json
import os
import stat
import threading

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.data.labelled.passages import PassageReader
from bert_jax.errors import ResumableError
from bert_jax.inference.search import cache as cache_module
from bert_jax.inference.vector_files import VectorFiles, VectorOrigin
from bert_jax.storage.files import as_path
from tests.support import untrained

BOAT, CART, KETTLE = "The miller sold the boat.", "The miller sold the cart.", "Her cousin mended the kettle."


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/bert-jax/search"


@pytest.fixture(scope="module")
def scorer(story_corpus):
    return untrained(story_corpus.tokenizer, settings={"model.num_layers": 1}, task="regress")


def write(path, *texts):
    """With the same time of modification on each call."""
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{text}\n" for text in texts))
    os.utime(path, ns=(10**18, 10**18))
    return path


def search(model, data, query=BOAT, **options):
    return bert_jax.search(model, data, [query], query_prompt="passage", **options)


def texts(results):
    return [hit["text"] for result in results for hit in result["hits"]]


def test_a_search_under_way_keeps_its_index_while_another_rebuilds_it(embedder, tmp_path):
    under_way = search(embedder, data := write(tmp_path / "a.txt", BOAT, KETTLE))
    assert texts(search(embedder, write(data, KETTLE, CART, BOAT)))[0] == BOAT
    (result,) = under_way
    assert [(hit["id"], hit["text"]) for hit in result["hits"]] == [(1, BOAT), (2, KETTLE)]


def test_so_does_one_of_embeds_vectors_with_their_texts(embedder, scorer, tmp_path):
    data, out = write(tmp_path / "a.txt", BOAT, KETTLE), tmp_path / "v.npy"
    bert_jax.embed(embedder, data, prompt="passage", out=out)
    plain, reranked = search(embedder, out, top=1), search(embedder, out, top=1, rerank=scorer)
    bert_jax.embed(embedder, write(data, KETTLE, BOAT), prompt="passage", out=out)
    assert ([x["hits"][0]["id"] for x in plain], texts(reranked)) == ([1], [BOAT])


def test_readers_see_one_version_while_several_writers_replace_it(embedder, tmp_path):
    files = VectorFiles(as_path(tmp_path / "v.npy"))
    origin = VectorOrigin.of(embedder.as_embedder((), "embed"), "", [], [])

    def store(version, times):
        for _ in range(times):
            files.write([([{"id": version}], np.full((1, 2), version))], 2, origin)

    store(0, 1)
    for writer in (writers := [threading.Thread(target=store, args=(n, 15)) for n in (1, 2)]):
        writer.start()
    while True:
        is_last, stored = not any(writer.is_alive() for writer in writers), files.open()
        assert stored.entries([0])[0]["id"] == stored.vectors[0, 0]
        if is_last:
            break


def test_an_edit_that_keeps_size_and_time_is_seen_and_a_touch_is_not(embedder, scorer, tmp_path, caplog):
    data, out = write(tmp_path / "a.txt", BOAT), tmp_path / "v.npy"
    bert_jax.embed(embedder, data, prompt="passage", out=out)
    assert texts(search(embedder, data)) == [BOAT]
    data.touch()
    assert texts(search(embedder, data)) == texts(search(embedder, out, rerank=scorer)) == [BOAT]
    assert "Using the stored index" in caplog.text
    assert texts(search(embedder, write(data, CART))) == [CART]
    with pytest.raises(InputError, match="has changed since"):
        search(embedder, out, rerank=scorer)


def test_vectors_that_the_last_release_wrote_are_reranked_and_replaced(embedder, scorer, tmp_path):
    data, out = write(tmp_path / "a.txt", BOAT), tmp_path / "v.npy"
    bert_jax.embed(embedder, data, prompt="passage", out=out)
    stored = json.loads((metadata := tmp_path / "v.meta.json").read_text())
    del stored["replaces"], stored["left_out"], stored["data_version"]
    stored["files"][0][2] = str(data.stat().st_mtime_ns)
    metadata.write_text(json.dumps(stored))
    assert texts(search(embedder, out, rerank=scorer)) == [BOAT]
    assert len(bert_jax.embed(embedder, [BOAT, CART], out=out)) == 2


def test_data_that_changes_while_it_is_read_is_not_stored(embedder, tmp_path, cache, monkeypatch):
    data, read = write(tmp_path / "a.txt", BOAT), PassageReader.whole_records

    def read_during_an_edit(reader, files):
        write(data, KETTLE)
        return read(reader, files)

    monkeypatch.setattr(PassageReader, "whole_records", read_during_an_edit)
    with pytest.raises(ResumableError, match="changed while it was being read"):
        search(embedder, data)
    assert not list(cache.glob("*"))


def test_another_precision_gets_its_own_index(embedder, tmp_path, cache):
    data = write(tmp_path / "a.txt", BOAT)
    search(embedder, data)
    search(embedder, data, overrides={"speed.precision": "float32"})
    assert len(list(cache.glob("*.npy"))) == 2


def test_only_the_user_can_read_the_cache_also_one_that_was_open(embedder, tmp_path, cache):
    def modes():
        return {stat.S_IMODE(path.stat().st_mode) for path in (cache, *cache.iterdir())}

    search(embedder, data := write(tmp_path / "a.txt", BOAT))
    assert modes() == {0o700, 0o600}
    for path in (cache, *cache.iterdir()):
        path.chmod(0o755 if path.is_dir() else 0o644)
    search(embedder, data)
    assert modes() == {0o700, 0o600}


def test_indexes_go_with_their_files_with_age_and_past_a_count(embedder, tmp_path, cache, monkeypatch):
    def stored():
        return sorted(json.loads(path.read_text())["text"] for path in cache.glob("*.ids.jsonl"))

    monkeypatch.setattr(cache_module, "MOST_INDEXES", 2)
    for name in ("boat", "cart", "kettle"):
        search(embedder, write(tmp_path / f"{name}.txt", name))
        for path in cache.iterdir():
            os.utime(path, (path.stat().st_mtime - 60,) * 2)
    assert stored() == ["cart", "kettle"]
    (tmp_path / "cart.txt").unlink()
    (cache / "mine.txt").write_text("mine")
    (cache / f".{'0' * 24}.ids.jsonl.{'0' * 32}.partial").write_text("A killed search left this text.")
    search(embedder, [BOAT])
    assert stored() == ["kettle"]
    for path in cache.iterdir():
        os.utime(path, (0, 0))
    search(embedder, [BOAT])
    assert [path.name for path in cache.iterdir()] == ["mine.txt"]


def test_a_search_runs_with_no_cache(embedder, tmp_path, caplog):
    (tmp_path / "cache").write_text("A file, so that not even root can make a folder in it.")
    assert texts(search(embedder, write(tmp_path / "a.txt", KETTLE, BOAT))) == [BOAT, KETTLE]
    assert "XDG_CACHE_HOME" in caplog.text


def test_stray_files_are_listed_on_each_search_and_the_rest_is_searched(embedder, tmp_path, caplog):
    strays = {
        "rent.csv": b"2023,2024\n900,950\n910,960\n",
        "tsconfig.json": b'{"extends": "base", "compilerOptions": {"strict": true}}',
        "menu.txt": "Crème brûlée\n".encode("cp1252"),
        "late.jsonl": b'{"text": "A ladder."}\n' * 300 + b"{broken\n",
        "empty.md": b"",
        ".draft.md": b"A lantern.",
        "model/tokenizer_config.json": b"{}",
        "model/vocab.txt": b"boat\ncart\n",
    }
    write((folder := tmp_path / "notes") / "a.md", BOAT)
    write(folder / "model/how.md", KETTLE)
    for name, content in strays.items():
        (folder / name).write_bytes(content)
    (folder / "gone.txt").symlink_to("nowhere")
    for _ in range(2):
        caplog.clear()
        assert texts(search(embedder, folder)) == [BOAT, KETTLE]
        assert [name for name in (*strays, "gone.txt") if name not in caplog.text] == []
    assert "Using the stored index" in caplog.text
    for only_strays in (folder / "menu.txt", folder / "me*"):
        with pytest.raises(InputError, match=r"text\.encoding"):
            search(embedder, only_strays)


def test_blank_rows_of_stored_vectors_take_no_place_among_the_hits(embedder, tmp_path):
    bert_jax.embed(embedder, ["", " ", KETTLE, ""], prompt="passage", out=tmp_path / "v.npy")
    (result,) = search(embedder, tmp_path / "v.npy", ".", top=2)
    assert [hit["id"] for hit in result["hits"]] == [3]
