"""Reads a set of labels from each record."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from bert_jax.data.labelled.cells import (
    BadRecordError,
    Record,
    as_label,
    as_list,
    as_number,
    cell,
    without_zero_fraction,
)
from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.reading import Reader, Records
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.grid import ERROR_CELLS

log = logging.getLogger(__name__)

_LIST_COLUMNS = "labels", "label", "tags", "categories", "classes", "topics"
_YES, _NO = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n")


class LabelSetReader(Reader):
    """Reads one column of label sets, or a 0/1 column for each label."""

    def open(self, columns: Columns, records: Records) -> Records:
        if columns.settings.label_column is None and (named := columns.named(*_LIST_COLUMNS)):
            # Long lists of labels would otherwise pass for a second text.
            columns.settings = columns.settings.model_copy(update={"label_column": named})
        return super().open(columns, records)

    def find_labels(self, columns: Columns) -> list[str]:
        names = self._find(columns)
        present = {name.casefold() for name in names}
        if len(names) > 1 and (absent := [x for x in self.labels if x.casefold() not in present]):
            raise columns.reading.refusal(f"has no 0/1 column for the label `{absent[0]}`. Add it.")
        # A blank means "no" only in a column that has no other way to say it.
        self._explicit = {name for name in names if set(_NO) & set(_flags(columns, name))}
        self._width = _multi_hot_width(columns, names[0])
        return names

    def label(self, record: Record, parts: tuple[str, ...]) -> tuple[str, ...]:
        if len(columns := self.label_columns) > 1:
            return tuple(sorted(name for name in columns if self._is_set(record, name)))
        items = _label_items(cell(record, columns[0]), columns[0])
        if self._width:
            items = list(map(without_zero_fraction, items))
            if len(items) != self._width or set(items) - {"0", "1"}:
                raise BadRecordError(f"lacks the list of {self._width} zeros and ones that the others have.")
            items = [str(index) for index, item in enumerate(items) if item == "1"]
        return tuple(sorted(set(items)))

    def _find(self, columns: Columns) -> list[str]:
        if (wanted := columns.settings.label_column) is not None:
            several = [columns.named(name) for name in wanted.split(",")]
            is_several = all(several) and not columns.named(wanted)
            return list(filter(None, several)) if is_several else super().find_labels(columns)
        indicators = indicator_columns(columns, self.text_columns)
        # Labels repeat and ids do not, which tells them apart where a file has no header.
        others = {name: columns.values(name) for name in columns.besides(*self.text_columns, *indicators)}
        others = {name: values for name, values in others.items() if len(set(values)) < len(values)}
        if not indicators:
            is_only_candidate = len(others) == 1 and min(others).isdigit()
            return list(others) if is_only_candidate else super().find_labels(columns)
        if rival := next((name for name, values in others.items() if holds_label_sets(set(values))), None):
            raise columns.reading.refusal(
                f"may have its labels in `{rival}` or in 0/1 columns. "
                f"Set task.label_column to {rival}, or to {','.join(indicators)}."
            )
        if binary := ", ".join(f"`{name}`" for name, values in others.items() if len(set(values)) == 2):
            log.warning(f"Not read as labels, since their two values are not 0 and 1: {binary}.")
        return indicators

    def _is_set(self, record: Record, column: str) -> bool:
        flag = _as_flag(value := as_label(record.get(column), column))
        if flag not in _YES + _NO and (value or column in self._explicit):
            found = f"`{value[:40]}`" if value else "nothing"
            raise BadRecordError(
                f"has {found} in `{column}`. Write 0 or 1, or if that column is no label, "
                "list those that are in task.label_column, with commas."
            )
        return flag in _YES


def _label_items(value: Any, column: str) -> list[str]:
    """From a list, a list saved as text, or text such as `a,b`, `a;b`, `a|b` or `[a, b]`."""
    # JSON would read the codes in `[250.0, 250.00]` as one number.
    has_codes = isinstance(value, str) and re.fullmatch(r"\[[\d., ]+\]", value) and not under_earlier_rules()
    if (items := None if has_codes else as_list(value)) is None:
        text = as_label(value, column)
        if text[:1] + text[-1:] == "{}" and ":" in text:
            raise BadRecordError(f"holds a dict in `{column}`. Give a list of labels.")
        if text[:1] + text[-1:] in ("[]", "()", "{}"):
            text = text[1:-1]
        parts = text.split() if re.fullmatch(r"[\d. ]+", text) else re.split(r"[,;|\n]", text)
        items = [re.sub(r"""^(['"])(.*)\1$""", r"\2", part.strip()) for part in parts]
    return [unicodedata.normalize("NFC", label) for item in items if (label := as_label(item, column))]


def indicator_columns(columns: Columns, texts: Sequence[str]) -> list[str]:
    """Two or more columns that hold mostly flags. A stray value is then refused, not its column dropped."""
    flags = {name: list(filter(None, _flags(columns, name))) for name in columns.besides(*texts)}
    errors = () if under_earlier_rules() else ERROR_CELLS

    def holds_flags(cells: list[str]) -> bool:
        return sum(x in _YES + _NO or x.upper() in errors for x in cells) >= 0.75 * len(cells)

    found = [name for name, cells in flags.items() if holds_flags(cells)]
    return found if sum(bool(flags[name]) for name in found) > 1 else []


def holds_label_sets(cells: Collection[str]) -> bool:
    """Whether these distinct cells combine the same labels. `Arts, Culture` and 4,5 alone do not."""
    items = {x: [part.strip("'\"[] ") for part in re.split("[,;|]", x)] for x in cells}
    several = [x for x in cells if len(items[x]) > 1]
    if all(re.fullmatch(r"-?\d*,\d+", x) for x in several):
        return False
    uses = Counter(item for of_cell in items.values() for item in set(of_cell))
    combined = [x for x in several if x.startswith("[") or all(uses[item] > 1 for item in items[x])]
    return 2 * len(combined) >= len(several)


def _flags(columns: Columns, name: str) -> list[str]:
    return ["" if x in ("None", "nan") else _as_flag(x.strip()) for x in columns.values(name)]


def _as_flag(text: str) -> str:
    """0 and 1 may be written as any number is, such as `1.0` or `1E+00`."""
    with suppress(BadRecordError):
        if len(text) < 10 and text not in ("0", "1") and (number := as_number(text, "", set())) in (0, 1):
            return f"{number:g}"
    return without_zero_fraction(text).lower()


def _multi_hot_width(columns: Columns, name: str) -> int:
    """The length of the column's lists if they hold a 0 or 1 for each label, as transformers takes them."""
    rows = [re.findall(r"[^\s,;|\[\]()]+", re.sub(r"\.0*\b|\.(?!\d)", "", x)) for x in columns.values(name)]
    binary = [row for row in rows if set(row) <= {"0", "1"} and len(set(row)) < len(row)]
    return Counter(map(len, binary)).most_common(1)[0][0] if 4 * len(binary) > len(rows) else 0
