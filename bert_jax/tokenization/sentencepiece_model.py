"""Parses a SentencePiece `.model` file, and converts it into a `tokenizers` model that gives the same ids."""

import logging
from collections.abc import Sequence
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from bert_jax.errors import InputError
from bert_jax.tokenization.settings import Kind, Settings
from bert_jax.tokenization.tokenizer import SENTINEL, special_token

log = logging.getLogger(__name__)

FAIRSEQ_FILE = "sentencepiece.bpe.model"

UNIGRAM, BPE = 1, 2  # Values of `trainer.model_type`.
NORMAL, UNKNOWN, CONTROL = 1, 2, 3  # Values of a piece's `type`.

# The fields that we read of the file's protocol buffer. The sentencepiece package has generated classes, but
# they refuse any protobuf older than the one that generated them, such as the one that Apache Beam installs.
_SCHEMA = """
name: "model.proto"
message_type { name: "Piece"
  field { name: "piece" number: 1 type: TYPE_STRING }
  field { name: "score" number: 2 type: TYPE_FLOAT }
  field { name: "type" number: 3 type: TYPE_INT32 default_value: "1" } }
message_type { name: "Trainer"
  field { name: "input" number: 1 type: TYPE_BYTES label: LABEL_REPEATED }
  field { name: "model_prefix" number: 2 type: TYPE_BYTES }
  field { name: "seed_sentencepieces_file" number: 54 type: TYPE_BYTES }
  field { name: "model_type" number: 3 type: TYPE_INT32 default_value: "1" }
  field { name: "treat_whitespace_as_suffix" number: 24 type: TYPE_BOOL }
  field { name: "byte_fallback" number: 35 type: TYPE_BOOL } }
message_type { name: "Normalizer"
  field { name: "normalization_rule_tsv" number: 6 type: TYPE_BYTES }
  field { name: "precompiled_charsmap" number: 2 type: TYPE_BYTES }
  field { name: "add_dummy_prefix" number: 3 type: TYPE_BOOL default_value: "true" }
  field { name: "remove_extra_whitespaces" number: 4 type: TYPE_BOOL default_value: "true" } }
message_type { name: "Model"
  field { name: "pieces" number: 1 type: TYPE_MESSAGE type_name: ".Piece" label: LABEL_REPEATED }
  field { name: "trainer" number: 2 type: TYPE_MESSAGE type_name: ".Trainer" }
  field { name: "normalizer" number: 3 type: TYPE_MESSAGE type_name: ".Normalizer" } }
"""
# fairseq starts every vocabulary with special tokens, which moves all the file's ids. For each kind: those
# tokens, and how many of the file's first pieces they replace.
_FAIRSEQ_STARTS: dict[Kind, tuple[list[str], int]] = {
    "XLMRoberta": (["<s>", "<pad>", "</s>", "<unk>"], 3),
    "Camembert": (["<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>", "<unk>NOTUSED"], 1),
}


def parse_model(content: bytes) -> Any | None:
    """The model, or None if the bytes are something else."""
    from google.protobuf import descriptor_pb2, message, message_factory, text_format

    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    try:
        model = message_factory.GetMessages([schema])["Model"].FromString(content)
    except message.DecodeError:
        return None
    return model if model.HasField("trainer") and any(p.type == UNKNOWN for p in model.pieces) else None


def without_paths(model: Any) -> bytes:
    """The file's content without the local paths that its trainer recorded, which must not be exported."""
    for field in ("input", "model_prefix", "seed_sentencepieces_file"):
        model.trainer.ClearField(field)
    model.normalizer.ClearField("normalization_rule_tsv")
    return bytes(model.SerializeToString())


def from_sentencepiece(proto: Any, settings: Settings) -> tokenizers.Tokenizer:
    path, trainer, kind = settings.file, proto.trainer, settings.kind
    if trainer.model_type not in (UNIGRAM, BPE) or trainer.treat_whitespace_as_suffix:
        raise InputError(
            f"{path} is a word, character or suffix-marking SentencePiece model. "
            "Give a unigram or BPE model that marks the start of words."
        )
    if kind == "generic" and path.name == FAIRSEQ_FILE and settings.get("mask_token") == "<mask>":
        kind = "XLMRoberta"  # The multilingual MiniLMs have XLM-R's file, and name no class for it.
    before, replaced = _FAIRSEQ_STARTS.get(kind, ([], 0))
    after = ["<mask>"] if kind in _FAIRSEQ_STARTS else []
    if kind == "T5":
        after = [SENTINEL.format(n) for n in reversed(range(settings.get("extra_ids", 100)))]
    in_file = [(piece.piece, piece.score) for piece in proto.pieces[replaced:]]
    pieces = [*((token, 0.0) for token in before), *in_file, *((token, 0.0) for token in after)]
    names = [piece for piece, _ in pieces]
    unknown = names.index(next(piece.piece for piece in proto.pieces if piece.type == UNKNOWN))
    build_model = models.Unigram if trainer.model_type == UNIGRAM else _bpe
    # DeBERTa-v3's file has a piece for each byte, which transformers does not fall back on.
    byte_fallback = trainer.byte_fallback and kind != "DebertaV2"
    model = build_model(pieces, unknown, byte_fallback)

    if kind == "DebertaV2":
        backend = _as_deberta(proto, model, settings)
    elif kind in ("XLMRoberta", "Camembert", "T5"):
        backend = _as_in_transformers(proto, model, kind == "T5" or settings.get("add_prefix_space", True))
    else:
        marks_first_word = kind == "generic" or settings.get("add_prefix_space", True)
        backend = convert(proto, model, _albert_steps(settings), mark_first_word=marks_first_word)
    if byte_fallback:
        backend.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        )
    controls = [piece.piece for piece in proto.pieces if piece.type in (CONTROL, UNKNOWN)]
    backend.add_special_tokens([special_token(x) for x in (*controls, *before, *after) if x in names])
    return backend


