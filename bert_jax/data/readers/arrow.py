"""Parquet and Arrow files, read in batches of rows."""

from collections.abc import Iterable, Iterator
from typing import Any

from bert_jax.data.readers.fields import match_field, read_records
from bert_jax.data.readers.reading import Reading
from bert_jax.data.readers.streams import Content

PARQUET_MAGIC = b"PAR1\x15"
ARROW_FILE_MAGIC = b"ARROW1\0\0"
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
_BATCH_ROWS = 64


def read_columnar(reading: Reading, content: Content) -> Iterator[str]:
    import pyarrow
    import pyarrow.parquet

    try:
        if content.head.startswith(ARROW_STREAM_MAGIC):
            yield from read_records(reading, "Arrow", _rows(reading, pyarrow.ipc.open_stream(content.stream)))
            return
        with content.seekable() as file:
            if content.head.startswith(ARROW_FILE_MAGIC):
                arrow = pyarrow.ipc.open_file(file)
                batches = (arrow.get_batch(index) for index in range(arrow.num_record_batches))
                yield from read_records(reading, "Arrow", _rows(reading, batches))
            else:
                # Without a buffer size it loads a whole row group, which may be the whole file.
                parquet = pyarrow.parquet.ParquetFile(
                    file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
                )
                columns = _columns(reading, parquet.schema_arrow)
                batches = parquet.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)
                yield from read_records(reading, "Parquet", _rows(reading, batches))
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise reading.refusal(f"is cut short or damaged ({error}). Copy or download it again.") from error


def _columns(reading: Reading, schema: Any) -> list[str]:
    """The text column if its name tells, and otherwise all but times, which Python cannot always hold."""
    from pyarrow.types import is_temporal

    field = match_field(reading, schema.names)
    return [column.name for column in schema if not is_temporal(column.type)] if field is None else [field]


def _rows(reading: Reading, batches: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    number = 0
    for batch in batches:
        batch = batch.select(_columns(reading, batch.schema))
        for start in range(0, batch.num_rows, _BATCH_ROWS):
            for row in batch.slice(start, _BATCH_ROWS).to_pylist():
                number += 1
                yield f"row {number}", row
