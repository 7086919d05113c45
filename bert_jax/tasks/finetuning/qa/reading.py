"""Reads questions: SQuAD's nested JSON, or a record for each question."""

from typing import Any

from bert_jax.data.labelled.cells import BadRecordError, Record, as_text, is_missing
from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.reading import Reader, Records
from bert_jax.data.readers import ReadContext, TableHints, Text, delimited
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.fields import TITLES
from bert_jax.tasks.finetuning.qa.answers import Answer, listed, located
from bert_jax.tokenization.tokenizer import LONGEST_INPUT

_ANSWERS = "answers", "answer", "answer_text"
_SQUAD_FIELDS = dict.fromkeys(("question", "context", "answers"))


class QuestionReader(Reader):
    hints = TableHints(names=("question", "query", "context", "passage", *_ANSWERS))

    def as_record(self, value: Any) -> Record:
        is_pair = isinstance(value, list | tuple) and len(value) == 2
        return {"question": value[0], "context": value[1]} if is_pair else super().as_record(value)

    def open(self, columns: Columns, records: Records) -> Records:
        if "paragraphs" in columns.names:
            records = _unnested(columns, records)
            columns = Columns(columns.reading, columns.settings, [_SQUAD_FIELDS])
        first, second = self.trained_on[:1], self.trained_on[1:]
        question = columns.required("text_column", "`question` column", *first, "question", "query")
        context = columns.required("second_column", "`context` column", *second, "context", "passage", "text")
        if self.labelled:
            self._answers = columns.required("label_column", "`answers` column", *_ANSWERS)
        self.text_columns, self._start = (question, context), columns.named("answer_start", "start")
        if not columns.remembered(self.trained_on):
            answers = [name for name in columns.names if "answer" in name.lower()]
            others = [*answers, columns.named(*TITLES), *self.columns_read()]
            columns.refuse_unread(self.text_columns, others, "Move it into the context or the question")
        columns.describe(question=question, context=context)
        return self._questions(columns, records) if self.labelled and not under_earlier_rules() else records

    def _questions(self, columns: Columns, records: Records) -> Records:
        """A row of totals or units would otherwise teach the model that some questions have no answer."""
        for location, record in records:
            cells = (record.get(name, "absent") for name in (self.text_columns[1], self._answers))
            if all(is_missing(cell) or not str(cell).strip() for cell in cells):
                columns.reading.warn("has no context and no answer, so it is left out.", location)
            else:
                yield location, record

    def columns_read(self) -> list[str]:
        return [*self.text_columns, *([self._answers] if self.labelled else [])]

    def read_text(self, reading: ReadContext, text: Text) -> Records:
        return delimited.records(reading, text)

    def parts(self, record: Record) -> tuple[str, ...]:
        if len((parts := super().parts(record))[1]) > LONGEST_INPUT:
            raise BadRecordError(f"has a context past the limit of {LONGEST_INPUT:,} characters. Split it.")
        return parts

    def label(self, record: Record, parts: tuple[str, ...]) -> list[Answer]:
        if self._answers not in record:
            raise BadRecordError(f"has no `{self._answers}`. Give an empty list where there is no answer.")
        given = listed(record[self._answers], record.get(self._start or ""))
        return [located(parts[1], as_text(text, self._answers), at) for text, at in given]


def _unnested(columns: Columns, articles: Records) -> Records:
    for location, article in articles:
        try:
            for paragraph in article["paragraphs"]:
                for number, question in enumerate(paragraph["qas"], 1):
                    where = f"{location}, question {question.get('id', number)}"
                    yield where, question | {"context": paragraph["context"]}
        except (AttributeError, KeyError, TypeError) as error:
            problem = "is not laid out as SQuAD is. Each of `paragraphs` needs a `context` and a list `qas`."
            raise columns.reading.refusal(problem, location) from error
