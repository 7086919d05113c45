"""Converts a SentencePiece model into a `tokenizers` one that gives the same ids."""

import logging
from collections.abc import Sequence
from typing import Any

import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers

from bert_jax.errors import InputError
from bert_jax.storage.files import Path
from bert_jax.tokenization.sentencepiece_file import BPE, CONTROL, UNIGRAM, UNKNOWN
from bert_jax.tokenization.settings import Kind, Settings
from bert_jax.tokenization.tokenizer import SENTINEL

log = logging.getLogger(__name__)

FAIRSEQ_FILE = "sentencepiece.bpe.model"

Pieces = list[tuple[str, float]]


def from_sentencepiece(path: Path, proto: Any, settings: Settings) -> tokenizers.Tokenizer:
    trainer, kind = proto.trainer, settings.kind
    if trainer.model_type not in (UNIGRAM, BPE) or trainer.treat_whitespace_as_suffix:
        raise InputError(
            f"{path} is a word, character or suffix-marking SentencePiece model. "
            "Give a unigram or BPE model that marks the start of words."
        )
    if kind == "generic" and path.name == FAIRSEQ_FILE and settings.get("mask_token") == "<mask>":
        kind = "XLMRoberta"  # The multilingual MiniLMs have XLM-R's file, and name no class for it.
    own = [(piece.piece, piece.score) for piece in proto.pieces]
    pieces, specials = _laid_out(own, kind, settings)
    names = [piece for piece, _ in pieces]
    unknown = names.index(next(piece.piece for piece in proto.pieces if piece.type == UNKNOWN))
    model: models.Model
    if trainer.model_type == UNIGRAM:
        model = models.Unigram(pieces, unknown, trainer.byte_fallback)
    else:
        model = _bpe(pieces, unknown, trainer.byte_fallback)

    if kind in ("XLMRoberta", "Camembert", "T5"):
        backend = _as_in_transformers(proto, model, kind == "T5" or settings.get("add_prefix_space", True))
    else:
        marks_first_word = kind == "generic" or settings.get("add_prefix_space", True)
        backend = convert(proto, model, _albert_steps(path, settings), mark_first_word=marks_first_word)
    if trainer.byte_fallback:
        backend.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        )
    controls = [piece.piece for piece in proto.pieces if piece.type in (CONTROL, UNKNOWN)]
    backend.add_special_tokens([special_token(x) for x in (*controls, *specials) if x in names])
    return backend


def convert(
    proto: Any, model: models.Model, first: Sequence[normalizers.Normalizer], *, mark_first_word: bool = True
) -> tokenizers.Tokenizer:
    """`model` under the file's rules for text, which come after the `first` ones."""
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
    """One space between words and none at the end. One at the start is the first word's mark."""
    return [normalizers.Replace(Regex(f"{space}+"), " "), normalizers.Replace(Regex(r" \z"), "")]


def special_token(content: str) -> AddedToken:
    """It absorbs the space before it, which would otherwise become a lone ▁."""
    return AddedToken(content, lstrip=True, special=True, normalized=False)


def _laid_out(own: Pieces, kind: Kind, settings: Settings) -> tuple[Pieces, list[str]]:
    """The pieces in the order of the model's ids, and the special tokens that it puts among them.

    fairseq starts every vocabulary with four tokens of its own, which moves all the file's ids.
    """
    before: list[str] = []
    after: list[str] = []
    if kind == "XLMRoberta":
        before, own, after = ["<s>", "<pad>", "</s>", "<unk>"], own[3:], ["<mask>"]
    elif kind == "Camembert":
        before, own, after = (
            ["<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>", "<unk>NOTUSED"],
            own[1:],
            ["<mask>"],
        )
    elif kind == "T5":
        after = [SENTINEL.format(n) for n in reversed(range(settings.get("extra_ids", 100)))]
    return [*((token, 0.0) for token in before), *own, *((token, 0.0) for token in after)], before + after


def _as_in_transformers(proto: Any, model: models.Model, marks_words: bool) -> tokenizers.Tokenizer:
    """With the rules of XLM-R's and T5's tokenizer.json, so that both files have one fingerprint."""
    backend, scheme = tokenizers.Tokenizer(model), "always" if marks_words else "never"
    if charsmap := proto.normalizer.precompiled_charsmap:
        backend.normalizer = normalizers.Precompiled(charsmap)
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
    )
    backend.decoder = decoders.Metaspace(prepend_scheme=scheme)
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


def _albert_steps(path: Path, settings: Settings) -> list[normalizers.Normalizer]:
    """ALBERT prepares the text outside its SentencePiece model, which alone would not know capitals."""
    is_albert = settings.kind == "Albert"
    steps: list[normalizers.Normalizer] = []
    if is_albert:
        steps += [normalizers.Replace("``", '"'), normalizers.Replace("''", '"')]
    if not settings.get("keep_accents", not is_albert):
        steps += [normalizers.NFKD(), normalizers.StripAccents()]
    if settings.get("do_lower_case", is_albert):
        steps.append(normalizers.Lowercase())
    if steps:
        log.info("The config beside %s asks for case or accents to be changed before it is used.", path.name)
    return steps
