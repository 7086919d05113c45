"""Marian's tokenizer: a SentencePiece model for each language, whose pieces take ids from one vocabulary."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import tokenizers

from bert_jax.errors import InputError
from bert_jax.storage.files import Path, write_bytes, write_json
from bert_jax.tokenization.sentencepiece_model import convert, parse_model, without_paths
from bert_jax.tokenization.settings import Settings
from bert_jax.tokenization.spec import Spec
from bert_jax.tokenization.special_tokens import add_listed_tokens
from bert_jax.tokenization.tokenizer import Conventions, Encode, Tokenizer, special_token
from bert_jax.tokenization.vocab_json import VOCAB_FILE, read_vocab

MODEL_FILES = "source.spm", "target.spm"
_LANGUAGE_CODE = re.compile(r">>.*?<<", re.DOTALL)  # It names the target language, as in `>>fr<< Hello`.

Models = tuple[bytes, bytes]  # The serialised SentencePiece models for sources and for targets.


def read_marian(settings: Settings) -> tuple[tokenizers.Tokenizer, Models]:
    folder, protos = settings.folder, []
    for name in (*MODEL_FILES, VOCAB_FILE):
        if not (folder / name).exists():
            raise InputError(f"{folder} has Marian's tokenizer without its {name}. Put that file back.")
    for name in MODEL_FILES:
        if (proto := parse_model((folder / name).read_bytes())) is None:
            raise InputError(f"{folder / name} is not a SentencePiece model. Restore it from a good copy.")
        protos.append(proto)
    vocab, unknown = read_vocab(folder / VOCAB_FILE), settings.get("unk_token", "<unk>")
    if unknown not in vocab:
        raise InputError(f"{folder / VOCAB_FILE} has no {unknown}. Check that it is this model's.")
    scores, piece_of = {p.piece: p.score for p in protos[0].pieces}, {id_: p for p, id_ in vocab.items()}
    unlikely = 2 * min(scores.values())
    names = (piece_of.get(id_, f"<unused id {id_}>") for id_ in range(max(piece_of) + 1))
    pieces = [(name, scores.get(name, unlikely)) for name in names]
    backend = convert(protos[0], tokenizers.models.Unigram(pieces, vocab[unknown], False))
    backend.add_special_tokens([special_token(x) for x in (unknown, "</s>", "<pad>") if x in vocab])
    return add_listed_tokens(backend, settings), (without_paths(protos[0]), without_paths(protos[1]))


class MarianTokenizer(Tokenizer):
    """SentencePiece itself splits the text, since a `tokenizers` model cannot use only some of its ids.

    The backend holds the vocabulary, decodes, and gives offsets.
    """

    _class_name = "MarianTokenizer"

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        specials: Mapping[str, str],
        conventions: Conventions,
        models: Models,
    ) -> None:
        super().__init__(backend, specials, conventions)
        self._models = models

    def __reduce__(self) -> tuple[Any, ...]:
        return MarianTokenizer, (self._backend, self._specials, self.conventions, self._models)

    @cached_property
    def fingerprint(self) -> str:
        """The backend's scores are left out, as they decide no ids."""
        pieces = [self.token(id_) for id_ in range(self.vocab_size)]
        content = ascii((pieces, sorted(self.roles.items()))).encode()
        return hashlib.sha256(b"".join((content, *self._models))).hexdigest()[:32]

    @cached_property
    def for_targets(self) -> "MarianTokenizer":
        return MarianTokenizer(self._backend, self._specials, self.conventions, (self._models[1],) * 2)

    def with_spec(self, spec: Spec) -> "MarianTokenizer":
        """Pieces that `spec` appends to the vocabulary are added to both SentencePiece models too."""
        changed = super().with_spec(spec)
        new = [changed.token(id_) for id_ in range(self.vocab_size, changed.vocab_size)]
        source, target = (_with_pieces(model, new) for model in self._models)
        return MarianTokenizer(changed._backend, self._specials, changed.conventions, (source, target))

    def _changed(self, backend: tokenizers.Tokenizer, **conventions: Any) -> "MarianTokenizer":
        changed = replace(self.conventions, **conventions)
        return MarianTokenizer(backend, self._specials, changed, self._models)

    def _write_original_files(self, folder: Path) -> dict[str, Any]:
        for name, model in zip(MODEL_FILES, self._models, strict=True):
            write_bytes(folder / name, model)
        write_json(folder / VOCAB_FILE, {self.token(id_): id_ for id_ in range(self.vocab_size)})
        return {}

    @cached_property
    def _encode_plain(self) -> Encode:
        return self._encoder([])

    @cached_property
    def _encode_input(self) -> Encode:
        markers = [*map(self.token, self._markers), *self.conventions.listed]
        return self._encoder([] if self.conventions.splits_specials else markers)

    def _encoder(self, markers: Sequence[str]) -> Encode:
        import sentencepiece

        split = sentencepiece.SentencePieceProcessor(model_proto=self._models[0]).encode_as_pieces
        added = self._backend.get_added_tokens_decoder().values()
        whole = {*markers, *(token.content for token in added if not token.special)}
        pattern = re.compile(f"({'|'.join(map(re.escape, sorted(whole, key=len, reverse=True))) or '(?!)'})")
        vocab, (unknown,) = self.get_vocab(), self.require("unk")

        def pieces(part: str) -> list[str]:
            if part in whole:
                return [part]
            code = _LANGUAGE_CODE.match(part)
            return [code[0], *split(part[code.end() :])] if code else list(split(part))

        return lambda texts: [
            [vocab.get(piece, unknown) for part in pattern.split(text) for piece in pieces(part)]
            for text in texts
        ]


def _with_pieces(model: bytes, pieces: Sequence[str]) -> bytes:
    proto = parse_model(model)
    assert proto is not None
    known, lowest = {p.piece for p in proto.pieces}, min(p.score for p in proto.pieces)
    for piece in pieces:
        if piece not in known:
            proto.pieces.add(piece=piece, score=lowest)
    return bytes(proto.SerializeToString())
