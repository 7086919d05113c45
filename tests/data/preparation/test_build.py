import gzip
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from bert_jax.config import TextConfig
from bert_jax.data.preparation import measure_tokenizer, prepare_corpus, splits
from bert_jax.errors import InputError
from bert_jax.tokenization import load_tokenizer

COOKIES = "Bat cat hat mat. Dob hob mob."


def expected_ids(tokenizer, document):
    ids = [id_ for line in document.split("\n") for id_ in (tokenizer.sep_id, *tokenizer.encode(line))]
    return (tokenizer.cls_id, *ids[1:])


def test_every_document_is_stored_once_in_order_and_counted(
    write, documents, tokenizer, stored, tmp_path, small_parts
):
    corpus = prepare_corpus([write(documents)], tmp_path / "out", tokenizer)
    train, heldout = stored(corpus, "train"), stored(corpus, "heldout")
    expected = [expected_ids(tokenizer, document) for document in documents]
    assert train == [ids for ids in expected if ids not in heldout]
    assert heldout == [ids for ids in expected if ids in heldout]

    lengths = [len(tokenizer.encode(document)) for document in documents]
    assert (corpus.documents, corpus.tokens) == (400, sum(lengths))
    assert 0.018 < corpus.stream("heldout").tokens / corpus.tokens <= 0.02
    assert corpus.manifest.largest_document == max(lengths)
    assert corpus.manifest.multi_sentence_tokens == sum(
        n for n, d in zip(lengths, documents, strict=True) if "\n" in d
    )
    counts = Counter(id_ for ids in train for id_ in ids if id_ not in tokenizer.special_ids)
    assert corpus.token_counts().tolist() == [counts[id_] for id_ in range(tokenizer.vocab_size)]
    assert len(corpus.manifest.train) > 5
    assert not list((tmp_path / "out").glob(".*"))


@pytest.mark.parametrize("workers", [None, 1])
def test_kept_whitespace_gives_the_ids_of_the_whole_document(write, tokenizer, stored, tmp_path, workers):
    text = TextConfig(keep_whitespace=True, heldout_share=0)
    documents = ["def f(x):\n\tif x:  \n        return 1\n\n\nDone. It ran-\nout.", "One line. Two."]
    data, gpt2 = [write(documents)], load_tokenizer("distilbert/distilgpt2")
    corpus = prepare_corpus(data, tmp_path / "out", gpt2, text, workers=workers)
    found = [[id_ for id_ in ids if id_ not in gpt2.bounds] for ids in stored(corpus, "all")]
    assert found == gpt2.encode_batch(documents)
    with pytest.raises(InputError, match=r"text\.keep_whitespace=True, not False"):
        prepare_corpus(data, tmp_path / "out", gpt2, TextConfig(heldout_share=0))
    with pytest.raises(InputError, match="no piece for a line break"):
        prepare_corpus(data, tmp_path / "wordpiece", tokenizer, text)


def test_the_corpus_is_the_same_for_any_workers_shards_and_file_form(
    write, documents, tokenizer, stored, tmp_path, request
):
    whole = prepare_corpus([write(documents)], tmp_path / "whole", tokenizer)
    request.getfixturevalue("small_parts")
    for start in range(0, 400, 100):
        write(documents[start : start + 100], f"folder/{start}.jsonl")
    (tmp_path / "a.txt.gz").write_bytes(
        gzip.compress("\n\n".join(documents).replace("\n", "\r\n").encode("utf-16"))
    )
    (tmp_path / "lines.txt").write_text("\n".join(document.replace("\n", " ") for document in documents))
    for name, workers in (("folder", 3), ("a.txt.gz", 1), ("lines.txt", None)):
        corpus = prepare_corpus([str(tmp_path / name)], tmp_path / f"from {name}", tokenizer, workers=workers)
        assert corpus.fingerprint == whole.fingerprint
        assert [stored(corpus, s) for s in ("train", "heldout")] == [
            stored(whole, s) for s in ("train", "heldout")
        ]


def test_the_fingerprint_tells_order_bounds_and_split_apart(write, documents, tokenizer, tmp_path):
    forms = [
        (documents, 0.02),
        (documents, 0.05),
        (documents[::-1], 0.02),
        ([documents[0].replace(" ", "\nBat ", 1), *documents[1:]], 0.02),
        ([documents[0].replace(" ", " bat ", 1), *documents[1:]], 0.02),
    ]
    corpora = [
        prepare_corpus([write(texts)], tmp_path / str(n), tokenizer, TextConfig(heldout_share=share))
        for n, (texts, share) in enumerate(forms)
    ]
    assert len({corpus.fingerprint for corpus in corpora}) == len(forms)


