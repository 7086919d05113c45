"""The entry point: builds the parser, runs one command, and turns failures into exit codes."""

import argparse
import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any, TextIO, cast

from tqdm import tqdm

from bert_jax.cli import corpus, finetuning, hardware, models, pretraining
from bert_jax.cli.parsing import Arguments, Command
from bert_jax.distributed.out_of_memory import is_out_of_memory, out_of_memory
from bert_jax.errors import BertJaxError, InputError, ResumableError, disk_full, is_disk_full, printable
from bert_jax.version import __version__

# Their commands are listed in the order of definition. They import nothing heavy until a command runs.
_MODULES = (pretraining, corpus, finetuning, models, hardware)
_GROUPS = {
    "tokenizer": "Train a tokenizer, or encode text with one.",
    "pod": "Look at or stop what `launch` started.",
}


class _StderrHandler(logging.Handler):
    """Writes above the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        line = ("warning: " if record.levelno == logging.WARNING else "") + printable(self.format(record))
        if sys.stderr.isatty():
            tqdm.write(line, file=sys.stderr)
        else:
            print(line, file=sys.stderr, flush=True)


class _Stdout:
    """What commands print through: users' text cannot steer a terminal, and a full disk gets a message."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._guarded(self._stream.write, printable(text))

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        self._guarded(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _guarded(self, call: Callable[..., Any], *arguments: str) -> Any:
        try:
            return call(*arguments)
        except OSError as error:
            # Python flushes once more as it exits, and would print the error again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if not is_disk_full(error):
                raise
            raise InputError(
                "The disk is full, so the output is cut short. Free some space and run the same command."
            ) from error


@contextmanager
def _native_output_to_stderr() -> Iterator[None]:
    """Gloo, which joins CPU hosts, greets each on file descriptor 1, where only the JSON result belongs."""
    with open(os.dup(1), "w", encoding="utf-8", errors="surrogateescape") as stdout, redirect_stdout(stdout):
        os.dup2(2, 1)
        try:
            yield
        finally:
            os.dup2(stdout.fileno(), 1)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bert-jax", description="Pretrain BERT, from raw text to a checkpoint that Hugging Face loads."
    )
    parser.add_argument("--version", action="version", version=f"bert-jax {__version__}")
    groups = {"": parser.add_subparsers(title="commands", required=True, metavar="COMMAND")}
    for command in (x for module in _MODULES for x in vars(module).values() if isinstance(x, Command)):
        group, _, name = command.name.rpartition(" ")
        if group not in groups:
            parent = groups[""].add_parser(group, help=_GROUPS[group], description=_GROUPS[group])
            groups[group] = parent.add_subparsers(title="commands", required=True, metavar="COMMAND")
        summary = command.summary
        subparser = groups[group].add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(run=command.run)
        for flag in command.flags:
            flag.add_to(subparser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv, Arguments())
    if argv is None:
        # Python would spend a fifth of a short command on collecting the libraries' objects as it exits.
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON is UTF-8, and a narrower locale lacks users' scripts.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    logger = logging.getLogger("bert_jax")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)
    may_join_hosts = "platform" in arguments and sys.stdout is sys.__stdout__
    try:
        with (
            _native_output_to_stderr() if may_join_hosts and arguments.json else nullcontext(),
            redirect_stdout(cast(TextIO, _Stdout(sys.stdout))) as stdout,
        ):
            code = arguments.run(arguments) or 0
            stdout.flush()
            return code
    except BertJaxError as error:
        return _report(error)
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to go on.", file=sys.stderr)
        return ResumableError.exit_code
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        return 0
    except MemoryError as error:
        asked = f" ({error})" if str(error) else ""
        print(f"error: Out of memory{asked}. Use a smaller model, batch or input.", file=sys.stderr)
        return InputError.exit_code
    except Exception as error:
        if not (explained := _explained(error)):
            raise
        return _report(explained)


def _report(error: BertJaxError) -> int:
    print(error if isinstance(error, ResumableError) else f"error: {error}", file=sys.stderr)
    return error.exit_code


def _explained(error: Exception) -> BertJaxError | None:
    """The faults that any library may pass on from any command."""
    from bert_jax.installs import missing
    from bert_jax.storage.files import is_transient

    if isinstance(error, ModuleNotFoundError):
        return missing("This command", error)
    if is_disk_full(error):
        return disk_full(getattr(error, "filename", None) or "a file")
    if is_out_of_memory(error):
        return out_of_memory(error)
    if is_transient(error):
        reason = (str(error).strip() or type(error).__name__).partition("\n")[0][:300].rstrip(".")
        return ResumableError(f"A connection failed: {reason}. Run the same command again.")
    return None
