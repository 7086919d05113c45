"""How well a tokenizer suits some text: its unknown rate, and its tokens for a word."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from bert_jax.errors import InputError
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.unknown import MUCH, MULTILINGUAL, SETTING, explain_loss, lacking, lost_text

log = logging.getLogger(__name__)

_HIGH_UNKNOWN_RATE, _HIGH_LOST_SHARE = 0.01, 0.03
_WORST_KEPT = 10


class TokenizerStats(BaseModel):
    characters: int = 0
    words: int = 0  # Runs of characters between spaces.
    word_characters: int = 0
    tokens: int = 0
    unknown_tokens: int = 0
    unknown_characters: Counter[str] = Counter()
    lost_characters: int = 0  # Those behind unknown tokens, and those that left no token.

    @classmethod
    def measure(
        cls, tokenizer: Tokenizer, texts: Sequence[str], encoded: Sequence[list[int]]
    ) -> "TokenizerStats":
        lost = Counter("".join(lost_text(tokenizer, texts, encoded)))
        words, unknown = [word for text in texts for word in text.split()], tokenizer.unk_id
        return cls(
            characters=sum(map(len, texts)),
            words=len(words),
            word_characters=sum(map(len, words)),
            tokens=sum(map(len, encoded)),
            unknown_tokens=0 if unknown is None else sum(ids.count(unknown) for ids in encoded),
            unknown_characters=lacking(tokenizer, lost),
            lost_characters=lost.total(),
        )

    @property
    def lost_share(self) -> float:
        return self.lost_characters / max(self.word_characters, 1)

    def refuse_if_much_is_lost(self) -> None:
        if self.lost_share > MUCH:
            raise InputError(
                f"The tokenizer cannot read {self.lost_share:.0%} of this text. "
                f"{explain_loss(self.unknown_characters)} Use a multilingual model, such as {MULTILINGUAL}, "
                "or train a tokenizer on this text with `bert-jax tokenizer train`, and give it to a model "
                f"with `bert-jax vocabulary`. To go on all the same, set {SETTING}=true."
            )

    def add(self, other: "TokenizerStats") -> None:
        for name, count in other:
            setattr(self, name, getattr(self, name) + count)

    def summary(self) -> dict[str, Any]:
        worst = sorted(self.unknown_characters.items(), key=lambda entry: (-entry[1], entry[0]))
        return {
            "words": self.words,
            "unknown_rate": self.unknown_tokens / max(self.tokens, 1),
            "lost_share": self.lost_share,
            "tokens_per_word": self.tokens / max(self.words, 1),
            "characters_per_token": self.characters / max(self.tokens, 1),
            "worst_characters": [
                {"character": c, "name": unicodedata.name(c, f"U+{ord(c):04X}"), "count": count}
                for c, count in worst[:_WORST_KEPT]
            ],
        }


def warn_if_unsuited(summary: dict[str, Any]) -> None:
    """One unknown token can stand for many characters, and a character can be lost with no such token."""
    rate, lost = summary["unknown_rate"], summary["lost_share"]
    if rate > _HIGH_UNKNOWN_RATE or lost > _HIGH_LOST_SHARE:
        worst = " ".join(entry["character"] for entry in summary["worst_characters"])
        log.warning(
            "%.1f%% of the tokens are unknown and %.1f%% of the characters are lost, so this tokenizer does "
            "not suit the text.%s Train one on it with `bert-jax tokenizer train`.",
            100 * rate,
            100 * lost,
            f" The commonest characters that it lacks: {worst}." if worst else "",
        )
