"""Finds the columns that hold the text and the label. The first of these that decides is taken:

1. A setting, such as task.text_column.
2. The columns on which the model was trained.
3. Usual names, in any letter case and punctuation.
4. The content: the one or two columns of prose are the text, and the one that remains is the label.
   Ids and dates are neither.

If none decides, or a further column of prose would be dropped, a question names the setting.
"""

import datetime
import re
from collections.abc import Iterable, Sequence

from bert_jax.config import TaskConfig
from bert_jax.data.labelled.cells import Record, columns_in
from bert_jax.data.readers import ReadContext
from bert_jax.data.readers.fields import OR_LINES, OR_SEVERAL, is_date, plain_name
from bert_jax.data.readers.prose import unread_prose
from bert_jax.errors import InputError

_PAIRS = (
    *(("sentence1", "sentence2"), ("text1", "text2"), ("texta", "textb"), ("sentencea", "sentenceb")),
    *(("text", "textpair"), ("premise", "hypothesis"), ("question1", "question2"), ("1string", "2string")),
    *(("question", "sentence"), ("question", "passage"), ("query", "passage")),
)
LABEL_NAMES = (
    *("label", "goldlabel", "labels", "class", "target", "category", "sentiment"),
    *("quality", "isduplicate", "score", "similarity", "rating", "y"),
)
_KEY = re.compile(r"(?i:(.*[\W_])?(id|uid|uuid|guid|docid|qid))|.*[a-z]I[dD]")
_IDENTIFIER = re.compile(rf"{_KEY.pattern}|(?i:(.*[\W_])?(idx|index)|(unnamed.*)?|__index_level_\d+__)")
_TIMES = datetime.date, datetime.time, datetime.timedelta
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)


