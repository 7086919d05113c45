"""Tells a dataset's splits by their names, so that no test split is trained on unless the user named it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bert_jax.data.readers import names
from bert_jax.data.readers.context import ReadContext, Records
from bert_jax.errors import InputError

_SPLIT = re.compile(
    r"(?i)(?<![a-z])(?:(train(?:ing)?)|(dev|val|valid|validation)|(test(?:ing|set|[ab])?))(?![a-z])"
)
_SPLIT_COLUMN = re.compile(r"(?i)(.*[\W_])?(split|set|subset|partition)")
_WHY = "A test split that trains a model or picks its epoch can no longer score it."


def split_of(name: str) -> str | None:
    """`train`, `dev` or `test`, by the last such word in a name or a path."""
    found = list(_SPLIT.finditer(name))
    return ("train", "dev", "test")[(found[-1].lastindex or 1) - 1] if found else None


def is_named_test(path: str) -> bool:
    """Whoever gives `data/test` or `test.zip` has asked for the test split."""
    return _split_in(os.path.basename(path.rstrip("/")).partition(".")[0]) == "test"


def refuse_test_member(archive: str, member: str) -> None:
    """Refuses an archive with a test split in it, unless its name says so. `sources` checks folders."""
    inside = member.removeprefix(f"{archive}/")
    if names.in_test_split([inside], alone=True) and not is_named_test(archive):
        raise InputError(f"{archive} holds the test split {inside}. {_WHY} Unpack it, and name the files.")


def refuse_test_dataset(data: Any) -> None:
    """A DatasetDict with several splits asks which, so this is for one that has no other."""
    if isinstance(data, Mapping) and len(data) == 1:
        ((name, split),) = data.items()
        if hasattr(split, "features") and split_of(str(name)) == "test":
            raise InputError(
                f'The dataset has only the split `{name}`. {_WHY} To use it anyway, give dataset["{name}"].'
            )


def checked_for_test_rows(
    context: ReadContext, columns: Sequence[str], records: Iterable[tuple[str, Any]], *, trains: bool
) -> Records:
    """Refuses training data in which one of these columns marks some rows, but not all, as the test split."""
    seen: dict[str, set[str | None]] = {column: set() for column in columns}
    for location, record in records:
        for column, splits in seen.items():
            splits.add(_split_in(record.get(column)))
            has_other = "train" in splits or ("dev" in splits and _SPLIT_COLUMN.fullmatch(column))
            if "test" in splits and has_other:
                problem = f"has rows of the test split and of another, going by `{column}`."
                if trains:
                    raise context.refusal(
                        f"{problem} {_WHY} Save each split as a separate file; or, to read all rows, "
                        "remove that column."
                    )
                context.warn(f"{problem} All of them are scored.")
        yield location, record


def marks_splits(column: str, cells: Sequence[str]) -> bool:
    return bool(_SPLIT_COLUMN.fullmatch(column)) or all(map(_split_in, cells))


def _split_in(cell: Any) -> str | None:
    """The split that a cell names, if it holds nothing else."""
    return split_of(cell) if isinstance(cell, str) and _SPLIT.fullmatch(cell.strip()) else None
