"""Measures the text that a tokenizer loses, and refuses data of which it loses much.

The measure is in characters, because one unknown token can stand for a whole sentence, and because some
tokenizers drop a character without leaving any token. Folded case, stripped accents and invisible characters
are no loss, since the model was trained without them.
"""

import logging
import re
import unicodedata
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from bert_jax.errors import InputError
from bert_jax.tokenization.tokenizer import Tokenizer

log = logging.getLogger(__name__)

SETTING = "text.allow_unknown"
MULTILINGUAL = "FacebookAI/xlm-roberta-base"
MUCH = 0.2  # A text that loses more is marked, and data that loses more on average is refused.
MOST = 0.5  # A text that loses more is unreadable.

# In fewer texts, one foreign name or one foreign row can be a fifth of all, so the limit is MOST.
_FEW_TEXTS = 10
_CHARACTERS_MEASURED = 20_000  # In each text. This bounds the time that a huge record takes.
_CHARACTERS_NAMED = 8
_NOT_LETTERS = re.compile(r"[\W_]+")
_SPACES = {"\n": "line breaks", "\r": "carriage returns", "\t": "tabs", " ": "spaces"}
_INVISIBLE = "Cc", "Cf", "Zs", "Zl", "Zp"
_dropped: "weakref.WeakKeyDictionary[Tokenizer, dict[str, bool]]" = weakref.WeakKeyDictionary()


def is_blank(text: str) -> bool:
    """Whether the text has only spaces and invisible characters."""
    return all(unicodedata.category(character) in _INVISIBLE for character in text)


def lost_text(tokenizer: Tokenizer, texts: Sequence[str], encoded: Sequence[list[int]]) -> list[str]:
    """For each text with its ids, the characters that became an unknown token or no token."""
    dropped = _dropped_among(tokenizer, set("".join(texts)))
    lost = ["".join(filter(dropped.__contains__, text)) if dropped else "" for text in texts]
    affected = [n for n, ids in enumerate(encoded) if tokenizer.unk_id in ids]
    if not affected:
        return lost
    for n, (ids, spans) in zip(affected, tokenizer.encode_spans([texts[n] for n in affected]), strict=True):
        # A character that the normaliser expands can lie behind several tokens.
        places = {
            p for id_, span in zip(ids, spans, strict=True) if id_ == tokenizer.unk_id for p in range(*span)
        }
        characters = (texts[n][place] for place in sorted(places))
        lost[n] += "".join(c for c in characters if c not in dropped and not c.isspace())
    return lost


def lacking(tokenizer: Tokenizer, lost: Counter[str]) -> Counter[str]:
    """The lost characters that the vocabulary lacks. The others were only in a word with such a one."""
    dropped = _dropped_among(tokenizer, lost)
    # Doubled, because WordPiece may know a character only at the start of a word.
    encoded = zip(lost, tokenizer.encode_batch(2 * character for character in lost), strict=True)
    return Counter({c: lost[c] for c, ids in encoded if tokenizer.unk_id in ids or c in dropped})


def name_characters(counts: Counter[str]) -> str:
    """Lists the commonest characters, for a message."""
    shown = [
        _SPACES.get(c) or (c if c.isprintable() and unicodedata.category(c)[0] != "M" else f"U+{ord(c):04X}")
        for c, _ in counts.most_common(_CHARACTERS_NAMED)
    ]
    more = len(counts) - len(shown)
    return " ".join(shown) + (f" and {more:,} more" if more else "")


