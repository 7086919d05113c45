"""Keyword and hybrid search, updates of an index, and HTML and PDF files."""

import dataclasses
import io
import zipfile

import bm25s
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import zscore

import bert_jax
from bert_jax import InputError
from bert_jax.data.keywords import Keywords, terms_in
from bert_jax.data.readers import pages
from bert_jax.inference.embedder import Embedder
from tests.fakes.crawl import pdf

BOAT, CART, KETTLE = "The miller sold the boat.", "The miller sold the cart.", "Her cousin mended the kettle."
LADDER = "One farmer borrowed a green ladder."


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/bert-jax/search"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "notes").mkdir()
    return tmp_path / "notes"


def hits(model, data, query, **options):
    (result,) = bert_jax.search(model, data, [query], **options)
    return result["hits"]


@pytest.mark.parametrize(
    ("query", "wanted", "other"),
    [
        ("running horses", "A horse runs through the fields of the farm.", "The kettle is on the table."),
        ("Häuser", "Das Haus steht am Ende der langen Straße.", "Die Katze schläft auf dem Sofa."),
        ("книгами", "Эта книга лежит на столе.", "Собака бежит по улице."),
        ("北京", "我明天去北京开会。", "京都的北边有一座山。"),
        ("โรงเรียน", "เด็กไปโรงเรียนทุกวัน", "ฉันชอบเรียนที่โรงแรม"),
        ("서울", "나는 서울에서 일한다.", "고양이가 울고 서 있다."),
        ("iPhone", "新しいiPhoneを買った。", "新しい本を買った。"),
        ("omo", "Ọmọ náà lọ sí ilé ìwé.", "Bàbá ra ẹja ní ọjà."),
        ("Williams", "The report was signed by Williams.", "The report was signed by William."),
        ("v1.12", "This was fixed in V1.12 last week.", "This was fixed in v1.2, 12 weeks ago."),
        ("ab-4471", "The part is ＡＢ\u2011４４７１.", "The parts are AB-4417 and CD-4471."),
        ("500", "It costs €500.", "It costs €5000."),
    ],
)
def test_keywords_find_another_form_any_script_and_an_exact_name_or_code(embedder, query, wanted, other):
    assert hits(embedder, [other, wanted], query, mode="keyword")[0]["text"] == wanted


@given(st.lists(st.text("ab 1-é船。", max_size=12), min_size=1, max_size=6), st.text("ab 1-é船", max_size=6))
def test_a_stored_keyword_index_gives_the_scores_of_bm25s(texts, query):
    keywords, file = Keywords.of(lambda: [BOAT, *texts], len(texts) + 1), io.BytesIO()
    keywords.save(file)
    file.seek(0)
    terms, reference = terms_in(keywords.language), bm25s.BM25()
    reference.index([terms(text) for text in (BOAT, *texts)], show_progress=False)
    expected = reference.get_scores([*terms(query), "absent"])
    np.testing.assert_allclose(Keywords.load(file).scores(query), expected, rtol=1e-5)


def test_the_default_fuses_the_z_scores_of_both_halves_also_for_stored_vectors(embedder, folder):
    (data := folder / "a.txt").write_text("\n".join([BOAT, CART, "", KETTLE, LADDER]))
    bert_jax.embed(embedder, data, prompt="passage", out=folder / "v.npy")
    for source in (data, folder / "v.npy"):
        halves = [hits(embedder, source, "a sold cart", mode=mode) for mode in ("dense", "keyword")]
        assert len(halves[1]) == 3
        found = hits(embedder, source, "a sold cart")
        dense, bm25 = ([{x["id"]: x["score"] for x in y}.get(z["id"], 0) for z in found] for y in halves)
        expected = np.transpose([0.6 * zscore(dense) + 0.4 * zscore(bm25), dense, bm25])
        np.testing.assert_allclose(
            [[x["score"], x["similarity"], x["bm25"]] for x in found], expected, atol=1e-3
        )
        assert (np.diff(expected[:, 0]) < 0).all()
    data.unlink()
    assert "bm25" not in hits(embedder, folder / "v.npy", "a sold cart")[0]
    with pytest.raises(InputError, match="--mode hybrid needs the texts"):
        hits(embedder, folder / "v.npy", "a sold cart", mode="hybrid")


