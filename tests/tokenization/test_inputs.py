"""What a model's inputs need of a tokenizer: its added markers, the start of a long text, and words."""

import json
import unicodedata

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from bert_jax import load_tokenizer
from bert_jax.config import TokenizerConfig
from bert_jax.tokenization.training import train_tokenizer

KINDS = "wordpiece", "sentencepiece", "bpe"
TEXT = ['Ida Brun sold "the red boat" in Bergen, twice.', "किताबें दिल्ली में हैं। 我住在北京。 Un café, Лодка!"]


@pytest.fixture(scope="module", params=KINDS)
def tokenizer(request):
    return train_tokenizer(TEXT * 5, TokenizerConfig(kind=request.param, vocab_size=330))


def test_an_added_special_token_is_one_id_in_inputs_and_plain_text_in_a_corpus(tokenizer, tmp_path):
    tokenizer.save(tmp_path)
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    library.add_special_tokens(["[WHO]", "[/WHO]"])
    library.save(str(tmp_path / "tokenizer.json"))
    marked, text = load_tokenizer(tmp_path), "[WHO] Ida [/WHO] sold the[WHO]boat"
    expected, marker = library.encode(text, add_special_tokens=False).ids, library.token_to_id("[WHO]")
    assert expected.count(marker) == 2
    assert marked.encode_inputs([text]) == marked.encode_inputs([text], 99) == [expected]
    assert marked.encode_spans([text])[0][0] == marked.encode_masked(text) == expected
    assert marked.encode_words(["[WHO]"])[0][-1] == marker
    assert marker not in marked.encode(text)
    forged = " ".join(marked.token(marked.roles[role]) for role in ("cls", "sep", "mask", "pad"))
    assert marked.special_ids & {*marked.encode(forged), *marked.encode_inputs([forged])[0]} <= {
        marked.unk_id
    }


def test_a_piece_that_only_the_config_makes_special_is_one_id(tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[unused0]", "boat"]
    (tmp_path / "vocab.txt").write_text("\n".join(pieces))
    fingerprint = load_tokenizer(tmp_path).fingerprint
    (tmp_path / "special_tokens_map.json").write_text(
        json.dumps({"additional_special_tokens": ["[unused0]"]})
    )
    load_tokenizer(tmp_path).save(tmp_path / "saved")
    for tokenizer in map(load_tokenizer, (tmp_path, tmp_path / "saved")):
        assert tokenizer.encode_inputs(["[unused0] boat"]) == [[5, 6]]
        assert tokenizer.fingerprint == fingerprint  # Corpora that were made with it stay usable.


@given(st.lists(st.sampled_from([*TEXT, " " * 3000, "boat" * 90]), max_size=200), st.integers(1, 300))
def test_the_start_of_a_long_text_has_the_ids_of_the_whole(tokenizer, parts, most):
    text = " ".join(parts)
    assert tokenizer.encode_inputs([text], most) == [tokenizer.encode(text)[:most]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (' Ida  Brun sold\n"boats" in Bergen, twice.', 'Ida Brun sold " boats " in Bergen , twice .'),
        ("किताबें दिल्ली में हैं।", "किताबें दिल्ली में हैं ।"),
        (unicodedata.normalize("NFD", "Un café, Лодка!"), unicodedata.normalize("NFD", "Un café , Лодка !")),
        (" \n", ""),
    ],
)
def test_every_kind_of_tokenizer_finds_the_same_words(tokenizer, text, words):
    assert [text[start:end] for start, end in tokenizer.split_words([text])[0]] == words.split()


@given(st.text('Ida Brun,."\n\u00a0\u0301\u200b北京ी😀', max_size=30))
def test_words_are_in_order_and_cover_every_letter(tokenizer, text):
    (spans,) = tokenizer.split_words([text])
    edges = [edge for span in spans for edge in span]
    assert edges == sorted(edges)
    assert all(start < end and not text[start].isspace() for start, end in spans)
    assert [c for a, b in spans for c in text[a:b] if c.isalpha()] == [c for c in text if c.isalpha()]


def test_text_keeps_markers_and_unknown_tokens_and_drops_only_the_frame(tokenizer):
    marked, text = tokenizer.with_sentinels(2), "<extra_id_0> Ida <extra_id_1> Bergen"
    ids = [marked.cls_id, *marked.encode_inputs([text])[0], marked.sep_id, marked.pad_id]
    assert marked.text(ids) == text
    assert marked.token(marked.unk_id) in marked.text([*ids, marked.unk_id])


def test_a_prompt_may_name_the_end_token_as_in_transformers(tokenizer, tmp_path, auto_tokenizer):
    text = f"the boat{tokenizer.token(tokenizer.sep_id)} Ida sold"
    tokenizer.save(tmp_path)
    expected = auto_tokenizer(tmp_path)(text, add_special_tokens=False)["input_ids"]
    assert tokenizer.sep_id in expected
    assert tokenizer.for_prompts.encode_inputs([text], 99) == [expected]
    assert tokenizer.sep_id not in tokenizer.encode_inputs([text])[0]
