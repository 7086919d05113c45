"""Published tokenizers, against transformers."""

import gzip
import json

import pytest

from bert_jax.tokenization import load_tokenizer

BERTS = [f"google-bert/bert-base-{case}" for case in ("uncased", "cased", "multilingual-cased")]
TINY = "google/bert_uncased_L-2_H-128_A-2"
OTHERS = ["albert/albert-base-v2", "FacebookAI/roberta-base", "answerdotai/ModernBERT-base"]


def plain_ids(reference, lines):
    return reference(lines, add_special_tokens=False)["input_ids"]


@pytest.mark.slow
@pytest.mark.parametrize("name", BERTS + OTHERS)
def test_ids_equal_those_of_transformers_on_wikipedia_and_udhr(name, hub, auto_tokenizer, real_data, udhr):
    with gzip.open(real_data / "wikipedia/valid.jsonl.gz") as file:
        lines = [line for record in file for line in json.loads(record)["text"].split("\n")] + udhr
    assert load_tokenizer(hub(name)).encode_batch(lines) == plain_ids(auto_tokenizer(hub(name)), lines)


@pytest.mark.parametrize("name", [TINY, *OTHERS])
def test_an_imported_tokenizer_stays_as_it_was(name, hub, auto_tokenizer, udhr, tmp_path):
    lines, tokenizer = udhr[::10], load_tokenizer(hub(name))
    tokenizer.save(tmp_path)
    (tmp_path / "config.json").write_bytes((hub(name) / "config.json").read_bytes())
    expected = plain_ids(auto_tokenizer(hub(name)), lines)
    assert tokenizer.encode_batch(lines) == expected
    assert plain_ids(auto_tokenizer(tmp_path), lines) == expected
    assert load_tokenizer(tmp_path).fingerprint == tokenizer.fingerprint

    whole = tokenizer.encode("a red boat sank, as the boat.")
    boat = tokenizer.encode("a boat")[1]
    masked = [tokenizer.mask_id if id_ == boat else id_ for id_ in whole]
    assert tokenizer.encode_masked("a red [MASK] sank, as the [MASK].") == masked

    spelled = " ".join(tokenizer.token(id_) for id_ in tokenizer.special_ids)
    assert tokenizer.special_ids & set(tokenizer.encode(spelled)) <= {tokenizer.unk_id}


@pytest.mark.parametrize("name", [TINY, *OTHERS])
def test_word_bounds_follow_the_spaces(name, hub):
    tokenizer = load_tokenizer(hub(name))
    ids = tokenizer.encode(" the nephrons unlockable, naïvely")
    assert len(ids) > 5
    assert sum(~tokenizer.continues_word[ids]) == 5  # Four words and a comma.


def test_a_byte_level_vocabulary_starts_a_word_at_each_ideograph(hub):
    tokenizer = load_tokenizer(hub("FacebookAI/roberta-base"))
    ids = tokenizer.encode("鳥飛過海")
    assert len(ids) > 4
    assert sum(~tokenizer.continues_word[ids]) == 4


@pytest.mark.parametrize("name", BERTS[:2])
def test_a_bare_vocab_txt_is_the_same_tokenizer(name, hub, tmp_path):
    (tmp_path / "vocab.txt").write_bytes((hub(name) / "vocab.txt").read_bytes())
    assert load_tokenizer(tmp_path / "vocab.txt").fingerprint == load_tokenizer(hub(name)).fingerprint


def test_alberts_sentencepiece_model_gives_alberts_ids(hub, auto_tokenizer, udhr):
    folder, lines = hub("albert/albert-base-v2"), [line for line in udhr if line.isascii()] + ["Café ``No''"]
    assert load_tokenizer(folder / "spiece.model").encode_batch(lines) == plain_ids(
        auto_tokenizer(folder), lines
    )


def test_truncation_and_padding_in_the_file_are_not_applied(hub):
    tokenizer = load_tokenizer(hub("sentence-transformers/all-MiniLM-L6-v2"))
    assert [len(ids) for ids in tokenizer.encode_batch(["boat " * 300, "boat"])] == [300, 1]
