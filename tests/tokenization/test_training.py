import json
import random
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.config import TokenizerConfig
from bert_jax.errors import InputError
from bert_jax.tokenization import load_tokenizer, train_tokenizer

WORDS = ["schön", "がっこう", "किताबें", "น้ำ", "x²", "می\u200cخواهم", "café", "Straße", "한국어", "ශ්\u200dරී"]
TEXT = [" ".join(WORDS), "A red boat and a blue boat. The red door is unlocked, the blue is not."] * 5
TEXT += ["the end of the day, then the other theme: they saw the sea and the sky"]


@pytest.fixture(scope="module", params=["wordpiece", "sentencepiece", "bpe"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def tokenizer(kind):
    return train_tokenizer(TEXT, TokenizerConfig(kind=kind))


@pytest.mark.parametrize("word", WORDS)
def test_a_word_survives_in_any_script(word, tokenizer):
    assert tokenizer.decode(tokenizer.encode(word)) == word
    assert tokenizer.encode(unicodedata.normalize("NFD", word)) == tokenizer.encode(word)


def test_lower_casing_and_accent_stripping_are_separate(kind):
    def round_trip(**switches):
        tokenizer = train_tokenizer(TEXT, TokenizerConfig(kind=kind, **switches))
        return tokenizer.decode(tokenizer.encode("Schön किताबें がっこう น้ำ"))

    assert round_trip(lowercase=True) == "schön किताबें がっこう น้ำ"
    assert round_trip(strip_accents=True) == "Schon किताबें がっこう น้ำ"


def test_many_ideographs_and_long_lines_leave_nothing_unknown(kind):
    generator = random.Random(0)
    thai = ["".join(generator.choices("กขคงจนมยรลวอาเแ", k=length)) for length in (300, 2000)]
    texts = ["".join(map(chr, range(0x4E00, 0x4E00 + 1500))), *thai, "long line " * 600 + "ж"]
    tokenizer = train_tokenizer(texts, TokenizerConfig(kind=kind, vocab_size=2000))
    assert all(tokenizer.unk_id not in ids for ids in tokenizer.encode_batch(texts))
    assert tokenizer.decode(tokenizer.encode(thai[0])) == thai[0]
    if kind != "bpe":  # Whose pieces may be parts of one character.
        assert not tokenizer.continues_word[tokenizer.encode(texts[0] + thai[0])].any()


def test_too_little_text_gives_a_smaller_vocabulary_and_says_so(kind, caplog):
    tokenizer = train_tokenizer([TEXT[1]], TokenizerConfig(kind=kind, vocab_size=8000))
    assert f"only {tokenizer.vocab_size} of the 8,000" in caplog.text


@pytest.mark.parametrize(("texts", "reason"), [([" ", "\u200b"], "no text"), (TEXT, "too small")])
def test_what_cannot_be_trained_is_refused(texts, reason, kind):
    with pytest.raises(InputError, match=reason):
        train_tokenizer(texts, TokenizerConfig(kind=kind, vocab_size=10))


@given(st.lists(st.sampled_from(["[SEP]", "[CLS]", "[MASK]", "[PAD]", " ", "red"]) | st.text(max_size=3)))
def test_text_never_gives_a_special_id(tokenizer, parts):
    assert tokenizer.special_ids & set(tokenizer.encode("".join(parts))) <= {tokenizer.unk_id}


def test_text_that_is_not_unicode_is_refused(tokenizer):
    with pytest.raises(InputError, match="not valid Unicode"):
        tokenizer.encode("caf\udce9")


@pytest.mark.parametrize("text", ["red [MASK] boat", "[MASK] boat", "a [MASK].", "a [MASK] [MASK]"])
def test_a_mask_replaces_one_piece_and_leaves_no_stray_space(text, tokenizer, tmp_path, auto_tokenizer):
    words = tokenizer.encode("the the")  # Byte-level BPE has one with a space, and one without.
    assert len(words) == 2
    filled = tokenizer.encode(text.replace("[MASK]", "the"))
    expected = [tokenizer.mask_id if id_ in words else id_ for id_ in filled]
    assert tokenizer.encode_masked(text) == expected
    tokenizer.save(tmp_path)
    exported = auto_tokenizer(tmp_path)
    assert exported.encode(text.replace("[MASK]", exported.mask_token), add_special_tokens=False) == expected


def test_the_pieces_of_a_word_belong_together(tokenizer):
    ids = tokenizer.encode(" redunlockedblue boat.")
    assert len(ids) > 4
    assert tokenizer.continues_word[ids].tolist() == [False, *[True] * (len(ids) - 3), False, False]


@pytest.mark.parametrize(("model_type", "type_ids"), [("bert", True), ("modernbert", False)])
def test_an_export_has_the_pair_template_and_the_limit(
    model_type, type_ids, tokenizer, tmp_path, auto_tokenizer
):
    tokenizer.save(tmp_path, max_length=48, type_ids=type_ids)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    exported = auto_tokenizer(tmp_path)
    first, second = tokenizer.encode_batch(TEXT[:2])
    pair = exported(*TEXT[:2])
    assert pair["input_ids"] == [tokenizer.cls_id, *first, tokenizer.sep_id, *second, tokenizer.sep_id]
    types = [0] * (len(first) + 2) + [1] * (len(second) + 1)
    assert pair.get("token_type_ids") == (types if type_ids else None)
    assert (exported.model_max_length, len(exported)) == (48, tokenizer.vocab_size)
    assert (exported.mask_token_id, exported.pad_token_id) == (tokenizer.mask_id, tokenizer.pad_id)


def test_twelve_languages_have_no_unknown_token_and_the_same_ids_after_export(
    kind, udhr, tmp_path, auto_tokenizer
):
    config = TokenizerConfig(kind=kind, vocab_size=4000)
    tokenizer = train_tokenizer(udhr, config)
    encoded = tokenizer.encode_batch(udhr)
    assert tokenizer.vocab_size == 4000
    assert all(tokenizer.unk_id not in ids for ids in encoded)
    tokenizer.save(tmp_path)
    assert auto_tokenizer(tmp_path)(udhr, add_special_tokens=False)["input_ids"] == encoded
    assert train_tokenizer(udhr, config).fingerprint == load_tokenizer(tmp_path).fingerprint