def test_the_vectors_of_a_plain_encoder_weigh_less(embedder):
    found = hits(dataclasses.replace(embedder, embedder=None), [BOAT, CART, KETTLE, LADDER], "a sold cart")
    score, dense, bm25 = ([x[name] for x in found] for name in ("score", "similarity", "bm25"))
    np.testing.assert_allclose(score, 0.3 * zscore(dense) + 0.7 * zscore(bm25), atol=1e-3)


def test_text_that_the_model_cannot_read_is_found_by_keywords(embedder):
    with pytest.raises(InputError, match="--mode keyword"):
        hits(embedder, ["我明天去北京开会。"], BOAT)
    results = bert_jax.search(embedder, [BOAT, CART, f"{KETTLE} {LADDER} 船"], [BOAT, KETTLE, "船"])
    assert [hit["id"] for hit in list(results)[2]["hits"]] == [3]


def test_only_new_text_is_embedded_and_the_result_is_that_of_a_new_index(
    embedder, folder, cache, monkeypatch
):
    embedded, chunks = [], Embedder._chunks

    def counting(self, prompt, examples):
        embedded.extend(example.parts[0] for example in examples)
        return chunks(self, prompt, examples)

    def cost():
        embedded.clear()
        updated, texts = hits(embedder, folder, "boat"), embedded[:-1]
        with monkeypatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(folder / "a.md"))  # No cache can be made in a file.
            fresh = hits(embedder, folder, "boat")
        assert updated == [pytest.approx(hit, abs=1e-3) for hit in fresh]
        return texts

    monkeypatch.setattr(Embedder, "_chunks", counting)
    for name, text in {"a.md": BOAT, "b.md": CART, "c.md": KETTLE, "empty.md": ""}.items():
        (folder / name).write_text(text)
    with zipfile.ZipFile(folder / "b.zip", "w") as archive:
        archive.writestr("inner/x.txt", "The old judge.")
    assert len(cost()) == 4
    (folder / "b.md").write_text(LADDER)
    assert cost() == [LADDER]
    (folder / "b.md").rename(folder / "d.md")
    assert cost() == []
    (folder / "c.md").unlink()
    hits(embedder, [BOAT], BOAT)
    assert not any(b"kettle" in path.read_bytes() for path in cache.iterdir())
    assert cost() == []


def test_html_and_pdf_files_are_searched_or_listed(embedder, folder, caplog, monkeypatch):
    page = f"<meta charset=windows-1252><title>Café</title><script>var boat</script><p>{KETTLE}"
    (folder / "a.HTML").write_bytes(page.encode("cp1252"))
    (folder / "b.pdf").write_bytes(pdf(BOAT, "", LADDER))
    (folder / "c.txt").write_text(CART)
    (folder / "scan.pdf").write_bytes(pdf(""))
    (folder / "broken.pdf").write_bytes(b"%PDF-1.4 and no more")
    with monkeypatch.context() as patch:
        patch.setattr(pages, "find_spec", lambda name: None)
        assert [hit["id"] for hit in hits(embedder, folder, "ladder")] == ["c.txt"]
        assert "HTML or PDF: a.HTML, b.pdf, broken.pdf, scan.pdf" in caplog.text
        with pytest.raises(InputError, match=r"\[documents\]"):
            hits(embedder, folder / "b.pdf", "ladder")
    found = {x["id"]: (x["text"], x.get("page"), x.get("line")) for x in hits(embedder, folder, "ladder")}
    assert found == {
        "a.HTML": (f"Café\n{KETTLE}", None, None),
        "b.pdf#1": (BOAT, 1, None),
        "b.pdf#2": (LADDER, 3, None),
        "c.txt": (CART, None, 1),
    }
    assert "scan.pdf holds no text" in caplog.text
    assert "broken.pdf is damaged" in caplog.text
