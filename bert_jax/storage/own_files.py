"""Recognises the files that bert-jax wrote by their content, since a user's file may have the same name."""

import codecs
import csv
import json
import os
import re
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import IO, Any

from bert_jax.installs import needing
from bert_jax.storage.files import Path

RUN_FILE, CORPUS_FILE, MODEL_FILE = "run.json", "corpus.json", "bert_jax.json"
SEEDS_FILE, COMPARISON_FILE = "seeds.json", "comparison.json"
VECTOR_SUFFIXES = ".npy", ".ids.jsonl", ".meta.json"

# What a run writes beside run.json, as patterns. Its event files in tensorboard/ have unique names.
_IN_EVERY_RUN = r"config\.yaml|request\.json|samples\.json|metrics\.jsonl|tokenizer|checkpoints|best"
IN_A_PRETRAINING_RUN = rf"{_IN_EVERY_RUN}|embedder\.safetensors|data/(train-\d+|eval|python-reference\.jsonl)"
IN_A_FINETUNING_RUN = (
    rf"{_IN_EVERY_RUN}|tuned\.json|negatives\.json|(cross_validation|transfer_set)\.safetensors"
)

_LARGEST_RECORD = 64 << 20
_REPORT_SIGNATURE = b'<p class="muted">Made by bert-jax '
_ROW_COLUMN = re.compile(r"(source_)*row")
# The keys of each task's predictions. A user's table may well have the plain keys, such as `value`, so
# those count only where they hold a number with more digits than anyone would type.
_DISTINCTIVE_KEYS = (
    {"label", "score", "scores"},
    {"labels", "scores"},
    {"answer", "no_answer_margin"},
    {"words", "tags", "scores", "entities"},
    {"text", "finished"},
    {"masks"},
)
_PLAIN_KEYS = "value", "relevance", "score"
OPTIONAL_KEYS = {
    "file",
    "finished",
    "blank",
    "unknown",
    "doubt",
}  # Not in every table of one model's predictions.
_LONG_NUMBER = re.compile(r"-?\d+\.\d{10,}(e-?\d+)?")


def _record(path: Path, keys: Collection[str]) -> dict[str, Any]:
    """The file's JSON object if it has a format version and all these keys, and otherwise nothing."""
    with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError, ValueError):
        with path.open("rb") as file:
            start = file.read(1024)
            stored = json.loads(start + file.read(_LARGEST_RECORD)) if b'"format_version"' in start else None
        if isinstance(stored, dict) and {"format_version", *keys} <= stored.keys():
            return stored
    return {}


def _has_keys(*keys: str) -> Callable[[Path], bool]:
    return lambda path: bool(_record(path, keys))


is_run_metadata = _has_keys("bert_jax_version")
is_corpus_manifest = _has_keys("tokenizer_fingerprint")
is_model_metadata = _has_keys("tokenizer_fingerprint")
is_seeds_summary = _has_keys("runs")
is_comparison = _has_keys("metrics", "rows")
is_vector_metadata = _has_keys("checksums", "model_fingerprint")


def is_report(path: Path) -> bool:
    return _REPORT_SIGNATURE in path.read_bytes()


def is_removed_list(path: Path) -> bool:
    """Whether `prepare --removed` wrote this file."""
    with suppress(OSError, ValueError), path.open("rb") as file:
        if (start := file.read(7)) == b'{"id": ':
            keys = list(json.loads(start + file.readline(_LARGEST_RECORD)))
            return keys[:4] == ["id", "file", "line", "reason"] and set(keys[4:]) <= {
                "url",
                "language",
                "problem",
            }
    return False


def vector_paths(path: Path) -> list[Path]:
    """The vectors, ids and metadata of the set that `path` belongs to."""
    name = os.fspath(path)
    stem = next(name.removesuffix(suffix) for suffix in VECTOR_SUFFIXES if name.endswith(suffix))
    return [Path(stem + suffix) for suffix in VECTOR_SUFFIXES]


def _vector_checksum(path: Path) -> int:
    """The CRC-32 of a file of ids, or of the values in a .npy file."""
    checksum = 0
    with path.open("rb") as file:
        if path.suffix == ".npy":
            file.read(int.from_bytes(file.read(10)[8:], "little"))  # The header states its length.
        while content := file.read(1 << 20):
            checksum = zlib.crc32(content, checksum)
    return checksum


def listed_checksums(metadata: Path) -> list[int]:
    """The checksums of the vectors and ids, and of those they replace, which a killed writer leaves."""
    stored = _record(metadata, ("checksums", "model_fingerprint"))
    return [*stored.get("checksums", []), *stored.get("replaces", [])]


def is_vector_file(path: Path) -> bool:
    listed = listed_checksums(metadata := vector_paths(path)[-1])
    return bool(listed) and (path == metadata or _vector_checksum(path) in listed)


def first_row_of_results(path: Path) -> dict[str, Any]:
    """The first row of a table whose first column is `row`, as in the output of `predict`. Else empty."""
    with suppress(OSError, ValueError, csv.Error), path.open("rb") as file:
        row = _first_row(path.suffix.lower(), file)
        if isinstance(row, dict) and _ROW_COLUMN.fullmatch(str(next(iter(row), ""))):
            return row
    return {}


def _first_row(suffix: str, file: IO[bytes]) -> Any:
    if suffix == ".parquet":
        with needing("A Parquet file"):
            import pyarrow.parquet

        table = pyarrow.parquet.ParquetFile(file)
        if not _ROW_COLUMN.fullmatch((columns := table.schema_arrow.names or [""])[0]):
            return None
        return next((batch.to_pylist()[0] for batch in table.iter_batches(1)), dict.fromkeys(columns))
    start = file.read(2)
    if suffix == ".jsonl" and start == b'{"':
        return json.loads(start + file.readline(_LARGEST_RECORD))
    if suffix in (".csv", ".tsv") and start + file.read(1) == codecs.BOM_UTF8:
        rows = csv.reader((line.decode() for line in file), delimiter="," if suffix == ".csv" else "\t")
        first: dict[str, Any] = dict.fromkeys(next(rows, []))
        with suppress(csv.Error):  # A very long cell exceeds the module's limit. The header may be enough.
            first |= zip(list(first), next(rows, []), strict=False)
        return first
    return None


def is_predictions(path: Path) -> bool:
    if not (row := first_row_of_results(path)):
        return False
    values = {re.sub(r"^(predicted_)+|\..*", "", name): value for name, value in row.items()}
    last = [key for key in values if key not in OPTIONAL_KEYS][-2:]
    is_blank = str(values.get("blank")) == "True"  # Such an input gets no number.
    return (
        list(row.items()) == [("row", None)]  # There were no inputs.
        or "predicted_text" in [name for name in row if name not in OPTIONAL_KEYS][-1:]
        or any(keys <= values.keys() for keys in _DISTINCTIVE_KEYS)
        or any(is_blank or _LONG_NUMBER.fullmatch(str(values[key])) for key in last if key in _PLAIN_KEYS)
    )
