"""Which pieces continue the word before them: the bounds that whole-word and span masking use."""

import re
import unicodedata
from collections.abc import Sequence

from bert_jax.tokenization.spec import Spec, steps

# Nothing marks a word's start in these scripts. Each piece counts as a word, or a sentence would be one.
_SCRIPTS_WITHOUT_SPACES = (
    "CJK",
    "IDEOGRAPHIC",
    "HIRAGANA",
    "KATAKANA",
    "HALFWIDTH KATAKANA",
    "THAI",
    "LAO",
    "KHMER",
    "MYANMAR",
    "TIBETAN",
)
_JOINERS = "\u200c\u200d"
_FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")

# A byte-level vocabulary writes printable bytes as themselves and numbers the others from U+0100.
_PRINTABLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + index): byte for index, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


def continuations(spec: Spec, pieces: Sequence[str]) -> list[bool]:
    model = spec["model"]
    if model["type"] == "WordLevel" or model.get("end_of_word_suffix"):
        return [False] * len(pieces)  # A piece does not tell what came before it.
    if prefix := model.get("continuing_subword_prefix"):
        rests = [piece[len(prefix) :] if piece.startswith(prefix) else "" for piece in pieces]
        return [bool(rest) and _joins(rest[0]) for rest in rests]
    if any(step["type"] == "ByteLevel" for step in steps(spec)):
        return [_bytes_join(bytes(_BYTE_OF.get(c, ord(" ")) for c in piece[:4])) for piece in pieces]
    return [
        _bytes_join(bytes.fromhex(byte[1]) if (byte := _FALLBACK_BYTE.fullmatch(piece)) else piece.encode())
        for piece in pieces
    ]


def _bytes_join(start: bytes) -> bool:
    if not start:
        return False
    if 0x80 <= start[0] < 0xC0:  # The middle of a character.
        return True
    # A piece may hold only the first bytes of a character. Any ending gives one from the same block.
    return _joins((start[:4] + b"\xb8\xa1\xa1").decode(errors="replace")[0])


def _joins(character: str) -> bool:
    """Whether a piece that has no word-start mark, and begins with this, belongs to the word before it."""
    category = unicodedata.category(character)[0]
    if category == "M" or character in _JOINERS:
        return True
    return category in "LN" and not unicodedata.name(character, "").startswith(_SCRIPTS_WITHOUT_SPACES)