def convert(
    proto: Any,
    model: models.Model,
    first: Sequence[normalizers.Normalizer] = (),
    *,
    mark_first_word: bool = True,
) -> tokenizers.Tokenizer:
    """`model` with the file's normalisation, which is applied after the `first` steps."""
    rules, steps = proto.normalizer, list(first)
    if rules.precompiled_charsmap:
        steps.append(normalizers.Precompiled(rules.precompiled_charsmap))
    if rules.remove_extra_whitespaces:
        steps += tidy_spaces(" ")
    return assemble(model, steps, mark_first_word=mark_first_word and rules.add_dummy_prefix)


def assemble(
    model: models.Model, steps: Sequence[normalizers.Normalizer], *, mark_first_word: bool = True
) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(model)
    backend.normalizer = normalizers.Sequence(list(steps))
    # "first", not "always": what follows a special token, as in `[MASK].`, does not start a word.
    scheme = "first" if mark_first_word else "never"
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    backend.decoder = decoders.Metaspace(prepend_scheme=scheme)
    return backend


def tidy_spaces(space: str) -> list[normalizers.Normalizer]:
    """Leaves one space between words and none at the end. A leading space stays, to mark the first word."""
    return [normalizers.Replace(Regex(f"{space}+"), " "), normalizers.Replace(Regex(r" \z"), "")]


def _as_in_transformers(proto: Any, model: models.Model, marks_words: bool) -> tokenizers.Tokenizer:
    """Uses the rules of XLM-R's and T5's tokenizer.json, so that either file gives the same fingerprint."""
    backend, scheme = tokenizers.Tokenizer(model), "always" if marks_words else "never"
    if charsmap := proto.normalizer.precompiled_charsmap:
        backend.normalizer = normalizers.Precompiled(charsmap)
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
    )
    backend.decoder = decoders.Metaspace(prepend_scheme=scheme)
    return backend


def _as_deberta(proto: Any, model: models.Model, settings: Settings) -> tokenizers.Tokenizer:
    """Uses the rules of transformers' class, since the released models have no tokenizer.json."""
    steps: list[normalizers.Normalizer] = [normalizers.Lowercase()] if settings.get("do_lower_case") else []
    strip = normalizers.Strip(left=False, right=True)
    if charsmap := proto.normalizer.precompiled_charsmap:
        steps += [normalizers.Precompiled(charsmap), strip, normalizers.Replace(Regex(" {2,}"), " ")]
    else:
        steps += [normalizers.Replace(Regex(r"\s{2,}|[\t\n\r]"), " "), normalizers.NFC(), strip]
    backend = assemble(model, steps)
    if settings.get("add_prefix_space", True):
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="always")
    return backend


def _bpe(pieces: Sequence[tuple[str, float]], unknown: int, byte_fallback: bool) -> models.BPE:
    """SentencePiece stores no merges: it joins whichever neighbours make the piece with the best score."""
    vocab = {piece: id_ for id_, (piece, _) in enumerate(pieces)}
    merges = [
        (piece[:cut], piece[cut:])
        for piece, _ in sorted(pieces, key=lambda entry: -entry[1])
        for cut in range(1, len(piece))
        if piece[:cut] in vocab and piece[cut:] in vocab
    ]
    return models.BPE(vocab, merges, unk_token=pieces[unknown][0], fuse_unk=True, byte_fallback=byte_fallback)


def _albert_steps(settings: Settings) -> list[normalizers.Normalizer]:
    """ALBERT normalises text outside its SentencePiece model, which has no pieces for capitals."""
    is_albert = settings.kind == "Albert"
    steps: list[normalizers.Normalizer] = []
    if is_albert:
        steps += [normalizers.Replace("``", '"'), normalizers.Replace("''", '"')]
    if not settings.get("keep_accents", not is_albert):
        steps += [normalizers.NFKD(), normalizers.StripAccents()]
    if settings.get("do_lower_case", is_albert):
        steps.append(normalizers.Lowercase())
    if steps:
        name = settings.file.name
        log.info("The config beside %s asks for case or accents to be changed before it is used.", name)
    return steps