def explain_loss(missing: Counter[str]) -> str:
    """A sentence on the characters that a vocabulary lacks, with their script if most share one."""
    if not missing:
        return "Its vocabulary cannot spell these words, or they run on too long without a space."
    if 2 * sum(count for c, count in missing.items() if "\u0300" <= c <= "\u036f") > missing.total():
        return (
            f"Its vocabulary lacks {name_characters(missing)}, which are mostly accents that the text stores "
            "apart from their letters, so normalising the text to NFC may be enough."
        )
    scripts = Counter[str]()
    for character, count in missing.items():
        if character.isalpha():
            scripts[unicodedata.name(character, "").partition(" ")[0]] += count
    script, count = (scripts.most_common(1) or [("", 0)])[0]
    name = "Chinese characters" if script == "CJK" else script.title()
    mostly = f" (mostly {name})" if name and 2 * count > missing.total() else ""
    return f"Its vocabulary lacks {name_characters(missing)}{mostly}."


@dataclass
class UnknownText:
    """A running count of what a tokenizer loses of some inputs."""

    tokenizer: Tokenizer
    model: str  # The model's name, for messages.
    what: str  # What messages call the inputs, in the plural.
    inputs: int = 0
    marked: int = 0
    first_marked: str = ""
    total_share: float = 0.0
    lost: Counter[str] = field(default_factory=Counter)

    def add(self, inputs: Sequence[Sequence[str]], locations: Sequence[str]) -> list[float]:
        """Returns the share of each input that is lost. A pair gets the share of its worse text."""
        texts = [text[:_CHARACTERS_MEASURED] for parts in inputs for text in parts]
        lost = lost_text(self.tokenizer, texts, self.tokenizer.encode_inputs(texts))
        self.lost.update("".join(lost))
        of_texts = map(_share, texts, lost)
        shares = [max([next(of_texts) for _ in parts], default=0.0) for parts in inputs]
        marked = [where for where, share in zip(locations, shares, strict=True) if share > MUCH]
        self.first_marked = self.first_marked or next(iter(marked), "")
        self.inputs += sum(not all(map(is_blank, parts)) for parts in inputs)
        self.marked += len(marked)
        self.total_share += sum(shares)
        return shares

    def refuse_if_much(self, advice: str, *, repeats: bool = False) -> None:
        """`advice` names a model that would read the text, as a sentence with no full stop.

        Where a text `repeats` in many inputs, a few texts can be much of them, so the limit is MOST.
        """
        share = self.total_share / max(self.inputs, 1)
        if share > (MUCH if self.inputs >= _FEW_TEXTS and not repeats else MOST):
            raise InputError(
                f"{self.model} cannot read {share:.0%} of the text in the {self.what}, so the results would "
                f"mean little. {self._cause()} {advice}. To go on all the same, set {SETTING}=true."
            )

    def report(self) -> None:
        if self.marked:
            first = f" The first: {self.first_marked}." if self.first_marked else ""
            log.warning(
                f"{self.model} cannot read much of the text in {self.marked:,} of the {self.inputs:,} "
                f"{self.what}. {self._cause()}{first}"
            )
        elif self.lost:
            count = self.lost.total()
            log.info(f"{self.model} cannot read {count:,} character(s) of the {self.what}. {self._cause()}")

    def _cause(self) -> str:
        return explain_loss(lacking(self.tokenizer, self.lost))


def _share(text: str, lost: str) -> float:
    """The lost share of the letters and digits, so that emoji count only in a text that has nothing else."""
    if not lost:
        return 0.0
    if letters := len(_NOT_LETTERS.sub("", text)):
        return len(_NOT_LETTERS.sub("", lost)) / letters
    return len(lost) / len("".join(text.split()))


def _dropped_among(tokenizer: Tokenizer, characters: Iterable[str]) -> set[str]:
    """The visible characters that leave no token, as in a BPE model that has no unknown token."""
    known, asked = _dropped.setdefault(tokenizer, {}), set(characters)
    new = list(asked - known.keys())
    for character, ids in zip(new, tokenizer.encode_batch(new) if new else (), strict=True):
        # Accents are stripped on purpose, and NFKC turns one that stands alone into a space and a mark.
        is_accent = unicodedata.category(character) in ("Mn", "Mc", "Me", "Sk")
        known[character] = not (is_accent or is_blank(character) or tokenizer.decode(ids).strip())
    return {character for character in asked if known[character]}
