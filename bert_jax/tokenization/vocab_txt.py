"""BERT's original format: a WordPiece vocabulary with one piece on each line."""

import logging
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from bert_jax.errors import InputError
from bert_jax.storage.files import Path
from bert_jax.tokenization.settings import Settings

log = logging.getLogger(__name__)

_STRAY_SHARE = 0.002  # Uncased vocabularies hold a few capitals and accents by accident.


def from_vocab_txt(content: bytes, settings: Settings) -> tokenizers.Tokenizer:
    path = settings.file
    pieces = _read_pieces(path, content)
    vocab = {piece: id_ for id_, piece in enumerate(pieces)}  # Of two equal lines, BERT uses the later.
    vocab |= {f"[repeated line {id_}]": id_ for id_, piece in enumerate(pieces) if vocab[piece] != id_}
    unknown = next((t for t in (settings.get("unk_token"), "[UNK]", "<unk>") if t in vocab), None)
    if unknown is None:
        raise InputError(
            f"{path} has no [UNK] line, so it is not a BERT vocabulary. One has a piece on each line, "
            "among them [PAD], [UNK], [CLS], [SEP] and [MASK]."
        )
    guessed = {} if "do_lower_case" in settings.values else _guess_casing(path, pieces)
    backend = tokenizers.Tokenizer(models.WordPiece(vocab, unk_token=unknown))
    backend.normalizer = bert_normalizer(guessed | dict(settings.values))
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend


def bert_normalizer(settings: Mapping[str, Any]) -> normalizers.Normalizer:
    return normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings["do_lower_case"],
    )


def _read_pieces(path: Path, content: bytes) -> list[str]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not a vocab.txt in UTF-8, a tokenizer.json or a SentencePiece model. Give one."
        ) from error
    # Not splitlines(): U+2028 and its like are pieces in real vocabularies, and the id is the line number.
    pieces = [line.strip(" \t\r") for line in text.rstrip(" \t\r\n").split("\n" if "\n" in text else "\r")]
    if sum(piece.startswith("▁") for piece in pieces) > sum(piece.startswith("##") for piece in pieces):
        raise InputError(
            f"{path} marks the start of words with ▁, so it lists a SentencePiece model's pieces. Read as "
            "WordPiece, most words would be unknown. Give the .model file or its tokenizer.json instead."
        )
    if sum(" " in piece or "\t" in piece for piece in pieces) > len(pieces) / 2:
        raise InputError(
            f"{path} has several columns or words on a line. A vocab.txt has one piece on each line: "
            "keep only that column."
        )
    return pieces


def _guess_casing(path: Path, pieces: Sequence[str]) -> dict[str, bool]:
    words = [piece for piece in pieces if not piece.startswith(("[", "<"))]
    stray = _STRAY_SHARE * len(words)
    lowercase = sum(word != word.lower() for word in words) <= stray
    strip_accents = lowercase and sum(map(_has_accent, words)) <= stray
    log.info(
        "No tokenizer_config.json says how %s treats case. Going by its pieces, it is %s and %s accents.",
        path.name,
        "uncased" if lowercase else "cased",
        "strips" if strip_accents else "keeps",
    )
    return {"do_lower_case": lowercase, "strip_accents": strip_accents}


def _has_accent(word: str) -> bool:
    return any(unicodedata.category(c) == "Mn" for c in unicodedata.normalize("NFD", word))
