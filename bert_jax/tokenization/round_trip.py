"""Checks that targets survive encoding and decoding, and adds the characters that a vocabulary lacks."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from bert_jax.errors import InputError
from bert_jax.tokenization.pieces import inner_prefix, with_pieces
from bert_jax.tokenization.tokenizer import Tokenizer
from bert_jax.tokenization.unknown import MOST, MUCH, SETTING, lacking, lost_text, name_characters

log = logging.getLogger(__name__)

_TEXTS_AT_ONCE = 4096
_MOST_CHANGED = 0.02  # As a share of the targets. A stray character in a large set spoils nothing.
_CONTEXT = 20  # The characters that a message shows on each side of a change.
_TYPOGRAPHIC_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f]")
_WITHOUT_MEANING = re.compile("[\u00ad\u200b\u200e\u200f\ufeff]")


class Change(NamedTuple):
    location: str
    before: str
    after: str

    @property
    def is_typographic(self) -> bool:
        """Whether only a run of spaces or a variant form changed, such as an ellipsis to three stops."""
        before, after = (
            re.sub(" +", " ", unicodedata.normalize("NFKC", x)) for x in (self.before, self.after)
        )
        return before == after

    def __str__(self) -> str:
        place = sum(takewhile(bool, map(str.__eq__, self.before, self.after)))
        window = slice(max(place - _CONTEXT, 0), place + _CONTEXT)
        return f"{self.location}, where {self.before[window]!r} becomes {self.after[window]!r}"


def check_targets(
    tokenizer: Tokenizer, targets: Sequence[tuple[str, str]], model: str, *, allowed: bool
) -> None:
    """Refuses targets that the tokenizer would change. Each target is a pair of its location and text."""
    changes = sorted(_changes(tokenizer.for_targets, targets), key=lambda change: change.is_typographic)
    if not changes:
        return
    lost = Counter[str]()
    for change in changes:
        lost.update(Counter(change.before) - Counter(change.after))
    how = f"loses or rewrites {name_characters(lost)}" if lost else "adds spaces"
    found = (
        f"{model} cannot write {len(changes):,} of the {len(targets):,} training targets as they are, since "
        f"its tokenizer {how}. The first: {changes[0]}."
    )
    serious = sum(not change.is_typographic for change in changes)
    if not allowed and (serious > _MOST_CHANGED * len(targets) or len(changes) > max(MUCH * len(targets), 1)):
        raise InputError(
            f"{found} Use a model with a byte-level tokenizer, such as facebook/bart-base, or change the "
            f"targets. To train on them as the tokenizer changes them, set {SETTING}=true."
        )
    log.warning(found)


def missing_characters(tokenizer: Tokenizer, texts: Sequence[str]) -> Counter[str]:
    """As `lacking_characters`, but none if most of the text is unknown: fine-tuning teaches no new script."""
    missing = lacking_characters(tokenizer.for_targets, texts)
    letters = sum(count for character, count in missing.items() if character.isalpha())
    return Counter() if letters > MOST * sum(sum(map(str.isalpha, text)) for text in texts) else missing


def lacking_characters(tokenizer: Tokenizer, texts: Sequence[str]) -> Counter[str]:
    """The characters of the texts that the vocabulary lacks, after normalisation."""
    lost = Counter[str]()
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        some = texts[start : start + _TEXTS_AT_ONCE]
        lost.update("".join(lost_text(tokenizer, some, tokenizer.encode_inputs(some))))
    # Whole texts are normalised, because a letter and the accent after it may become one character.
    affected = (text for text in texts if not lost.keys().isdisjoint(text))
    characters = Counter[str]()
    for text in affected:
        characters.update(tokenizer.normalize(text))
    return lacking(tokenizer, characters)


def with_characters(tokenizer: Tokenizer, characters: Sequence[str]) -> Tokenizer:
    """Each character becomes a piece, with an id after all the others. Text without them keeps its ids."""
    spec, known = tokenizer.spec(), tokenizer.get_vocab()
    prefixes = "", inner_prefix(spec)
    pieces = (prefix + character for character in characters for prefix in prefixes)
    return with_pieces(tokenizer, spec, {piece: () for piece in pieces if piece not in known})


def _changes(tokenizer: Tokenizer, targets: Sequence[tuple[str, str]]) -> Iterator[Change]:
    for start in range(0, len(targets), _TEXTS_AT_ONCE):
        some = targets[start : start + _TEXTS_AT_ONCE]
        for (location, text), ids in zip(some, tokenizer.encode_inputs(x for _, x in some), strict=True):
            if (written := tokenizer.text(ids)) != text and _plain(written) != _plain(text):
                yield Change(location, _plain(text), _plain(written))


def _plain(text: str) -> str:
    """The text without the differences that no reader can see."""
    spaced = _TYPOGRAPHIC_SPACES.sub(" ", _WITHOUT_MEANING.sub("", text))
    return unicodedata.normalize("NFC", spaced).strip()
