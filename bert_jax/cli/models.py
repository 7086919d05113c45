"""The commands that take a trained model: `evaluate`, `export` and `fill-mask`."""

import argparse

import bert_jax
from bert_jax.cli.options import Commands, add_command, add_data, add_json, add_set, report


def register(commands: Commands) -> None:
    evaluate = add_command(commands, "evaluate", _evaluate, "Score a model on some text.")
    export = add_command(commands, "export", _export, "Write a folder that transformers loads.")
    fill_mask = add_command(commands, "fill-mask", _fill_mask, "Guess the word behind each [MASK].")
    for parser in (evaluate, export, fill_mask):
        parser.add_argument("model", metavar="MODEL", help="a run folder, an exported folder or a Hub name")
        add_json(parser)
    add_data(evaluate, required=True)
    add_set(evaluate)
    export.add_argument("--out", required=True, metavar="DIR")
    export.add_argument("--format", choices=("hf",), default="hf")
    export.add_argument("--step", type=int, metavar="N", help="a kept checkpoint other than the newest")
    fill_mask.add_argument("text", metavar="TEXT")
    fill_mask.add_argument("--top-k", type=int, default=5, metavar="N", help="guesses for each mask")


def _evaluate(arguments: argparse.Namespace) -> None:
    report(arguments, bert_jax.evaluate(arguments.model, arguments.data, overrides=arguments.overrides))


def _export(arguments: argparse.Namespace) -> None:
    folder = bert_jax.export(arguments.model, arguments.out, step=arguments.step)
    report(arguments, {"out": str(folder)}, f"Exported to {folder}; the weights read back unchanged.")


def _fill_mask(arguments: argparse.Namespace) -> None:
    masks = bert_jax.fill_mask(arguments.model, arguments.text, top_k=arguments.top_k)
    lists = ["\n".join(f"{guess['score']:7.2%}  {guess['token']}" for guess in guesses) for guesses in masks]
    report(arguments, {"masks": masks}, "\n\n".join(lists))
