"""`bert-jax fill-mask`."""

import argparse

import bert_jax
from bert_jax.cli.options import Commands, add_command, add_json, add_model, add_set, report


def register(commands: Commands) -> None:
    parser = add_command(commands, "fill-mask", _fill_mask, "Guess the word behind each [MASK].")
    add_model(parser)
    parser.add_argument("text", metavar="TEXT")
    parser.add_argument("--top-k", type=int, default=5, metavar="N", help="guesses for each mask")
    add_set(parser)
    add_json(parser)


def _fill_mask(arguments: argparse.Namespace) -> None:
    masks = bert_jax.fill_mask(
        arguments.model, arguments.text, top_k=arguments.top_k, overrides=arguments.overrides
    )
    lists = ["\n".join(f"{guess['score']:7.2%}  {guess['token']}" for guess in guesses) for guesses in masks]
    report(arguments, {"masks": masks}, "\n\n".join(lists))
