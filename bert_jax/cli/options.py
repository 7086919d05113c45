"""Options and output that several commands share."""

import argparse
import json
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]
else:
    Commands = Any


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], int | None], summary: str
) -> argparse.ArgumentParser:
    """`run` returns the exit code, or None for 0."""
    parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def add_data(parser: argparse.ArgumentParser, *, required: bool) -> None:
    parser.add_argument(
        "--data",
        action="extend",
        nargs="+",
        default=[],
        required=required,
        metavar="PATH",
        help="a file, folder, glob, gs:// address, prepared corpus or tfds:NAME; may be repeated",
    )


def add_set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="extend",
        nargs="+",
        default=[],
        dest="overrides",
        metavar="KEY=VALUE",
        help="change one setting; may be repeated",
    )


def add_hardware(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--platform", choices=("auto", "cpu", "gpu", "tpu"), default="auto")
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="process 0, where it cannot be detected")
    parser.add_argument("--num-processes", type=int, metavar="N")
    parser.add_argument("--process-id", type=int, metavar="I")


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Until the loop takes over and saves, SIGTERM is as resumable as Ctrl-C."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def options_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of a command's function."""
    return {key: value for key, value in vars(arguments).items() if key not in ("run", "json")}


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def report(arguments: argparse.Namespace, facts: Mapping[str, Any], text: str | None = None) -> None:
    """Prints `facts` as JSON if asked, and otherwise `text`, or a line for each fact."""
    if arguments.json:
        print(json.dumps(facts, ensure_ascii=False))
    elif text is not None:
        print(text)
    else:
        width = max(map(len, facts))
        for key, value in facts.items():
            print(f"{key.replace('_', ' '):<{width}}  {_readable(value)}")


def _readable(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def scores_table(scores: Mapping[str, float], spread: Mapping[str, float]) -> str:
    """Each score, with its spread over seeds and its trivial baseline where it has them."""
    names = [name for name in scores if not name.startswith("baseline_")]
    lines = []
    for name in names:
        cell = _readable(scores[name]) + (f" ± {spread[name]:.2g}" if spread else "")
        baseline = f"baseline {_readable(scores[key])}" if (key := f"baseline_{name}") in scores else ""
        lines.append(
            f"{name.replace('_', ' '):<{max(map(len, names))}}  {cell:<{18 if spread else 8}}  {baseline}"
        )
    return "\n".join(map(str.rstrip, lines))
