"""Finds the columns that hold the text and the label: by a setting, by their names, or by their content."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from bert_jax.config import TaskConfig
from bert_jax.data.readers import Reading
from bert_jax.errors import InputError

_PAIRS = (
    *(("sentence1", "sentence2"), ("text1", "text2"), ("texta", "textb"), ("sentencea", "sentenceb")),
    *(("text", "textpair"), ("premise", "hypothesis"), ("question1", "question2"), ("1string", "2string")),
    *(("question", "sentence"), ("question", "passage"), ("query", "passage")),
)
_LABELS = (
    *("label", "goldlabel", "labels", "class", "target", "category", "sentiment"),
    *("quality", "isduplicate", "score", "similarity", "rating", "y"),
)
_IDENTIFIER = re.compile(r"(.*[\W_])?(id|idx|index|uid|guid)|(unnamed.*)?", re.IGNORECASE)
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)


class Columns:
    def __init__(self, reading: Reading, sample: Sequence[Mapping[str, Any]]) -> None:
        self.reading, self.sample = reading, sample
        self.names = list(dict.fromkeys(name for record in sample for name in record))

    def named(self, *wanted: str) -> str | None:
        """The first of these that is there, whatever its case and punctuation."""
        plain = {_plain(name): name for name in reversed(self.names)}
        return next((w if w in self.names else plain[_plain(w)] for w in wanted if _plain(w) in plain), None)

    def chosen(self, settings: TaskConfig, key: str, *usual: str) -> str | None:
        """The column that `task.KEY` sets, or else one with a usual name."""
        if (wanted := getattr(settings, key)) is None:
            return self.named(*usual)
        if (found := self.named(wanted)) is None:
            raise self.refusal(f"has no `{wanted}` column", key)
        return found

    def texts(self, settings: TaskConfig, trained_on: Sequence[str]) -> tuple[str, ...]:
        """One column, or the two of a pair."""
        first, second = self.chosen(settings, "text_column"), self.chosen(settings, "second_column")
        if first is not None:
            return (first,) if second is None else (first, second)
        if second is not None:
            raise InputError("task.second_column is set, so set task.text_column too.")
        known = [] if any(map(str.isdigit, trained_on)) else [trained_on]  # Numbers shift with the label's.
        for names in (*known, *_PAIRS, ("text",), ("sentence",)):
            if names and all(found := [self.named(name) for name in names]):
                return tuple(filter(None, found))
        others = [n for n in self.names if n != settings.label_column and not _IDENTIFIER.fullmatch(n)]
        prose = others if len(others) == 1 else [name for name in others if self._is_prose(name)]
        if len(prose) not in (1, 2):
            raise self.refusal("does not make clear which column holds the text", "text_column")
        return tuple(prose)

    def label(self, settings: TaskConfig, texts: Sequence[str]) -> str:
        if (found := self.chosen(settings, "label_column", *_LABELS)) is not None and found not in texts:
            return found
        others = [name for name in self.names if name not in texts and not _IDENTIFIER.fullmatch(name)]
        if len(others) > 1 and all(map(str.isdigit, self.names)):  # No header, as in GLUE's CoLA.
            others = [name for name in others if all(map(_NUMBER.fullmatch, self._values(name)))]
        if len(others) != 1:
            raise self.refusal("does not make clear which column holds the label", "label_column")
        return others[0]

    def describe(self, roles: Mapping[str, Sequence[str]]) -> None:
        said = (f"the {role} in `{'` and `'.join(names)}`" for role, names in roles.items() if names)
        self.reading.describe(f"records with {', '.join(said)}")

    def refusal(self, problem: str, key: str) -> InputError:
        listed = ", ".join(f"`{name[:40]}`" for name in self.names[:20])
        return self.reading.refusal(f"{problem}. Set task.{key} to one of: {listed}.")

    def _values(self, name: str) -> list[str]:
        values = (record.get(name, "") for record in self.sample)
        return [
            value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values
        ]

    def _is_prose(self, name: str) -> bool:
        """Labels repeat, and addresses and dates have few words."""
        values = self._values(name)
        wordy = [len(value.split()) > 2 or (len(value) > 4 and not value.isascii()) for value in values]
        return sum(wordy) > len(values) / 2 and len(set(values)) > min(len(values) / 10, len(values) - 1)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
