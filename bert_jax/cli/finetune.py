"""`bert-jax finetune`."""

import argparse
import shlex

import bert_jax
from bert_jax.cli.options import (
    Commands,
    add_command,
    add_hardware,
    add_json,
    add_set,
    options_of,
    report,
    scores_table,
    sigterm_as_interrupt,
)


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "finetune", _finetune, "Train a model for a task, and keep its best epoch."
    )
    parser.add_argument("--task", required=True, choices=("classify", "regress", "qa", "tag"))
    parser.add_argument("--init", required=True, metavar="MODEL", help="a run, an export or a Hub model")
    parser.add_argument(
        "--train", required=True, metavar="FILE", help="labelled examples, or tfds:NAME@SPLIT"
    )
    parser.add_argument("--dev", required=True, metavar="FILE", help="others, to choose the best epoch by")
    parser.add_argument("--out", required=True, metavar="DIR", help="the run folder; a run there is resumed")
    parser.add_argument("--epochs", type=int, metavar="N", help="default: 3, or more for a small set")
    parser.add_argument(
        "--seeds", type=int, default=1, metavar="N", help="runs to give the mean and spread of"
    )
    add_set(parser)
    add_hardware(parser)
    add_json(parser)


def _finetune(arguments: argparse.Namespace) -> None:
    with sigterm_as_interrupt():
        result = bert_jax.finetune(**options_of(arguments))
    steps, folder = ", ".join(f"{run['step']:,}" for run in result.runs), shlex.quote(arguments.out)
    text = (
        f"The best {result.metric} on the dev set came at step {steps}.\n\n"
        f"{scores_table(result.metrics, result.spread)}\n\nNext:\n"
        f"  bert-jax predict {folder} --data YOUR_FILE\n"
        f"  bert-jax export {folder} --out {shlex.quote(arguments.out.rstrip('/') + '-hf')}"
    )
    report(
        arguments,
        {"out": result.path} | result.metrics | {"spread": result.spread, "runs": result.runs},
        text,
    )
