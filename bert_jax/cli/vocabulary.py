"""`bert-jax vocabulary`."""

import argparse

import bert_jax
from bert_jax.cli.options import Commands, add_command, add_json, options_of, report


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "vocabulary", _vocabulary, "Give a trained model more words, or a new tokenizer."
    )
    parser.add_argument("model", metavar="MODEL", help="a run folder, an exported folder or a Hub name")
    parser.add_argument("--add", metavar="FILE", help="words to add, one on each line")
    parser.add_argument("--tokenizer", metavar="T", help="a tokenizer to replace the model's")
    parser.add_argument("--out", required=True, metavar="DIR", help="an export, to give to `pretrain --init`")
    add_json(parser)


def _vocabulary(arguments: argparse.Namespace) -> None:
    report(arguments, bert_jax.change_vocabulary(**options_of(arguments)))
