"""`bert-jax finetune`."""

import argparse
import shlex

import bert_jax
from bert_jax.cli.options import (
    Commands,
    add_command,
    add_examples,
    add_hardware,
    add_json,
    add_set,
    options_of,
    report,
    scores_table,
    sigterm_as_interrupt,
)
from bert_jax.config.task import TASK_NAMES


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "finetune", _finetune, "Train a model for a task, and keep its best epoch."
    )
    parser.add_argument("--task", required=True, choices=TASK_NAMES)
    parser.add_argument("--init", metavar="MODEL", help="a run, an export or a Hub model")
    add_examples(parser, "FILE", required=True)
    parser.add_argument("--out", required=True, metavar="DIR", help="the run folder; a run there is resumed")
    parser.add_argument(
        "--config",
        metavar="NAME|FILE",
        help="settings, under --set and the flags; with no --init, an encoder-decoder's preset",
    )
    parser.add_argument("--epochs", type=int, metavar="N", help="default: 3, or more for a small set")
    parser.add_argument("--lr", type=float, metavar="RATE", help="the peak learning rate; default: by width")
    parser.add_argument(
        "--batch-size", type=int, metavar="N", help="default: 32 or 64, or less for a small set"
    )
    parser.add_argument(
        "--seeds", type=int, default=1, metavar="N", help="runs to give the mean and spread of"
    )
    add_set(parser)
    add_hardware(parser)
    add_json(parser)


def _finetune(arguments: argparse.Namespace) -> None:
    from bert_jax.run_folder.folder import RunFolder

    with sigterm_as_interrupt():
        result = bert_jax.finetune(**options_of(arguments))
    steps, folder = ", ".join(f"{run['step']:,}" for run in result.runs), shlex.quote(arguments.out)
    head = RunFolder(result.runs[0]["out"]).metadata().head
    use = (
        "search {} --data YOUR_TEXT --query QUERY"
        if head and head.embedder
        else "generate {} --data YOUR_FILE"
        if head and head.generation
        else "predict {} --data YOUR_FILE"
    )
    finished = "This run was finished already, and nothing was trained. " * result.already_finished
    chosen = f"The best {result.metric} on the dev set came at" if result.dev_set.chooses else "The model is"
    text = (
        f"{finished}{chosen} step {steps}.\n\n"
        f"{scores_table(result.metrics, result.spread, keep=result.metric)}\n\n"
        f"{result.dev_set.note}\n\nNext:\n"
        f"  bert-jax report {folder}\n"
        f"  bert-jax {use.format(folder)}\n"
        f"  bert-jax export {folder} --out {shlex.quote(arguments.out.rstrip('/') + '-hf')}"
    )
    summary = {"out": result.path} | result.metrics | {"spread": result.spread, "runs": result.runs}
    summary |= {"dev_set": result.dev_set.summary() | {"note": result.dev_set.note}}
    summary |= {"already_finished": result.already_finished}
    report(arguments, summary, text)
