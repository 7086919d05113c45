"""Parquet and Arrow files, read in batches of rows."""

import json
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import Any

from bert_jax.data.readers import names
from bert_jax.data.readers.context import ID_FIELDS, ReadContext, Records
from bert_jax.data.readers.fields import class_names, match_field, with_class_names
from bert_jax.data.readers.streams import Content
from bert_jax.installs import needing

_PARQUET_MAGIC = b"PAR1\x15"
_ARROW_FILE_MAGIC = b"ARROW1\0\0"
_ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
_BATCH_ROWS = 64


def is_columnar(context: ReadContext, content: Content) -> bool:
    if content.head.startswith((_PARQUET_MAGIC, _ARROW_FILE_MAGIC, _ARROW_STREAM_MAGIC)):
        return True
    if names.suffix(context.name) not in ("parquet", "pq", "arrow", "feather") or not content.head:
        return False
    if content.head.startswith(b"PAR1"):  # A table with no rows starts with its footer.
        return True
    raise context.refusal("does not start as a Parquet or Arrow file does. Copy or download it again.")


def records(context: ReadContext, content: Content, *, only_text: bool) -> Records:
    """With `only_text`, a file that has the text column is read without its others."""
    with needing(f"{context.name}, a Parquet or Arrow file,"):
        import pyarrow
        import pyarrow.parquet

    try:
        if content.head.startswith(_ARROW_STREAM_MAGIC):
            stream = pyarrow.ipc.open_stream(content.stream)
            yield from rows(context, stream.schema, stream, only_text)
            return
        with content.seekable() as file:
            if content.head.startswith(_ARROW_FILE_MAGIC):
                arrow = pyarrow.ipc.open_file(file)
                batches = map(arrow.get_batch, range(arrow.num_record_batches))
                yield from rows(context, arrow.schema, batches, only_text)
            else:
                # Without a buffer size it loads a whole row group, which may be the whole file.
                parquet = pyarrow.parquet.ParquetFile(
                    file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
                )
                schema = parquet.schema_arrow
                columns = _columns(context, schema, only_text)
                batches = parquet.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)
                yield from rows(context, schema, batches, only_text)
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise context.refusal(f"is cut short or damaged ({error}). Copy or download it again.") from error


def rows(context: ReadContext, schema: Any, batches: Iterable[Any], only_text: bool = False) -> Records:
    chosen, numbers = _columns(context, schema, only_text), count(1)
    context.classes = {} if only_text else class_names(_features(schema))
    for batch in batches:
        for start in range(0, batch.num_rows, _BATCH_ROWS):
            columns = [_values(batch.column(name).slice(start, _BATCH_ROWS)) for name in chosen]
            for row in zip(*columns, strict=True):
                record = dict(zip(chosen, row, strict=True))
                yield f"row {next(numbers)}", with_class_names(record, context.classes)


def _columns(context: ReadContext, schema: Any, only_text: bool) -> list[str]:
    field = match_field(context, schema.names) if only_text else None
    ids = [name for name in schema.names if context.hints.reads_crawl and name.lower() in ID_FIELDS]
    chosen = list(dict.fromkeys([field, *ids])) if field else schema.names
    if repeated := [name for name in chosen if schema.names.count(name) > 1]:
        raise context.refusal(f"has two `{repeated[0]}` columns. Rename one.")
    return chosen


def _values(column: Any) -> list[Any]:
    with suppress(OverflowError, ValueError):  # Python cannot hold every time that Arrow can.
        return list(column.to_pylist())
    return list(column.cast("string").to_pylist())


def _features(schema: Any) -> dict[str, Any]:
    """What Hugging Face's datasets library stores about the columns."""
    with suppress(KeyError, TypeError, ValueError):
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    return {}
