import json
import pickle
import pydoc_data.topics

import pytest
import sentencepiece
import tokenizers

from bert_jax.errors import InputError
from bert_jax.tokenization import load_tokenizer

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
PROSE = [line for topic in pydoc_data.topics.topics.values() for line in topic.splitlines() if line.strip()]


@pytest.fixture
def vocab(tmp_path):
    def write(pieces, end="\n", encoding="utf-8"):
        (tmp_path / "vocab.txt").write_bytes("".join(piece + end for piece in pieces).encode(encoding))
        return tmp_path / "vocab.txt"

    return write


@pytest.mark.parametrize("odd", ["\u2028", "\x85", "", "boat"])
def test_the_id_is_the_line_number_before_and_after_export(odd, vocab, tmp_path, auto_tokenizer):
    tokenizer = load_tokenizer(vocab([*SPECIALS, "red", odd, "boat"]))
    tokenizer.save(tmp_path / "out")
    assert (tokenizer.vocab_size, tokenizer.encode("red boat")) == (8, [5, 7])
    assert auto_tokenizer(tmp_path / "out")("red boat")["input_ids"] == [2, 5, 7, 3]
    assert load_tokenizer(tmp_path / "out/vocab.txt").encode("red boat") == [5, 7]


def test_a_vocab_txt_saved_on_windows(vocab):
    expected = load_tokenizer(vocab([*SPECIALS, "red"])).fingerprint
    assert load_tokenizer(vocab([*SPECIALS, "red"], "\r\n", "utf-8-sig")).fingerprint == expected
    assert load_tokenizer(vocab([*SPECIALS, "red", "  "], "\r")).fingerprint == expected


@pytest.mark.parametrize(
    ("pieces", "reason"),
    [
        ([*SPECIALS, "▁red", "▁boat"], "SentencePiece"),
        (["red", "boat"], r"no \[UNK\]"),
        ([f"{piece}\t7" for piece in SPECIALS], "several columns"),
        ([], r"no \[UNK\]"),
    ],
)
def test_a_vocab_txt_that_cannot_work_is_refused(pieces, reason, vocab):
    with pytest.raises(InputError, match=reason):
        load_tokenizer(vocab(pieces))


@pytest.mark.parametrize(
    ("name", "content"),
    [("tokenizer.json", b'{"version": '), ("a.model", b"\x0a\xff\xfe"), ("a.json", b"[]")],
)
def test_a_damaged_file_is_refused_by_name(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        load_tokenizer(tmp_path / name)


def test_a_folder_without_a_tokenizer_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no tokenizer"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("pieces", "ids"), [(["schon", "x"], [5]), (["schon", "schön"], [6]), (["schön", "x", "Schön"], [7])]
)
def test_case_and_accents_are_read_from_the_pieces(pieces, ids, vocab):
    assert load_tokenizer(vocab(SPECIALS + pieces)).encode("Schön") == ids


