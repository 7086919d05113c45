"""The entry point: builds the parser, runs one command, and turns failures into exit codes."""

import argparse
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence

from tqdm import tqdm

from bert_jax.errors import BertJaxError, ResumableError
from bert_jax.version import __version__

# Each module has `register(commands)`, and imports nothing heavy until its command runs.
_COMMAND_MODULES = (
    "train",
    "corpus",
    "inspect",
    "finetune",
    "models",
    "vocabulary",
    "report",
    "plan",
    "pod",
    "bench",
)


class _StderrHandler(logging.Handler):
    """Writes above the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        if sys.stderr.isatty():
            tqdm.write(prefix + self.format(record), file=sys.stderr)
        else:
            print(prefix + self.format(record), file=sys.stderr, flush=True)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bert-jax", description="Pretrain BERT, from raw text to a checkpoint that Hugging Face loads."
    )
    parser.add_argument("--version", action="version", version=f"bert-jax {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name in _COMMAND_MODULES:
        importlib.import_module(f"bert_jax.cli.{name}").register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON is UTF-8, and a narrower locale lacks users' scripts.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    logger = logging.getLogger("bert_jax")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)
    try:
        return arguments.run(arguments) or 0
    except BertJaxError as error:
        print(error if isinstance(error, ResumableError) else f"error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to go on.", file=sys.stderr)
        return ResumableError.exit_code
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
