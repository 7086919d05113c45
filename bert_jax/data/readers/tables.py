"""Whole records with named columns, from any kind of file: what fine-tuning and prediction read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bert_jax.data.readers import arrow, delimited, grid, json_files, memory, pages, spreadsheets, tfds
from bert_jax.data.readers.context import WHOLE_FILE, ReadContext, Records, Source
from bert_jax.data.readers.decoding import Text, decode, numbered_lines
from bert_jax.data.readers.json_tables import table_in
from bert_jax.data.readers.streams import Content, is_page, is_workbook, read_files


def read_table(
    source: Source, context: ReadContext, read_text: Callable[[ReadContext, Text], Iterable[tuple[str, Any]]]
) -> Iterator[tuple[ReadContext, str, Any]]:
    """The records of `source`, each with its file, which may be inside an archive, and its location.

    `read_text` takes the text files that are not JSON, since their form depends on the task.
    """

    def records(file: ReadContext, content: Content) -> Records:
        if is_page(file):
            return iter([(WHOLE_FILE, {"text": pages.text_of(file, content)})])
        if is_workbook(file, content):
            return grid.records(file, spreadsheets.read_grid(file, content))
        if arrow.is_columnar(file, content):
            return arrow.records(file, content, only_text=False)
        text = decode(file, content)
        if json_files.is_json(file, text):
            return json_files.records(file, text, partial(table_in, file))
        return iter(read_text(file, text))

    context = replace(context, name=source.name)
    if source.table is not None:
        context.name = memory.name_of(source.table)
        return ((context, *x) for x in memory.records(context, source.table))
    if source.rows is None:
        return read_files(context, lambda file, content: ((file, *x) for x in records(file, content)))
    return ((context, *x) for x in tfds.records(context, source, only_text=False))


def text_records(context: ReadContext, text: Text) -> Records:
    """The rows of a table, or else the lines."""
    return (delimited.records if delimited.is_table(context, text) else line_records)(context, text)


def line_records(context: ReadContext, text: Text) -> Records:
    """Blank lines too, so that results line up with the file."""
    return ((f"line {n}", {"text": line.removesuffix("\n")}) for n, line in numbered_lines(context, text))