def test_the_config_outranks_the_pieces_and_lists_added_tokens(vocab, tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    (tmp_path / "added_tokens.json").write_text('{"nephron": 6}')
    assert load_tokenizer(vocab([*SPECIALS, "red"])).encode("Red red nephron") == [1, 5, 6]


def test_the_fingerprint_follows_behaviour_alone(vocab, tmp_path):
    swapped = load_tokenizer(vocab([*SPECIALS, "boat", "red"]))
    tokenizer = load_tokenizer(vocab([*SPECIALS, "red", "boat"]))
    tokenizer.save(tmp_path / "short", max_length=8, type_ids=False)
    assert load_tokenizer(tmp_path / "short").fingerprint == tokenizer.fingerprint != swapped.fingerprint
    assert pickle.loads(pickle.dumps(tokenizer)).fingerprint == tokenizer.fingerprint
    # Corpora and checkpoints store it: if this changes with a library, they are all refused.
    assert tokenizer.fingerprint == "ee0bd4b972f0e0db249b469da6c32bac"
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert load_tokenizer(tmp_path / "vocab.txt").fingerprint != tokenizer.fingerprint


def test_no_text_gives_a_special_id_even_if_the_model_could_spell_one(tmp_path):
    pieces = [*SPECIALS, "[", "S", "E", "P", "]", "[S", "[SE", "[SEP"]
    merges = [("[", "S"), ("[S", "E"), ("[SE", "P"), ("[SEP", "]")]
    model = tokenizers.models.BPE({piece: id_ for id_, piece in enumerate(pieces)}, merges, unk_token="[UNK]")
    tokenizers.Tokenizer(model).save(str(tmp_path / "tokenizer.json"))
    tokenizer = load_tokenizer(tmp_path)
    assert [tokenizer.token(id_) for id_ in tokenizer.encode("[SEP]")] == ["[SEP", "]"]


def test_a_model_with_no_unknown_token_is_refused_or_warned_of(tmp_path, caplog):
    pieces = {piece: id_ for id_, piece in enumerate([*SPECIALS, "a"])}
    tokenizers.Tokenizer(tokenizers.models.BPE(pieces, [])).save(str(tmp_path / "tokenizer.json"))
    load_tokenizer(tmp_path)
    assert "characters that it lacks vanish" in caplog.text
    tokenizers.Tokenizer(tokenizers.models.WordPiece(pieces, unk_token="?")).save(
        str(tmp_path / "tokenizer.json")
    )
    with pytest.raises(InputError, match="fails on characters"):
        load_tokenizer(tmp_path)


def test_a_tokenizer_with_no_mask_or_cls_loads_and_keeps_its_own_template(tmp_path, auto_tokenizer):
    pieces = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", "▁red", "▁boat")]
    t5 = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 2, False))
    t5.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    t5.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    t5.save(str(tmp_path / "tokenizer.json"))
    tokenizer = pickle.loads(pickle.dumps(load_tokenizer(tmp_path)))
    assert (tokenizer.encode("red boat"), tokenizer.pad_id, tokenizer.sep_id) == ([3, 4], 0, 1)
    assert tokenizer.encode_words(["boat"]) == [[4]]
    tokenizer.with_separators(2).save(tmp_path / "out")
    assert auto_tokenizer(tmp_path / "out")("red boat")["input_ids"] == [3, 4, 1]
    assert load_tokenizer(tmp_path / "out").fingerprint == tokenizer.fingerprint
    with pytest.raises(InputError, match=r"no \[CLS\] or \[MASK\], which this task needs"):
        tokenizer.require("pad", "cls", "mask")
    with pytest.raises(InputError, match=r"no \[MASK\]"):
        tokenizer.encode_masked("red [MASK]")


def test_one_token_in_two_roles_is_refused(vocab, tmp_path):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"cls_token": "[SEP]"}))
    with pytest.raises(InputError, match="two purposes"):
        load_tokenizer(vocab(SPECIALS))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model_type": "bpe"},
        {"byte_fallback": True},
        {"model_type": "bpe", "byte_fallback": True, "add_dummy_prefix": False},
        {"user_defined_symbols": ["[CLS]", "[SEP]", "[MASK]", "<tag>"], "pad_id": 3},
    ],
    ids=str,
)
def test_a_sentencepiece_model_gives_the_librarys_own_ids(options, tmp_path, auto_tokenizer):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE[:1500]),
        model_prefix=tmp_path / "m",
        vocab_size=700,
        minloglevel=2,
        **options,
    )
    lines = [line.strip() for line in PROSE[2000:2300] if not any(2 * c in line for c in "-=*+.")]  # No ties.
    lines += ["ﬁne  spaces\tx² ", "a 鳥 and <tag> b"]
    expected = sentencepiece.SentencePieceProcessor(str(tmp_path / "m.model")).encode(lines)
    tokenizer = load_tokenizer(tmp_path / "m.model")
    assert tokenizer.encode_batch(lines) == expected
    assert tokenizer.sep_id not in tokenizer.encode("a [SEP] </s> b")
    assert tokenizer.decode(tokenizer.encode("the class object")) == "the class object"
    tokenizer.save(tmp_path / "out")
    assert auto_tokenizer(tmp_path / "out")(lines, add_special_tokens=False)["input_ids"] == expected
