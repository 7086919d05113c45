"""Prints a command's result, as JSON or as text."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bert_jax.cli.parsing import Arguments


def show(arguments: Arguments, result: Mapping[str, Any], text: str | None = None) -> None:
    """Prints `result` as JSON if asked, and otherwise `text`, or a line for each key."""
    if arguments.json:
        print_json_lines([result])
    elif text is not None:
        print(text)
    else:
        print(table([[key.replace("_", " "), readable(value)] for key, value in result.items()]))


def print_json_lines(records: Iterable[Any]) -> None:
    for record in records:
        print(json.dumps(record, ensure_ascii=False))


def readable(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def table(rows: Sequence[Sequence[str]], *, numeric: bool = False) -> str:
    """Columns are aligned left. In a `numeric` table, those after the first are aligned right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    pad = str.rjust if numeric else str.ljust
    return "\n".join("  ".join([name.ljust(first), *map(pad, rest, widths)]).rstrip() for name, *rest in rows)
