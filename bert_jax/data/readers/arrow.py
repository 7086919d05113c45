"""Parquet and Arrow files, read in batches of rows."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from bert_jax.data.readers import names
from bert_jax.data.readers.fields import match_field, read_records
from bert_jax.data.readers.reading import Reading
from bert_jax.data.readers.streams import Content

_PARQUET_MAGIC = b"PAR1\x15"
_ARROW_FILE_MAGIC = b"ARROW1\0\0"
_ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
_BATCH_ROWS = 64


def is_columnar(reading: Reading, content: Content) -> bool:
    if content.head.startswith((_PARQUET_MAGIC, _ARROW_FILE_MAGIC, _ARROW_STREAM_MAGIC)):
        return True
    if names.suffix(reading.name) not in ("parquet", "pq", "arrow", "feather") or not content.head:
        return False
    if content.head.startswith(b"PAR1"):  # A table with no rows starts with its footer.
        return True
    raise reading.refusal("does not start as a Parquet or Arrow file does. Copy or download it again.")


def read_columnar(reading: Reading, content: Content) -> Iterator[str]:
    def text_columns(schema: Any) -> list[str]:
        field = match_field(reading, schema.names)
        return readable_columns(schema) if field is None else [field]

    form = "Parquet" if content.head.startswith(b"PAR1") else "Arrow"
    return read_records(reading, form, records(reading, content, text_columns))


def records(
    reading: Reading, content: Content, choose: Callable[[Any], list[str]]
) -> Iterator[tuple[str, Any]]:
    """Each row, with the columns that `choose` picks from the schema."""
    import pyarrow
    import pyarrow.parquet

    try:
        if content.head.startswith(_ARROW_STREAM_MAGIC):
            stream = pyarrow.ipc.open_stream(content.stream)
            yield from _rows(stream, choose(stream.schema))
            return
        with content.seekable() as file:
            if content.head.startswith(_ARROW_FILE_MAGIC):
                arrow = pyarrow.ipc.open_file(file)
                yield from _rows(map(arrow.get_batch, range(arrow.num_record_batches)), choose(arrow.schema))
            else:
                # Without a buffer size it loads a whole row group, which may be the whole file.
                parquet = pyarrow.parquet.ParquetFile(
                    file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
                )
                columns = choose(parquet.schema_arrow)
                yield from _rows(
                    parquet.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False), columns
                )
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise reading.refusal(f"is cut short or damaged ({error}). Copy or download it again.") from error


def readable_columns(schema: Any) -> list[str]:
    """All but times, which Python cannot always hold."""
    from pyarrow.types import is_temporal

    return [column.name for column in schema if not is_temporal(column.type)]


def class_names(schema: Any) -> dict[str, list[str]]:
    """The names that Hugging Face's datasets library stores for columns of class numbers."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        kinds = {key: kind.get("feature", kind) for key, kind in features.items() if isinstance(kind, dict)}
        return {key: kind["names"] for key, kind in kinds.items() if "names" in kind}
    return {}


def _rows(batches: Iterable[Any], columns: list[str]) -> Iterator[tuple[str, Any]]:
    number = 0
    for batch in batches:
        batch = batch.select(columns)
        for start in range(0, batch.num_rows, _BATCH_ROWS):
            for row in batch.slice(start, _BATCH_ROWS).to_pylist():
                number += 1
                yield f"row {number}", row
