"""Tables and lists in memory. They are known by what they offer, so none of their libraries is imported."""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, ValuesView
from contextlib import contextmanager
from typing import Any

from bert_jax.config import TextConfig
from bert_jax.data.readers import arrow
from bert_jax.data.readers.context import IN_MEMORY, ReadContext, Records, Source
from bert_jax.data.readers.fields import class_names, with_class_names
from bert_jax.data.readers.json_tables import table_in
from bert_jax.errors import InputError
from bert_jax.installs import needing
from bert_jax.storage.files import PathLike

# A file, folder, glob or tfds:NAME, or a list of them; a table; or a list of records or inputs.
Data = PathLike | Iterable[Any]

PREFIX = "memory:"
_named: list[Source] = []  # The tables inside an open `data_paths`.


def paths_in(data: Any, *, strings_are_paths: bool) -> tuple[list[str], Any]:
    """The paths that `data` names, if any, and `data` itself, which looking may have used up."""
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)], data
    if _is_table(data):
        return [], data
    if isinstance(data, bytes) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise InputError(f"The data is of type {type(data).__name__}. Give a path, a table or a list.")
    first = list(itertools.islice(items := iter(data), 1))
    data = itertools.chain(first, items) if items is data else data
    if not first or not isinstance(first[0], (str, os.PathLike) if strings_are_paths else os.PathLike):
        return [], data
    paths = list(data)
    if odd := [n for n, path in enumerate(paths, 1) if not isinstance(path, str | os.PathLike)]:
        raise InputError(
            f"The data is a list of paths, but item {odd[0]} is of type {type(paths[odd[0] - 1]).__name__}. "
            'To give the texts themselves, write {"text": texts}.'
        )
    return list(map(os.fspath, paths)), paths


def rereadable(data: Any) -> Any:
    """An iterator as a list, since one reading would use it up."""
    return list(data) if isinstance(data, Iterator) else data


@contextmanager
def data_paths(data: Data) -> Iterator[list[str]]:
    """The paths in `data`. A table gets a name, from its content, that serves as a path inside this block."""
    paths, data = paths_in(data, strings_are_paths=True)
    if paths:
        yield paths
        return
    context, digest, size = ReadContext(TextConfig(), name=name_of(data)), hashlib.sha256(), 0
    is_table = _is_table(data)
    streams = data.values() if isinstance(data, Mapping) else [data]
    if any(isinstance(x, Iterator) or hasattr(x, "read_next_batch") for x in streams):  # It is read again.
        data = [record for _, record in records(context, data)]
    for _, record in records(context, data):
        digest.update(content := repr(record).encode())
        size += len(content)
    if not size and not is_table:
        yield []
        return
    _named.append(source := Source(f"{PREFIX}{digest.hexdigest()[:16]}", size, "", table=data))
    try:
        yield [source.name]
    finally:
        _named.remove(source)


def find_table(name: str) -> Source:
    if (source := next((source for source in _named if source.name == name), None)) is None:
        raise InputError(f"{name} was a table in memory. Give that table as the data again, in Python.")
    return source


def name_of(data: Any) -> str:
    return IN_MEMORY[_is_table(data)]


def records(context: ReadContext, data: Any) -> Records:
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):  # A Polars LazyFrame.
        data = data.collect()
    if isinstance(data, Mapping):
        if data and all(hasattr(split, "features") for split in data.values()):  # A DatasetDict.
            return records(context, _only_split(data))
        columns = _plain(data)
        rows = table_in(context, columns)
        return _numbered("row", [columns] if rows is None else rows)
    if _is_dataset(data):
        context.classes = class_names(data.features or {})
        return _numbered("row", (with_class_names(row, context.classes) for row in data.with_format(None)))
    return _frame_records(context, data) if _is_table(data) else _numbered("item", data)


def _frame_records(context: ReadContext, frame: Any) -> Records:
    with needing("Reading a data frame"):
        import pyarrow

    index = getattr(getattr(frame, "index", None), "names", ())
    if named := [name for name in index if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)  # Arrow would leave out an index that counts up evenly.
    try:
        stream = pyarrow.RecordBatchReader.from_stream(frame)
    except (pyarrow.ArrowException, OverflowError, TypeError, ValueError) as error:
        if not hasattr(frame, "to_dict") or len(set(frame.columns)) < len(frame.columns):
            raise context.refusal(f"cannot be read ({error}). Correct that column.") from error
        # pandas allows what Arrow does not: a column of mixed types, as spreadsheets give.
        rows = frame.astype(object)
        return _numbered("row", rows.where(rows.notna(), None).to_dict("records"))
    return arrow.rows(context, stream.schema, stream)


def _only_split(splits: Mapping[str, Any]) -> Any:
    if len(splits) > 1:
        raise InputError(
            f"The dataset has the splits {', '.join(map(str, splits))}. "
            f'Give one of them, such as dataset["{next(iter(splits))}"].'
        )
    return next(iter(splits.values()))


def _is_dataset(data: Any) -> bool:
    return hasattr(data, "features") and hasattr(data, "with_format")


def _is_table(data: Any) -> bool:
    """A single column offers an Arrow stream too, but has a type where a table has columns."""
    is_column = hasattr(type(data), "dtype") or hasattr(type(data), "type")
    is_frame = hasattr(data, "__arrow_c_stream__") and not is_column
    return is_frame or isinstance(data, Mapping) or _is_dataset(data) or hasattr(data, "collect_schema")


def _numbered(unit: str, values: Iterable[Any]) -> Records:
    return ((f"{unit} {number}", _plain(value)) for number, value in enumerate(values, 1))


def _plain(value: Any) -> Any:
    """Python's built-in types, in place of those of NumPy, pandas, Polars and Arrow."""
    if isinstance(value, str):
        return value
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | Iterator | ValuesView):
        return list(map(_plain, value))
    for convert in ("as_py", "to_pylist", "tolist", "to_list"):
        if hasattr(value, convert):
            return _plain(getattr(value, convert)())
    if isinstance(value, Sequence) and not isinstance(value, bytes):  # Such as a Dataset's column.
        return list(map(_plain, value))
    is_nan = isinstance(value, float) and value != value
    return None if is_nan or type(value).__name__ in ("NAType", "NaTType") else value
