"""TensorFlow Datasets, named as `tfds:NAME[/CONFIG][:VERSION][@SPLIT]` or `tfds:FOLDER[@SPLIT]`."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from bert_jax.data.readers.context import ReadContext, Records, Source, raise_if_transient
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.fields import class_names, with_class_names
from bert_jax.data.readers.splits import split_of
from bert_jax.errors import InputError
from bert_jax.installs import needing
from bert_jax.storage.files import as_path

log = logging.getLogger(__name__)

PREFIX = "tfds:"
_SLICE_BYTES = 256 << 20
_ROWS_AT_ONCE = 256


def find_slices(entry: str) -> list[Source]:
    """The split, in ranges of rows that can be read apart. It is downloaded first if it has to be."""
    builder, split = _open(entry)
    info = builder.info.splits[split]
    rows, size = info.num_examples, int(info.num_bytes)
    step = max(1, rows * _SLICE_BYTES // max(size, 1))
    # Named by folder, so that a worker on another machine needs neither the builder's code nor our settings.
    name, version = f"{PREFIX}{builder.data_dir}@{split}", f"{builder.info.full_name}:{rows}:{size}"
    ranges = [(start, min(start + step, rows)) for start in range(0, rows, step)]
    return [Source(name, size * (b - a) // rows, version, rows=(a, b)) for a, b in ranges]


def records(context: ReadContext, source: Source, *, only_text: bool) -> Records:
    assert source.rows is not None
    start, stop = source.rows
    builder, split = _open(source.name)
    context.classes = {} if only_text else class_names(builder.info.features)
    try:
        for number, example in enumerate(_examples(builder, split, start, stop), start + 1):
            context.on_bytes(source.size // (stop - start))
            yield f"example {number}", with_class_names(_to_python(example), context.classes)
    except Exception as error:  # TensorFlow and ArrayRecord each have their error classes.
        raise_if_transient(error, source.name)
        raise context.refusal(f"cannot be read ({_first_line(error)}). Prepare the dataset again.") from error


def _open(entry: str) -> tuple[Any, str]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    with needing(entry):
        import tensorflow_datasets as tfds

    name, split = entry.removeprefix(PREFIX), ""
    if "@" in name.rpartition("/")[2]:
        name, _, split = name.rpartition("@")
    try:
        if name.startswith(("/", ".", "~", "gs://")):
            builder = tfds.builder_from_directory(as_path(name))
        else:
            builder = tfds.builder(name)
            if not builder.is_prepared():
                log.info("TFDS is downloading %s to %s.", name, builder.data_dir)
                with redirect_stdout(sys.stderr):
                    builder.download_and_prepare()
    except Exception as error:  # A builder can raise anything.
        raise_if_transient(error, entry)
        raise InputError(
            f"TFDS could not give {name}: {_first_line(error)} "
            "Check the name, and that TFDS_DATA_DIR is the folder in which it was prepared."
        ) from error
    splits = list(builder.info.splits)
    is_plain = len(splits) == 1 and (split_of(splits[0]) != "test" or under_earlier_rules())
    split = split or (splits[0] if is_plain else "train")
    if split not in splits:
        raise InputError(
            f"{entry} has no {split} split. Write tfds:{name}@SPLIT with one of: {', '.join(splits)}."
        )
    return builder, split


def _examples(builder: Any, split: str, start: int, stop: int) -> Iterator[Any]:
    """In stored order, whichever file format the dataset has."""
    import tensorflow_datasets as tfds

    if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
        rows = builder.as_data_source(split=split)
        for first in range(start, stop, _ROWS_AT_ONCE):
            yield from rows.__getitems__(list(range(first, min(first + _ROWS_AT_ONCE, stop))))
    else:
        in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
        yield from tfds.as_numpy(builder.as_dataset(split=f"{split}[{start}:{stop}]", read_config=in_order))


def _to_python(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _to_python(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
