"""Reads questions: SQuAD's nested JSON, or a record for each question."""

import ast
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from bert_jax.downstream.columns import Columns
from bert_jax.downstream.examples import Example
from bert_jax.downstream.reading import BadRecordError, Reader, Record, as_text, each_example, text_in


class Answer(NamedTuple):
    text: str
    start: int  # A character of the context.


class QuestionReader(Reader):
    def as_record(self, value: Any) -> Record:
        is_pair = isinstance(value, list | tuple) and len(value) == 2
        return {"question": value[0], "context": value[1]} if is_pair else super().as_record(value)

    def examples(self, columns: Columns, records: Iterable[tuple[str, Record]]) -> Iterator[Example]:
        if "paragraphs" in columns.names:
            records = _unnested(columns, records)
            columns = Columns(columns.reading, [dict.fromkeys(("question", "context", "answers"))])
        settings = self.settings
        question = columns.chosen(settings, "text_column", *self.trained_on[:1], "question", "query")
        context = columns.chosen(
            settings, "second_column", *self.trained_on[1:], "context", "passage", "text"
        )
        answers = columns.chosen(settings, "label_column", "answers", "answer", "answer_text")
        start = columns.named("answer_start", "start")
        if question is None:
            raise columns.refusal("has no `question` column", "text_column")
        if context is None:
            raise columns.refusal("has no `context` column", "second_column")
        if self.labelled and answers is None:
            raise columns.refusal("has no `answers` column", "label_column")
        self.text_columns = question, context
        columns.describe({"question": [question], "context": [context]})

        def parse(record: Record) -> tuple[tuple[str, ...], list[Answer] | None]:
            parts = text_in(record, question), text_in(record, context)
            if not self.labelled or answers is None:
                return parts, None
            if answers not in record:
                raise BadRecordError(f"has no `{answers}`. Give an empty list where there is no answer.")
            given = _listed(record[answers], record.get(start or ""))
            return parts, [_located(parts[1], as_text(text, answers), at) for text, at in given]

        return each_example(columns.reading, records, parse)


def _unnested(columns: Columns, articles: Iterable[tuple[str, Record]]) -> Iterator[tuple[str, Record]]:
    for place, article in articles:
        try:
            for paragraph in article["paragraphs"]:
                for number, question in enumerate(paragraph["qas"], 1):
                    where = f"{place}, question {question.get('id', number)}"
                    yield where, question | {"context": paragraph["context"]}
        except (AttributeError, KeyError, TypeError) as error:
            problem = "is not laid out as SQuAD is. Each of `paragraphs` needs a `context` and a list `qas`."
            raise columns.reading.refusal(problem, place) from error


def _listed(answers: Any, start: Any) -> list[tuple[Any, Any]]:
    """(text, start) for each answer, from any of the ways in which people store them."""
    if isinstance(answers, str) and answers.startswith(("{", "[{", "['", '["', "[]")):  # Saved into a cell.
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError):
                return _listed(parse(answers), start)
    if isinstance(answers, list):
        return [answer for item in answers for answer in _listed(item, None)]
    if isinstance(answers, Mapping):
        if "text" not in answers:
            raise BadRecordError("has an answer with no `text`. Write it as SQuAD does.")
        texts, starts = answers["text"], answers.get("answer_start")
        if not isinstance(texts, list):
            return _listed(texts, starts)
        starts = starts if isinstance(starts, list) and len(starts) == len(texts) else [None] * len(texts)
        return [(text, at) for text, at in zip(texts, starts, strict=True) if text]
    return [] if answers is None or not str(answers).strip() else [(answers, start)]


def _located(context: str, text: str, start: Any) -> Answer:
    """Offsets shift when a file's line ends or spaces change, so the nearest occurrence counts."""
    text, near = text.strip(), 0.0
    with suppress(TypeError, ValueError):
        near = float(start)
    found, at = [], context.find(text)
    while at >= 0:
        found.append(at)
        at = context.find(text, at + 1)
    if not found:
        raise BadRecordError(f"has the answer `{text[:60]}`, which is not in its context. Copy it exactly.")
    return Answer(text, min(found, key=lambda at: abs(at - near)))
