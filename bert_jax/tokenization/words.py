"""Which pieces continue the word before them: the bounds that masking and tagging use."""

import re
import unicodedata
from collections.abc import Sequence

from bert_jax.tokenization.spec import Spec, steps

Span = tuple[int, int]  # The first character, and one past the last.

# Nothing marks a word's start in these scripts. Each piece counts as a word, or a sentence would be one.
_SCRIPTS_WITHOUT_SPACES = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA"),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"),
)
_JOINERS = "\u200c\u200d"
FALLBACK_BYTE = re.compile(r"<0x([0-9A-F]{2})>")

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
        _bytes_join(bytes.fromhex(byte[1]) if (byte := FALLBACK_BYTE.fullmatch(piece)) else piece.encode())
        for piece in pieces
    ]


def word_spans(text: str, pieces: Sequence[Span], word_ids: Sequence[int | None] | None) -> list[Span]:
    """Joins pieces into words: by `word_ids`, or else where letters, digits and marks meet.

    Only WordPiece's word ids are usable: SentencePiece's words keep their punctuation, and GPT-2's end at
    every combining mark.
    """
    words: list[Span] = []
    for index, (start, end) in enumerate(pieces):
        while start < end and text[start].isspace():  # The span of some pieces includes the space before.
            start += 1
        if start == end:
            continue
        following = pieces[index + 1][0] if index + 1 < len(pieces) else len(text)
        while end < following and unicodedata.category(text[end])[0] == "M":
            end += 1  # An accent that the normalizer stripped or composed is in no piece.
        if not words or start < words[-1][1]:  # Two pieces may share a character.
            continues = bool(words)
        elif word_ids is not None:
            continues = word_ids[index] == word_ids[index - 1]
        else:
            continues = _is_inside_word(text, words[-1][1], start)
        if continues:
            words[-1] = words[-1][0], max(end, words[-1][1])
        else:
            words.append((start, end))
    return words


def splits_word(text: str, at: int) -> bool:
    """Whether a cut before this character falls inside a word, in a script that shows where words end."""
    return 0 < at < len(text) and _joins(text[at - 1]) and _joins(text[at])


def _is_inside_word(text: str, last_end: int, start: int) -> bool:
    if any(map(str.isspace, text[last_end:start])) or not _joins(text[start]):
        return False
    return _joins(text[last_end - 1]) or not text[start].isalnum()


def _bytes_join(start: bytes) -> bool:
    if not start:
        return False
    if 0x80 <= start[0] < 0xC0:  # The middle of a character.
        return True
    # A piece may hold only the first bytes of a character. Any ending gives one from the same block.
    return _joins((start[:4] + b"\xb8\xa1\xa1").decode(errors="replace")[0])


def _joins(character: str) -> bool:
    """Whether a piece that begins with this character, and has no word-start mark, continues a word."""
    category = unicodedata.category(character)[0]
    if category == "M" or character in _JOINERS:
        return True
    return category in "LN" and not unicodedata.name(character, "").startswith(_SCRIPTS_WITHOUT_SPACES)
