import json

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.cli.main import main
from bert_jax.model.weights import TOKENS
from bert_jax.tokenization.pieces import with_words
from tests.support import BERT_TINY, untrained

KINDS = ["wordpiece", "sentencepiece", "bpe"]


@pytest.fixture(scope="module")
def tokenizers(stories, tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in KINDS}
    # SentencePiece makes a piece only of what several different words hold.
    (forms := tmp_path_factory.mktemp("forms") / "forms.txt").write_text("boats boated boater carts carted")
    for kind, folder in folders.items():
        bert_jax.train_tokenizer([stories, forms], folder, kind=kind, vocab_size=400)
    return folders


def test_a_new_word_starts_as_the_mean_of_its_pieces_and_nothing_else_moves(tmp_path, capsys):
    (tmp_path / "words.txt").write_bytes("Nephron\r\n\r\nboat\r\nnephron\r\n".encode("utf-8-sig"))
    assert (
        main(["vocabulary", BERT_TINY, f"--add={tmp_path}/words.txt", f"--out={tmp_path}/out", "--json"]) == 0
    )
    metadata = json.loads(capsys.readouterr().out)
    assert (metadata["vocab_size"], metadata["kept"], metadata["averaged"]) == (30_523, 30_522, 1)
    old, new = bert_jax.load_model(BERT_TINY), bert_jax.load_model(tmp_path / "out")
    assert new.tokenizer.encode("A nephron, nephrons.") == [1037, 30_522, 1010, 30_522, 2015, 1012]
    for name in (TOKENS, "mlm.bias"):
        assert np.array_equal(new.params[name][:-1], old.params[name])
        assert np.array_equal(new.params[name][-1], old.params[name][old.tokenizer.encode("nephron")].mean(0))


@pytest.mark.parametrize(
    "source", [*KINDS, "FacebookAI/roberta-base", "albert/albert-base-v2", "answerdotai/ModernBERT-base"]
)
@pytest.mark.slow
def test_any_kind_of_tokenizer_takes_a_word_and_keeps_its_other_ids(tokenizers, source, tmp_path):
    old = bert_jax.load_tokenizer(tokenizers.get(source, source))
    with_words(old, ["nephron"]).save(tmp_path)
    new, before, after = bert_jax.load_tokenizer(tmp_path), "The miller sold the", " to her cousin."
    assert new.encode(f"{before} nephron{after}") == [*old.encode(before), old.vocab_size, *old.encode(after)]
    assert new.decode(new.encode("the nephron")) == "the nephron"
    assert [new.token(n) for n in range(old.vocab_size)] == [old.token(n) for n in range(old.vocab_size)]


@pytest.mark.parametrize("new_kind", KINDS)
@pytest.mark.parametrize("old_kind", KINDS)
def test_a_new_tokenizer_keeps_the_rows_of_shared_words_and_special_tokens(
    tokenizers, tmp_path, old_kind, new_kind
):
    old = untrained(bert_jax.load_tokenizer(tokenizers[old_kind]))
    bert_jax.change_vocabulary(old, tmp_path, tokenizer=tokenizers[new_kind])
    new = bert_jax.load_model(tmp_path)

    words = ["the", "red", "sold", "boat", "cart", "found"]
    spelled = zip(*(model.tokenizer.encode_words(words) for model in (new, old)), strict=True)
    shared = [(ours[0], theirs[0]) for ours, theirs in spelled if len(ours) == len(theirs) == 1]
    assert shared
    shared += [(id_, old.tokenizer.roles[role]) for role, id_ in new.tokenizer.roles.items()]
    assert new.tokenizer.fingerprint == bert_jax.load_tokenizer(tokenizers[new_kind]).fingerprint
    assert all(np.array_equal(new.params[TOKENS][a], old.params[TOKENS][b]) for a, b in shared)


def test_the_end_of_a_word_is_spelled_as_the_end_of_a_word(tokenizers, tmp_path):
    bert_jax.change_vocabulary(BERT_TINY, tmp_path, tokenizer=tokenizers["sentencepiece"])
    old, new = bert_jax.load_model(BERT_TINY), bert_jax.load_model(tmp_path)
    ours, theirs = (model.tokenizer.encode("kettles")[-1] for model in (new, old))
    assert (new.tokenizer.token(ours), old.tokenizer.token(theirs)) == ("s", "##s")
    assert np.array_equal(new.params[TOKENS][ours], old.params[TOKENS][theirs])


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "either --add"), ({"add": [" "]}, "no words"), ({"add": ["covid-19"]}, "into 3 words")],
)
def test_what_cannot_be_added_is_refused(small_bert, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        bert_jax.change_vocabulary(small_bert, tmp_path, **options)
