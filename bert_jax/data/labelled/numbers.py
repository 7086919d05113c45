"""Reads labels that are numbers, with the decimal mark of their column."""

from typing import ClassVar

from bert_jax.data.labelled.cells import BadRecordError, Record, as_number, decimal_marks
from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.reading import Reader, Records


class NumberReader(Reader):
    no_number: ClassVar[str] = "has the label `{}`, which is no number. For classes, use --task classify."

    def open(self, columns: Columns, records: Records) -> Records:
        records = super().open(columns, records)
        self._has_numbers = False  # They are no classes, and `label` refuses whatever is not a number.
        if self.labelled:
            records = list(records)
            cells = (record.get(self.label_columns[0]) for _, record in records)
            self._marks = decimal_marks(cells, self.config.text.decimal)
        return records

    def label(self, record: Record, parts: tuple[str, ...]) -> float:
        text, column = super().label(record, parts), self.label_columns[0]
        if (number := as_number(record[column], column, self._marks)) is None:
            raise BadRecordError(self.no_number.format(text))
        return number
