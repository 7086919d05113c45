"""Reads a model card as the Hub does, and runs its example."""

import contextlib
import io
import re
from pathlib import Path

from huggingface_hub import ModelCard


def card_data(folder):
    return ModelCard.load(Path(folder) / "README.md").data


def examples(folder):
    """The code for each client."""
    card = (Path(folder) / "README.md").read_text()
    return dict(re.findall(r"### (\S+)\n\n```\w+\n(.*?)```", card, re.DOTALL))


def run_example(folder):
    """Runs the first, from inside the folder. Returns what it printed."""
    code = next(iter(examples(folder).values()))
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, {})
    return printed.getvalue()
