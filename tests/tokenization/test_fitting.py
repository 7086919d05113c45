"""Trimming and extending a tokenizer."""

import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bert_jax
from bert_jax.config import TextConfig
from bert_jax.data.preparation.fitting import fitted_to, trimmed_to
from bert_jax.tokenization.trimming import with_only

KINDS = ["wordpiece", "sentencepiece", "bpe"]
RELEASED = [
    "distilbert/distilbert-base-multilingual-cased",
    "FacebookAI/xlm-roberta-base",
    "FacebookAI/roberta-base",
    "answerdotai/ModernBERT-base",
    "albert/albert-base-v2",
]
SOURCES = [*KINDS, *(pytest.param(name, marks=pytest.mark.slow) for name in RELEASED[:1])]
SOURCES += [pytest.param(name, marks=[pytest.mark.slow, pytest.mark.exhaustive]) for name in RELEASED[1:]]
# Made-up words, with letters that the stories lack.
NEW_TEXT = [f"The ŋolomaẹ̀ {verb} a tarabulon, {n} times." for n in range(40) for verb in ("sold", "found")]


@pytest.fixture(scope="module")
def load(stories, tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in KINDS}
    (more := tmp_path_factory.mktemp("more") / "more.txt").write_text("0123456789, boats boated carts\n" * 20)
    for kind, folder in folders.items():
        bert_jax.train_tokenizer([stories, more], folder, kind=kind, vocab_size=400)
    return lambda source: bert_jax.load_tokenizer(folders.get(source, source))


def pieces(tokenizer, text):
    return [tokenizer.token(id_) for id_ in tokenizer.encode(text)]


@pytest.mark.parametrize("source", SOURCES)
def test_trimming_splits_the_text_as_before_and_loses_no_other_text(load, source, tmp_path):
    lines = ["The miller sold the red boat.", "boat  One farmer found it"]
    (tmp_path / "text.jsonl").write_text(json.dumps({"text": "\n".join(lines)}))
    old = load(source)
    new = trimmed_to(old, [str(tmp_path / "text.jsonl")], TextConfig())
    assert new.vocab_size < old.vocab_size
    for text in (*lines, "\n".join(lines)):
        assert pieces(new, text) == pieces(old, text)
    for name in ("neighbour kettle", "Dvořák", "Чайковский", "李明", "서울"):
        if old.unk_id not in old.encode(name):
            assert new.decode(new.encode(name)) == old.decode(old.encode(name))


@pytest.mark.parametrize("kind", KINDS)
def test_any_text_that_the_kept_pieces_cover_is_split_as_before(load, kind):
    old = load(kind)
    words = st.text("abdehilmnorst", min_size=1, max_size=9) | st.sampled_from(
        ["miller", "borrowed", "boats"]
    )

    @settings(max_examples=15)
    @given(st.lists(words, min_size=1, max_size=6).map(" ".join))
    def check(text):
        assert pieces(with_only(old, {*old.encode(text), *old.special_ids}), text) == pieces(old, text)

    check()


@pytest.mark.parametrize("source", SOURCES)
def test_a_fitted_tokenizer_gives_the_same_ids_in_transformers(load, source, auto_tokenizer, tmp_path):
    old = load(source)
    (new := fitted_to(old, NEW_TEXT, 10**7)).save(tmp_path)
    assert bert_jax.load_tokenizer(tmp_path).fingerprint == new.fingerprint
    theirs = auto_tokenizer(tmp_path)
    for text in (
        NEW_TEXT[0],
        unicodedata.normalize("NFD", NEW_TEXT[1]),
        "Her cousin mended a tarabulonette.",
    ):
        assert theirs(text)["input_ids"] == [new.cls_id, *new.encode(text), new.sep_id]
    assert new.unk_id not in new.encode(NEW_TEXT[0])
    assert len(new.encode_words(["tarabulon"])[0]) == 1 < len(old.encode_words(["tarabulon"])[0])
    assert len(new.encode_words(["tarabulon,"])[0]) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_words_are_added_only_if_training_would_show_them_often(load, kind):
    old = load(kind)
    new = fitted_to(old, NEW_TEXT, 1000)
    assert pieces(new, "a tarabulon") == pieces(old, "a tarabulon")
    assert new.unk_id not in new.encode(NEW_TEXT[0])


@pytest.mark.slow
def test_both_spellings_of_an_accent_become_one_and_a_foreign_name_stays_readable(load):
    old, word = load(RELEASED[0]), "àṣàyàn"
    apart = unicodedata.normalize("NFD", word)
    new = fitted_to(old, [f"{word} {apart}"] * 5, 0)
    assert old.encode(word) != old.encode(apart)
    assert new.encode(word) == new.encode(apart)
    assert new.vocab_size < 12_000
    assert new.unk_id not in new.encode("Dvořák Чайковский Σωκράτης محمد")
