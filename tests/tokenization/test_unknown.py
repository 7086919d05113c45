"""How much of a text a tokenizer loses, and whether a target survives it."""

from collections import Counter

import pytest
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from bert_jax import InputError
from bert_jax.data.preparation.tokenizer_stats import TokenizerStats
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.round_trip import check_targets, missing_characters, with_characters
from bert_jax.tokenization.unknown import UnknownText, explain_loss
from tests.letters import KHMER, LETTERS, TAMIL, unigram_letters, wordpiece_letters


def bpe_with_no_unknown_token():
    pieces = ["</s>", "▁", *LETTERS]
    backend = tokenizers.Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, []))
    backend.normalizer = normalizers.Lowercase()
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return Tokenizer(backend, {"sep": "</s>"})


def counted(tokenizer, texts):
    count = UnknownText(tokenizer, "model", "inputs")
    return count, count.add([[text] for text in texts], [f"line {n}" for n in range(len(texts))])


@pytest.mark.parametrize("make", [wordpiece_letters, unigram_letters, bpe_with_no_unknown_token])
def test_the_share_is_of_characters_whether_they_become_a_token_or_vanish(make):
    texts = ["plain words", "ab ქართულ", KHMER, "thanks 🙏 🙏 🙏", "🙏", "soft\u00ad\u200b", ""]
    assert counted(make(), texts)[1] == [0, 0.75, 1, 0, 1, 0, 0]


def test_folded_case_and_accents_are_no_loss_and_a_word_that_is_too_long_is():
    count, shares = counted(
        wordpiece_letters(), ["CRÈME brûlée", "cafe\u0301", "ab" * 80, "ba" * 80, "a" * 200]
    )
    assert shares == [0, 0, 1, 1, 1]
    with pytest.raises(InputError, match="too long without a space"):
        count.refuse_if_much("Use another")


@pytest.mark.parametrize(
    ("good", "bad", "is_refused"), [(0, 1, True), (1, 1, False), (1, 2, True), (9, 1, False), (14, 6, True)]
)
def test_much_is_refused_and_one_row_is_not(good, bad, is_refused):
    count, _ = counted(wordpiece_letters(), ["a row"] * good + [KHMER * 20] * bad + [" "] * 30)
    assert count.marked == bad
    if is_refused:
        with pytest.raises(InputError, match=r"lacks .*ក.*mostly Khmer.*Use another.*text.allow_unknown"):
            count.refuse_if_much("Use another")
    else:
        count.refuse_if_much("Use another")


def test_accents_that_are_stored_apart_get_their_own_advice():
    assert "NFC" in explain_loss(Counter("\u0301\u0323\u0323ơ"))
    assert "NFC" not in explain_loss(Counter(TAMIL))


def test_a_corpus_counts_characters_that_leave_no_token():
    tokenizer, texts = bpe_with_no_unknown_token(), ["abc ქართ"]
    stats = TokenizerStats.measure(tokenizer, texts, tokenizer.encode_batch(texts))
    assert (stats.unknown_tokens, stats.lost_characters, set(stats.unknown_characters)) == (0, 4, {*"ქართ"})
    assert stats.lost_share == 4 / 7


@pytest.mark.parametrize(
    ("make", "target", "named"),
    [
        (unigram_letters, "one\ntwo", "line breaks"),
        (unigram_letters, "one\ttwo", "tabs"),
        (unigram_letters, "one    two", "spaces"),
        (unigram_letters, "and so…", "…"),
        (unigram_letters, "a | b", r"\|"),
        (wordpiece_letters, "Oslo", "O"),
        (wordpiece_letters, "one,two", "adds spaces"),
    ],
)
def test_targets_that_would_change_are_refused_unless_they_are_rare_or_allowed(make, target, named, caplog):
    tokenizer, changed = make(), [("line 4", target)]
    with pytest.raises(InputError, match=rf"3 of the 3 .*{named}.*line 4.*text.allow_unknown"):
        check_targets(tokenizer, changed * 3, "model", allowed=False)
    check_targets(tokenizer, changed * 3, "model", allowed=True)
    check_targets(tokenizer, changed + [("", "plain\u00a0words ")] * 99, "model", allowed=False)
    assert "1 of the 100 training targets" in caplog.text


@pytest.mark.parametrize("make", [wordpiece_letters, unigram_letters])
def test_missing_characters_join_and_other_ids_stay(make):
    old, targets = make(), ["strøm ~ øl", "plain words"]
    missing = missing_characters(old, targets)
    assert set(missing) == {"ø", "~"}
    new = with_characters(old, sorted(missing))
    assert [new.text(ids) for ids in new.encode_inputs(targets)] == targets
    assert new.encode(targets[1]) == old.encode(targets[1])
    assert not missing_characters(old, [KHMER])


def test_a_letter_and_its_accent_join_as_the_normaliser_composes_them():
    assert set(missing_characters(unigram_letters(), ["a pin\u0303ata"])) == {"ñ"}
