"""`predict --out`: each input's columns beside its prediction.

Rows wait in a temporary file, since the last of them may bring a new column, or a new type for one.
"""

import importlib
import logging
import pickle
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

from bert_jax.data.labelled.examples import Prediction
from bert_jax.errors import InputError
from bert_jax.installs import needing
from bert_jax.progress import progress_bar
from bert_jax.storage.files import Path, PathLike, as_path, explain_write_errors, is_remote, replacing
from bert_jax.storage.own_files import OPTIONAL_KEYS, first_row_of_results, is_predictions
from bert_jax.storage.ownership import check_output
from bert_jax.storage.privacy import as_private_as
from bert_jax.storage.table_files import TABLE_FORMATS, Row, storable
from bert_jax.storage.written import check_unedited, note_written

log = logging.getLogger(__name__)

MOST_SCORE_COLUMNS = 1000
_BYTES_AT_ONCE = 1 << 20


class PredictionFile:
    def __init__(self, out: PathLike, inputs: Sequence[str] = ()) -> None:
        """Refuses a path that cannot or must not be written, before any work is done."""
        self.path = as_path(out)
        if (suffix := self.path.suffix.lower()) not in TABLE_FORMATS or self.path.is_dir():
            raise InputError(
                f"--out is {out}, but it should be a file that ends in {', '.join(TABLE_FORMATS)}."
            )
        self._format, self._inputs = TABLE_FORMATS[suffix], inputs
        if self._format.package:
            with needing(f"--out {out}"):
                importlib.import_module(self._format.package)
        check_output(self.path, lambda path: bool(first_row_of_results(path)), inputs=inputs)
        check_unedited(self.path)
        with explain_write_errors(out):
            if folder := None if is_remote(out) else self.path.parent:
                folder.mkdir(parents=True, exist_ok=True)
            self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (it lives as long as the results)
        weakref.finalize(self, _discard, self._spool)

    def write(
        self,
        results: Iterable[tuple[Mapping[str, Any], Prediction]],
        doubt: Callable[[Prediction], float | None] | None = None,
    ) -> Iterator[Prediction]:
        """Takes each input's record and prediction. Gives the predictions back, once the file is whole.

        `doubt` fills a column of that name, by which the rows that are most worth labelling sort first.
        """
        given: dict[str, None] = {}
        added: dict[str, None] = {"row": None}
        with progress_bar("predicting", None, iterable=results, unit=" inputs") as bar:
            for record, prediction in bar:
                given |= dict.fromkeys(record := storable(record))
                unsure = doubt(prediction) if doubt and not prediction.get("blank") else None
                prediction = self._narrowed(prediction) | ({} if unsure is None else {"doubt": unsure})
                added |= dict.fromkeys(self._cells(prediction))
                if not self._spool.tell():
                    self._check_earlier(given, added)
                with explain_write_errors(self.path):
                    pickle.dump((record, prediction), self._spool)
        self._check_earlier(given, added)
        check_unedited(self.path)
        names = _free_names(added, given)
        columns = list(dict.fromkeys([names["row"], *given, *names.values()]))

        def joined(record: Row, prediction: Prediction) -> Row:
            cells = {names[key]: value for key, value in self._cells(prediction).items()}
            return {columns[0]: None, **record, **cells}

        with as_private_as(self._inputs, self.path), replacing(self.path) as file:
            self._format.write(
                file, columns, lambda: ([joined(*x) for x in some] for some in self._batches())
            )
        note_written(self.path)
        stored = (prediction for batch in self._batches() for _, prediction in batch)
        return ({key: x for key, x in prediction.items() if key != "doubt"} for prediction in stored)

    def _check_earlier(self, given: Collection[str], added: Collection[str]) -> None:
        """A table of plain columns, such as `text`, is ours if they are the ones about to be written."""

        def is_ours(path: Path) -> bool:
            columns = first_row_of_results(path).keys()
            expected = {*given, *added} - OPTIONAL_KEYS
            return (bool(given) and columns - OPTIONAL_KEYS == expected) or is_predictions(path)

        check_output(self.path, is_ours)

    def _narrowed(self, prediction: Prediction) -> Prediction:
        wide = [key for key, x in prediction.items() if isinstance(x, dict) and len(x) > MOST_SCORE_COLUMNS]
        if not (wide and self._format.has_columns):
            return prediction
        if not self._spool.tell():
            columns = len(prediction[wide[0]])
            log.warning(f"`{wide[0]}` would take {columns:,} columns, and is left out. A .jsonl file has it.")
        return {key: value for key, value in prediction.items() if key not in wide}

    def _cells(self, prediction: Prediction) -> dict[str, Any]:
        """Without `id`, which is among the input's columns. In a table, `scores.good` is a column."""
        cells: dict[str, Any] = {}
        for key, value in prediction.items():
            if isinstance(value, dict) and self._format.has_columns:
                cells |= {f"{key}.{name}": item for name, item in value.items()}
            elif key != "id":
                cells[key] = value
        return cells

    def _batches(self) -> Iterator[list[tuple[Row, Prediction]]]:
        size = self._spool.seek(0, 2)
        self._spool.seek(0)
        while (start := self._spool.tell()) < size:
            batch = []
            while self._spool.tell() < min(start + _BYTES_AT_ONCE, size):
                batch.append(pickle.load(self._spool))
            yield batch


def _free_names(added: Collection[str], given: Collection[str]) -> dict[str, str]:
    """The input's columns keep their names. Databases and Excel's tables ignore case, so this does too."""
    taken, names = {name.casefold() for name in given}, {}
    for key in added:
        name = key
        while name.casefold() in taken:
            name = f"{'source' if key in ('row', 'file') else 'predicted'}_{name}"
        names[key] = name
    if moved := [f"`{key}` is written as `{name}`" for key, name in names.items() if name != key]:
        log.info(f"The input's columns keep their names, so {', '.join(moved[:5])}.")
    return names


def _discard(spool: IO[bytes]) -> None:
    with suppress(OSError):  # On a full disk, closing tries the failed write again.
        spool.close()
