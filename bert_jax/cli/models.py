"""The commands that take a trained model: `evaluate`, `export`, `fill-mask`, `predict` and `embed`."""

import argparse
import json

import bert_jax
from bert_jax.cli.options import (
    Commands,
    add_command,
    add_data,
    add_json,
    add_set,
    options_of,
    report,
    scores_table,
)
from bert_jax.files import as_files


def register(commands: Commands) -> None:
    evaluate = add_command(commands, "evaluate", _evaluate, "Score a model on its own task.")
    export = add_command(commands, "export", _export, "Write a folder for transformers or onnxruntime.")
    fill_mask = add_command(commands, "fill-mask", _fill_mask, "Guess the word behind each [MASK].")
    predict = add_command(commands, "predict", _predict, "Print a line of JSON for each input.")
    embed = add_command(commands, "embed", _embed, "Write a vector for each input.")
    for parser in (evaluate, export, fill_mask, predict, embed):
        parser.add_argument("model", metavar="MODEL", help="a run folder, an exported folder or a Hub name")
    for parser in (evaluate, export, fill_mask, embed):
        add_json(parser)
    for parser in (evaluate, predict, embed):
        add_data(parser, required=True)
        add_set(parser)
    export.add_argument("--out", required=True, metavar="DIR")
    export.add_argument("--format", choices=("hf", "onnx"), default="hf")
    export.add_argument(
        "--step", type=int, metavar="N", help="a kept checkpoint other than the newest or best"
    )
    export.add_argument(
        "--generator", action="store_true", help="of an ELECTRA run, in place of the discriminator"
    )
    fill_mask.add_argument("text", metavar="TEXT")
    fill_mask.add_argument("--top-k", type=int, default=5, metavar="N", help="guesses for each mask")
    embed.add_argument("--out", required=True, metavar="FILE.npy")
    embed.add_argument("--pooling", choices=("mean", "cls"), default="mean")
    embed.add_argument(
        "--whiten", nargs="?", const=True, default=False, metavar="FILE", help="fitted to FILE, or to --data"
    )


def _evaluate(arguments: argparse.Namespace) -> None:
    scores = bert_jax.evaluate(arguments.model, arguments.data, overrides=arguments.overrides)
    report(arguments, scores, scores_table(scores, {}))


def _export(arguments: argparse.Namespace) -> None:
    folder = bert_jax.export(**options_of(arguments))
    proof = "the weights read back unchanged" if arguments.format == "hf" else "onnxruntime gives our outputs"
    report(arguments, {"out": str(folder)}, f"Exported to {folder}; {proof}.")


def _fill_mask(arguments: argparse.Namespace) -> None:
    masks = bert_jax.fill_mask(arguments.model, arguments.text, top_k=arguments.top_k)
    lists = ["\n".join(f"{guess['score']:7.2%}  {guess['token']}" for guess in guesses) for guesses in masks]
    report(arguments, {"masks": masks}, "\n\n".join(lists))


def _predict(arguments: argparse.Namespace) -> None:
    for prediction in bert_jax.predict(
        arguments.model, as_files(arguments.data), overrides=arguments.overrides
    ):
        print(json.dumps(prediction, ensure_ascii=False))


def _embed(arguments: argparse.Namespace) -> None:
    options = {key: getattr(arguments, key) for key in ("pooling", "whiten", "out", "overrides")}
    rows, width = bert_jax.embed(arguments.model, as_files(arguments.data), **options).shape
    facts = {"out": arguments.out, "rows": rows, "dimensions": width}
    report(arguments, facts, f"Wrote {rows:,} vectors of {width} dimensions to {arguments.out}.")
