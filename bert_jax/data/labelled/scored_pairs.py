"""Pairs of texts, each with a number that says how alike they are."""

from contextlib import suppress
from dataclasses import dataclass

from bert_jax.config import Config
from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.numbers import NumberReader
from bert_jax.data.labelled.reading import Data, Records
from bert_jax.data.readers import ReadContext, Text, tables
from bert_jax.data.readers.fields import choose_field
from bert_jax.errors import InputError


class NotPairsError(InputError):
    """The data is of another kind, as opposed to scored pairs with a fault."""


def read_scored_pairs(config: Config, data: Data, *, unless_corpus: bool) -> list[Example]:
    """With `unless_corpus`, records in which pretraining would find its one text are not pairs."""
    reader = _PairReader(config, labelled=True, unless_corpus=unless_corpus)
    try:
        examples = list(reader(data))
    except InputError as error:
        raise error if reader.found else NotPairsError(error) from None
    if not examples:
        raise NotPairsError("There are no examples to score. Give them as --data.")
    return examples


@dataclass
class _PairReader(NumberReader):
    no_number = "has the score `{}`, which is no number. Correct it."

    unless_corpus: bool = False
    found: bool = False

    def open(self, columns: Columns, records: Records) -> Records:
        if self.unless_corpus and _has_one_text(columns):
            raise columns.reading.refusal("is a corpus.")
        if len(texts := columns.texts(())) != 2:
            raise columns.reading.refusal("has one text in each record, and not a pair.")
        label = columns.label(texts)
        if not any(character.isdigit() for value in columns.values(label) for character in value):
            raise columns.refusal(f"has no numbers in `{label}`", "label_column")
        self.found = True
        return super().open(columns, records)

    def read_text(self, reading: ReadContext, text: Text) -> Records:
        return tables.text_records(reading, text)


def _has_one_text(columns: Columns) -> bool:
    with suppress(InputError):
        return bool(choose_field(columns.reading, columns.sample))
    return False
