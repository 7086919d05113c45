"""The tokenizer files of DeBERTa, CamemBERT and EuroBERT give the ids of transformers."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax import InputError, load_tokenizer
from bert_jax.config import ObjectiveConfig
from bert_jax.data.labelled.examples import Chunk, text_capacity
from bert_jax.data.pretraining.heldout import sample_text
from bert_jax.data.pretraining.rows import pack
from bert_jax.data.store import Shard, TokenStream, encode_shard, id_dtype
from bert_jax.storage.files import as_path
from tests.released_layouts import (
    END,
    START,
    write_deberta_tokenizer,
    write_eurobert_tokenizer,
    write_tokenizer,
)
from tests.tokenization.test_foreign import LINES, plain_ids


def framed(tokenizer, *texts):
    return Chunk.of(tokenizer, *tokenizer.encode_batch(texts)).ids.tolist()


@pytest.mark.parametrize("settings", [{}, {"do_lower_case": True}], ids=str)
def test_debertas_sentencepiece_file_on_any_text(tmp_path, auto_tokenizer, settings):
    write_deberta_tokenizer(write_tokenizer(tmp_path, "deberta-v3"), **settings)
    tokenizer, reference = load_tokenizer(tmp_path), auto_tokenizer(tmp_path)
    assert tokenizer.roles == {role: getattr(reference, f"{role}_token_id") for role in tokenizer.roles}
    assert tokenizer.mask_id == 500
    reference.save_pretrained(tmp_path / "saved")
    saved = load_tokenizer(tmp_path / "saved")

    @given(st.text("The clas.\n\t\u00a0\u200bé\u0301ﬁ鳥", min_size=1))
    def same_ids(text):
        assert (
            framed(tokenizer, text, text) == framed(saved, text, text) == reference(text, text)["input_ids"]
        )

    same_ids()


def test_debertas_splitting_at_punctuation_is_refused(tmp_path):
    write_deberta_tokenizer(write_tokenizer(tmp_path, "deberta-v3"), split_by_punct=True)
    with pytest.raises(InputError, match="split_by_punct"):
        load_tokenizer(tmp_path)


def test_camemberts_older_files_with_two_unknown_pieces(tmp_path, auto_tokenizer):
    original = load_tokenizer(write_tokenizer(tmp_path, "camembert"))
    expected = plain_ids(auto_tokenizer(tmp_path))
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<unk>NOTUSED": original.vocab_size}))
    assert load_tokenizer(tmp_path).fingerprint == original.fingerprint
    spec = original.spec()
    spec["model"]["vocab"][4][0] = "<unk>"
    for token in spec["added_tokens"]:
        token["id"] = {"<unk>": 4, "<unk>NOTUSED": original.vocab_size}.get(token["content"], token["id"])
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.encode_batch(LINES) == expected
    assert (tokenizer.vocab_size, tokenizer.roles) == (original.vocab_size, original.roles)
    assert tokenizer.unk_id in expected[2]


@pytest.mark.parametrize("single", [f"$A {END}", f"{START} $A {END}"])
def test_eurobert_frames_texts_as_its_file_says_and_so_does_a_saved_copy(tmp_path, auto_tokenizer, single):
    write_eurobert_tokenizer(write_tokenizer(tmp_path, "eurobert"), single)
    original = load_tokenizer(tmp_path)
    assert original.roles == {"cls": 400, "sep": 401, "pad": 401, "mask": 402}
    original.save(tmp_path / "saved")
    for folder in (tmp_path, tmp_path / "saved"):
        tokenizer, reference = load_tokenizer(folder), auto_tokenizer(folder)
        assert (tokenizer.fingerprint, tokenizer.conventions) == (original.fingerprint, original.conventions)
        assert framed(tokenizer, LINES[1]) == reference(LINES[1])["input_ids"]
        assert framed(tokenizer, *LINES[1:]) == reference(*LINES[1:])["input_ids"]
        assert text_capacity(tokenizer, 10, 2) == 10 - reference.num_special_tokens_to_add(pair=True)


def test_a_eurobert_with_any_other_frame_is_refused(tmp_path):
    write_eurobert_tokenizer(write_tokenizer(tmp_path, "eurobert"), f"{START} $A")
    with pytest.raises(InputError, match="post_processor"):
        load_tokenizer(tmp_path)


def test_a_eurobert_that_frames_pairs_differently_gets_a_warning(tmp_path, caplog):
    load_tokenizer(write_tokenizer(tmp_path, "eurobert"))
    assert "pair" not in caplog.text
    write_eurobert_tokenizer(tmp_path, second="$B:1")
    load_tokenizer(tmp_path)
    assert "makes a pair of texts" in caplog.text


def test_eurobert_is_pretrained_on_rows_without_a_start_token(tmp_path):
    tokenizer = load_tokenizer(write_tokenizer(tmp_path, "eurobert"))
    start, end = tokenizer.bounds
    ids = np.array([start, 7, 8, 9, 10, 11, start, 12, 13, 14, 15, 16, 17], id_dtype(403))
    (path := as_path(tmp_path / "shard")).write_bytes(encode_shard(ids, start))
    text = sample_text(TokenStream([Shard(path, 2, 2, 11)], ids.dtype, start, end), 100)
    tokens = pack(text, 32, ObjectiveConfig(pairs="none"), tokenizer, 0).tokens()
    segments = [tokens.ids[tokens.segment_ids == n].tolist() for n in (1, 2)]
    assert sorted(segments) == [[7, 8, 9, 10, 11, end], [12, 13, 14, 15, 16, 17, end]]
    assert tokens.positions[0, :13].tolist() == [n for segment in segments for n in range(len(segment))]
    assert not tokens.segment_ids[0, 13:].any()