@pytest.mark.parametrize("in_memory", [4_000_000, 150])
@pytest.mark.parametrize("deduplicate", [False, True])
def test_duplicates_are_counted_and_never_in_both_splits(
    deduplicate, in_memory, write, documents, tokenizer, stored, tmp_path, small_parts, monkeypatch
):
    monkeypatch.setattr(splits, "DOCUMENTS_IN_MEMORY", in_memory)
    texts = documents[:50] + [COOKIES] * 899 + documents[:100] + [COOKIES.replace(" ", "\n")]
    text = TextConfig(deduplicate=deduplicate, heldout_share=0.1)
    corpus = prepare_corpus([write(texts)], tmp_path / "out", tokenizer, text)
    train, heldout = stored(corpus, "train"), stored(corpus, "heldout")
    assert (corpus.manifest.duplicates, len(train + heldout)) == (949, 101 if deduplicate else 1050)
    assert heldout
    assert not set(train) & set(heldout)
    assert max(Counter(heldout).values()) <= 2


def test_boilerplate_is_not_held_out_even_if_it_fits(write, documents, tokenizer, stored, tmp_path):
    crowds = [document for document in documents[:10] for _ in range(80)]
    corpus = prepare_corpus(
        [write(documents + crowds)], tmp_path / "out", tokenizer, TextConfig(heldout_share=0.3)
    )
    assert max(Counter(stored(corpus, "heldout")).values()) == 1


@pytest.mark.parametrize(("count", "share", "heldout"), [(1, 0.02, 0), (2, 0.02, 0), (5, 0.02, 1), (5, 0, 0)])
def test_the_heldout_split_of_a_tiny_corpus(count, share, heldout, write, tokenizer, tmp_path):
    texts = [f"{letter}at hob." for letter in "bcdfg"[:count]]
    corpus = prepare_corpus([write(texts)], tmp_path / "out", tokenizer, TextConfig(heldout_share=share))
    assert (corpus.stream("heldout").documents, corpus.documents) == (heldout, count)


def test_the_heldout_split_is_capped(write, documents, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "MAX_HELDOUT_TOKENS", 500)
    corpus = prepare_corpus([write(documents)], tmp_path / "out", tokenizer, TextConfig(heldout_share=0.5))
    assert 450 < corpus.stream("heldout").tokens <= 500


def test_markers_in_text_are_text_and_documents_without_tokens_are_counted(
    write, tokenizer, stored, tmp_path
):
    corpus = prepare_corpus(
        [write(["\u200b", "\u200b\nbat [SEP] cat", "", "\u00ad"])], tmp_path / "out", tokenizer
    )
    (ids,) = stored(corpus, "all")
    assert [tokenizer.token(id_) for id_ in ids] == ["[CLS]", "bat", "[", "sep", "]", "cat"]
    assert corpus.manifest.empty_records == 3
    with pytest.raises(InputError, match="gives no tokens"):
        prepare_corpus([write(["\u200b"])], tmp_path / "none", tokenizer)


def test_a_book_on_one_line_loses_nothing(write, documents, tokenizer, tmp_path):
    book = " ".join(documents * 4).replace("\n", " ")
    corpus = prepare_corpus([write([book])], tmp_path / "out", tokenizer)
    assert (corpus.tokens, corpus.stream("all").sentences) == (len(tokenizer.encode(book)), book.count("."))


def test_ids_past_sixteen_bits(write, stored, tmp_path):
    pieces = [*(f"w{n}" for n in range(66_000)), "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    (tmp_path / "vocab.txt").write_text("\n".join(pieces))
    corpus = prepare_corpus([write(["w65999 w1\nw2"])], tmp_path / "out", load_tokenizer(tmp_path))
    assert stored(corpus, "all") == [(66_002, 65_999, 1, 66_003, 2)]


def test_the_manifest_and_a_sample_tell_how_the_tokenizer_fits(write, tokenizer, tmp_path):
    data = [write(["bat cat hat 鳥鳥 船"])]
    fit = measure_tokenizer(tokenizer, data, TextConfig())
    assert (fit["unknown_rate"], fit["tokens_per_word"]) == (3 / 6, 6 / 5)
    assert [(entry["character"], entry["count"]) for entry in fit["worst_characters"]] == [
        ("鳥", 2),
        ("船", 1),
    ]
    manifest = prepare_corpus(data, tmp_path / "out", tokenizer, TextConfig(allow_unknown=True)).manifest
    assert (manifest.fit, manifest.unknown_tokens) == (fit, 3)


def test_a_script_needs_no_main_guard_and_jax_is_not_imported(write, documents, tokenizer, tmp_path):
    tokenizer.save(tmp_path / "tokenizer")
    Path(tmp_path / "script.py").write_text(
        "import sys\nfrom bert_jax.data.preparation.api import prepare\nprint('started')\n"
        f"print(prepare({write(documents)!r}, 'out', tokenizer='tokenizer', workers=2).documents)\n"
        "print({'jax', 'tensorflow'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.split() == ["started", "400", "set()"], result.stderr
