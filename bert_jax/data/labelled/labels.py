"""Between the names of classes and their numbers."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from bert_jax.data.labelled.cells import without_zero_fraction
from bert_jax.errors import InputError

log = logging.getLogger(__name__)

_MOST_LISTED = 20
NO_LABEL = "-1", "-"  # As Hugging Face's datasets and SNLI mark a row that has no label.


def ordered(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers by their value, and names by the alphabet."""
    distinct = sorted(set(names))
    return tuple(sorted(distinct, key=_as_integer) if all(map(_is_integer, distinct)) else distinct)


def distinct_classes(labels: Iterable[str]) -> tuple[str, ...]:
    """Labels that differ only in case, spaces or a final point are one class, as most often spelled."""
    counts, spellings = Counter(labels), dict[str, str]()
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings.setdefault(folded(label), label)
    if alike := [" and ".join(sorted(group)) for group in _by_value(counts).values() if len(group) > 1]:
        log.warning(
            f"These labels spell one number in several ways, and stay separate classes: {listed(alike)}. "
            "If they are one class, spell them alike."
        )
    return ordered(spellings.values() if len(spellings) > 1 else counts)


def folded(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return text.removesuffix(".") or text


def are_numbers(labels: Iterable[str]) -> bool:
    """Whether these classes have no names. transformers calls such classes LABEL_0, LABEL_1 and so on."""
    return all(_is_integer(label.removeprefix("LABEL_")) for label in labels)


def listed(items: Sequence[str]) -> str:
    return ", ".join(items[:_MOST_LISTED]) + (", ..." if len(items) > _MOST_LISTED else "")


def unlabelled_marks(counts: Mapping[str, int], classes: Sequence[str]) -> set[str]:
    """Which of -1 and `-` mark a row with no label. Without known `classes`, either may be a real class."""
    marks = {label for label in counts if without_zero_fraction(label) in NO_LABEL}
    if classes:
        return {mark for mark in marks if without_zero_fraction(mark) not in _by_value(classes)}
    others, rows = counts.keys() - marks, sum(counts.values())
    if not others:
        return marks
    # The classes are -1 and 1, + and -, or a scale around 0.
    if len(others) == 1 or "-2" in _by_value(others):
        return set()
    few = max(rows / 10, min(rows / 5, 10))
    return {mark for mark in marks if counts[mark] <= few}


class LabelIds(dict[str, int]):
    """A model's class for each label of a file, which may give numbers, or write names in another case.

    `names` are those of the class numbers: of the file's, or of the model's if it has only numbers.
    """

    def __init__(self, labels: Sequence[str], names: Sequence[str] = ()) -> None:
        super().__init__({label: n for n, label in enumerate(labels)})
        self._labels, self._is_named = labels, bool(names)
        self._numbers: dict[str, int] = {}
        self._values = _by_value(labels)
        if are_numbers(labels):
            numbered = {without_zero_fraction(x.removeprefix("LABEL_")): n for n, x in enumerate(labels)}
            numbered = numbered if len(numbered) == len(labels) else {}
            named = {name: numbered[str(n)] for n, name in enumerate(names) if str(n) in numbered}
            self.update(numbered | (named if not are_numbers(names) else {}) | self)
        spellings = {folded(label): n for label, n in self.items()}
        self._spellings = spellings if len(spellings) == len(self) else {}
        if not are_numbers(labels) and not any(map(_is_integer, labels)):
            found = {str(n): self._find(name) for n, name in enumerate(names or labels)}
            self._numbers = {number: n for number, n in found.items() if n is not None}
            self.update(self._numbers)

    def of(self, label: str, location: str) -> int:
        if (found := self._find(label)) is None:
            fix = "Correct it, or train with examples of it."
            if _is_integer(label) and not are_numbers(self._labels):
                fix = "Class numbers count from 0, and task.labels names them in their order."
            elif are_numbers(self._labels) and not _is_integer(label):
                fix = "Name the model's class numbers in their order, with task.labels."
            raise InputError(
                f"{location}, has the label `{label}`, which is not among the model's classes: "
                f"{listed(self._labels)}. {fix}"
            )
        if without_zero_fraction(label) in self._numbers:
            self._show_numbers()
        self[label] = found
        return found

    def _find(self, label: str) -> int | None:
        if label in self or folded(label) in self._spellings:
            return self[label] if label in self else self._spellings[folded(label)]
        # One file may have 1.0 where another has 1. That is one class, unless the model has both.
        alike = self._values.get(value := without_zero_fraction(label), [value])
        return self.get(alike[0]) if len(alike) == 1 else None

    def _show_numbers(self) -> None:
        read = listed([f"{number} = {self._labels[n]}" for number, n in self._numbers.items()])
        self._numbers = {}  # Once is enough.
        if self._is_named:
            log.info(f"Class numbers are read as {read}.")
        else:
            log.warning(
                f"Class numbers are read in the model's order: {read}. "
                "If the file numbers them otherwise, list the names in its order in task.labels."
            )


def _is_integer(name: str) -> bool:
    return without_zero_fraction(name).removeprefix("-").isdecimal()


def _as_integer(name: str) -> int:
    return int(without_zero_fraction(name))


def _by_value(labels: Iterable[str]) -> dict[str, list[str]]:
    """The labels that spell each whole number. Any other label stands alone."""
    groups: dict[str, list[str]] = {}
    for label in labels:
        groups.setdefault(without_zero_fraction(label), []).append(label)
    return groups
