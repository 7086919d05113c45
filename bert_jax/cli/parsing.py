"""Decorators that declare a command and its flags for argparse, and the flags that commands share."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bert_jax.config.task import TASK_NAMES


class Arguments(argparse.Namespace):
    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments of the public function that the command calls."""
        return {key: value for key, value in vars(self).items() if key not in ("run", "json")}


Handler = Callable[[Arguments], int | None]  # Returns the exit code, or None for 0.


@dataclass(frozen=True)
class Flag:
    """One or more arguments of a command. As a decorator, it adds them to the command below it."""

    add_to: Callable[[argparse._ActionsContainer], object]

    def __call__(self, run: Handler) -> Handler:
        _flags_of[run].insert(0, self)  # Decorators are applied from the bottom up.
        return run


_flags_of: defaultdict[Handler, list[Flag]] = defaultdict(list)


@dataclass(frozen=True)
class Command:
    name: str  # Two words for a subcommand, as in "pod stop".
    summary: str
    flags: Sequence[Flag]
    run: Handler


def command(name: str, summary: str, *shared: Flag) -> Callable[[Handler], Command]:
    """The help lists the flags that are decorators first, and then `shared`."""
    return lambda run: Command(name, summary, [*_flags_of[run], *shared], run)


def flag(name: str, metavar: str | None = None, help: str | None = None, **options: Any) -> Flag:
    """`options` are those of `add_argument`. A name with no dashes is positional."""
    return Flag(lambda parser: parser.add_argument(name, metavar=metavar, help=help, **options))


def list_flag(name: str, metavar: str, help: str | None = None, **options: Any) -> Flag:
    """A flag that takes one or more values, and may be repeated."""
    return flag(name, metavar, help, action="extend", nargs="+", **options)


def switch(name: str, help: str, action: Any = "store_true", **options: Any) -> Flag:
    return Flag(lambda parser: parser.add_argument(name, help=help, action=action, **options))


def together(*flags: Flag, title: str | None = None, exactly_one: bool = False) -> Flag:
    """Several flags as one. With a `title`, they get a section of the help."""

    def add_to(parser: argparse._ActionsContainer) -> None:
        if title:
            parser = parser.add_argument_group(title)
        if exactly_one:
            parser = parser.add_mutually_exclusive_group(required=True)
        for each in flags:
            each.add_to(parser)

    return Flag(add_to)


def examples(metavar: str, *, required: bool) -> Flag:
    train = "labelled examples, or tfds:NAME@SPLIT; for seq2seq also two parallel files, the sources first"
    dev = "others, to choose the best epoch by; default: a tenth of --train"
    return together(list_flag("--train", metavar, train, required=required), list_flag("--dev", metavar, dev))


_DATA_HELP = "a file, folder, glob, gs:// address, prepared corpus or tfds:NAME; may be repeated"

MODEL = flag("model", "MODEL", "a run folder, an exported folder or a Hub name")
DATA = list_flag("--data", "PATH", _DATA_HELP, default=[], required=True)
OPTIONAL_DATA = list_flag("--data", "PATH", _DATA_HELP, default=[])
SET = list_flag("--set", "KEY=VALUE", "change one setting; may be repeated", default=[], dest="overrides")
JSON = switch("--json", "print the result as one JSON object")
PLATFORM = flag("--platform", choices=("auto", "cpu", "gpu", "tpu"), default="auto")
HARDWARE = together(
    PLATFORM,
    flag("--coordinator", "HOST:PORT", "process 0, where it cannot be detected"),
    flag("--num-processes", "N", type=int),
    flag("--process-id", "I", type=int),
)
PROBE_TASK = flag("--probe-task", help="default: told from the file", choices=TASK_NAMES)
PROMPTS = together(
    flag("--query-prompt", "P", "a name or text, in place of the model's query prompt"),
    flag("--document-prompt", "P", "a name or text, in place of the model's document prompt"),
)