class Columns:
    """The columns of one file, judged by a sample of its records."""

    def __init__(self, reading: ReadContext, settings: TaskConfig, sample: Sequence[Record]) -> None:
        self.reading, self.settings, self.sample = reading, settings, sample
        self.names = list(dict.fromkeys(name for record in sample for name in record))

    def named(self, *wanted: str) -> str | None:
        """The first of these that is there, whatever its case and punctuation."""
        plain = {plain_name(name): name for name in reversed(self.names)}
        found = (name if name in self.names else plain.get(plain_name(name)) for name in wanted)
        return next((name for name in found if name is not None), None)

    def chosen(self, key: str, *usual: str) -> str | None:
        """The column that `task.KEY` sets, or else one with a usual name."""
        if (wanted := getattr(self.settings, key)) is None:
            return self.named(*usual)
        if (found := self.named(wanted)) is None:
            raise self.refusal(f"has no `{wanted}` column", key)
        return found

    def joined(self, wanted: str) -> str | None:
        """The column of this name, or the several that it lists with commas, as one name for `text_in`."""
        if wanted in self.names:
            return wanted
        found = [self.named(name) for name in wanted.split(",")]
        return ",".join(filter(None, found)) if all(found) else self.named(wanted)

    def chosen_text(self, key: str) -> str | None:
        """The column that `task.KEY` sets, or the several that it joins."""
        wanted = getattr(self.settings, key)
        return wanted and (self.joined(wanted) or self.chosen(key))

    def remembered(self, trained_on: Sequence[str]) -> tuple[str, ...]:
        """The columns that the model was trained on, if this file has them all."""
        # Column numbers do not carry over, since a file without labels has fewer columns.
        found = [None if name.replace(",", "").isdigit() else self.joined(name) for name in trained_on]
        return tuple(filter(None, found)) if all(found) else ()

    def unread(self, used: Iterable[str | None]) -> list[str]:
        """The columns of prose besides these. There are none if the user chose the text's columns."""
        taken = [column for name in used if name for column in columns_in(name, self.names)]
        ids = [name for name in self.names if _KEY.fullmatch(name)]
        return [] if self.settings.text_column else unread_prose(self.reading, self.sample, taken + ids)

    def refuse_unread(self, texts: Sequence[str], others: Iterable[str | None], fix: str = "") -> None:
        """Asks about prose that is in neither `texts` nor `others`."""
        if not (unread := self.unread([*texts, *others])):
            return
        every = ",".join(name for name in self.names if name in (*columns_in(texts[0], self.names), *unread))
        second = f" task.second_column={texts[1]}" if len(texts) > 1 else ""
        fix = fix or f"Set task.text_column={every}{second} to join them as one text"
        raise self.reading.refusal(
            f"has text in `{'` and `'.join(unread)}` as well as in `{'` and `'.join(texts)}`. {fix}. To "
            f"leave it out, set task.text_column={texts[0]}{second}.{OR_LINES * self.reading.may_be_lines}"
        )

    def refuse_halves(self, texts: Sequence[str]) -> None:
        """Asks before lines with one comma or semicolon are read as pairs."""
        are_halves = self.reading.may_be_lines and [*texts] == self.names == ["1", "2"]
        if are_halves and not self.settings.text_column:
            raise self.reading.refusal(
                "has no header, and may have a pair of texts on each line. If so, set task.text_column=1 "
                f"task.second_column=2.{OR_LINES}"
            )

    def required(self, key: str, what: str, *usual: str) -> str:
        if (found := self.chosen(key, *usual)) is None:
            raise self.refusal(f"has no {what}", key)
        return found

    def texts(self, trained_on: Sequence[str]) -> tuple[str, ...]:
        """One column, or the two of a pair."""
        first, second = self.chosen_text("text_column"), self.chosen_text("second_column")
        if first is not None:
            return (first,) if second is None else (first, second)
        if second is not None:
            raise InputError("task.second_column is set, so set task.text_column too.")
        if known := self.remembered(trained_on):
            return known
        for names in (*_PAIRS, ("anchor", "positive"), ("text",), ("sentence",)):
            if all(found := [self.named(name) for name in names]):
                return tuple(filter(None, found))
        others = self.besides(self.named(self.settings.label_column) if self.settings.label_column else None)
        prose = others if len(others) == 1 else [name for name in others if self.is_prose(name)]
        if not prose and len(phrases := [name for name in others if self.is_prose(name, words=2)]) == 1:
            prose = phrases
        if len(prose) not in (1, 2):
            raise self.unclear_text("holds the text")
        return tuple(prose)

    def is_named_pair(self, texts: Sequence[str]) -> bool:
        """Whether the names of these two columns say that they are one input."""
        return tuple(map(plain_name, texts)) in _PAIRS

    def label(self, texts: Sequence[str]) -> str:
        if (found := self.chosen("label_column", *LABEL_NAMES)) is not None and found not in texts:
            return found
        others = self.besides(*texts)
        if len(others) > 1 and all(map(str.isdigit, self.names)):  # No header, as in GLUE's CoLA.
            others = [name for name in others if self.holds_numbers(name)]
        if len(others) != 1:
            raise self.refusal("does not make clear which column holds the label", "label_column")
        return others[0]

    def id(self) -> str | None:
        """`id` in any spelling, or else the only column such as `review_id`, if no value in it repeats."""
        if (found := self.named("id")) is not None:
            return found
        keys = [name for name in self.names if _KEY.fullmatch(name)]
        return keys[0] if len(keys) == 1 and len(set(self.values(keys[0]))) == len(self.sample) else None

    def besides(self, *taken: str | None) -> list[str]:
        """The other columns, without those that number the records or date them."""
        used = {column for name in taken if name is not None for column in columns_in(name, self.names)}
        others = [name for name in self.names if name not in used and not _IDENTIFIER.fullmatch(name)]
        return [name for name in others if not self._holds_times(name)]

    def describe(self, **roles: str | Sequence[str] | None) -> None:
        """Logs the column or columns that have each role."""
        joined = {role: x if isinstance(x, str) else "` and `".join(x) for role, x in roles.items() if x}
        said = (f"the {role} in `{names}`" for role, names in joined.items())
        self.reading.describe(f"records with {', '.join(said)}")

    def refusal(self, problem: str, key: str, more: str = "") -> InputError:
        listed = ", ".join(f"`{name[:40]}`" for name in self.names[:20])
        return self.reading.refusal(f"{problem}. Set task.{key} to one of: {listed}.{more}")

    def unclear_text(self, what: str) -> InputError:
        more = OR_SEVERAL + OR_LINES * self.reading.may_be_lines
        return self.refusal(f"does not make clear which column {what}", "text_column", more)

    def values(self, name: str) -> list[str]:
        cells = (record.get(name, "") for record in self.sample)
        return [cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in cells]

    def holds_numbers(self, name: str) -> bool:
        return all(map(_NUMBER.fullmatch, self.values(name)))

    def mostly_numbers(self, name: str) -> bool:
        return 2 * sum(bool(_NUMBER.fullmatch(value)) for value in self.values(name)) > len(self.sample)

    def _holds_times(self, name: str) -> bool:
        cells = [cell for record in self.sample if (cell := record.get(name)) not in (None, "")]
        return bool(cells) and all(is_date(x) if isinstance(x, str) else isinstance(x, _TIMES) for x in cells)

    def is_prose(self, name: str, words: int = 3) -> bool:
        """Labels repeat, and addresses and dates have few words."""
        values = self.values(name)
        wordy = (len(x.split(maxsplit=words)) >= words or (len(x) > 4 and not x.isascii()) for x in values)
        return sum(wordy) > len(values) / 2 and len(set(values)) > min(len(values) / 10, len(values) - 1)
