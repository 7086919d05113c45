"""Commands that take a trained model, and apply it, export it or make another from it."""

import argparse

import bert_jax
from bert_jax.cli import parsing
from bert_jax.cli.output import print_json_lines, show, table
from bert_jax.cli.parsing import DATA, JSON, MODEL, PROMPTS, SET, Arguments, command, flag, list_flag, switch
from bert_jax.config.registry import module_names
from bert_jax.errors import InputError
from bert_jax.storage.files import as_files, as_path


@command("export", "Write a folder for transformers or onnxruntime.", PROMPTS, SET, JSON)
@MODEL
@flag("--out", "DIR", required=True)
@flag("--format", choices=module_names("interop.formats"), default="hf")
@flag("--quantize", help="for ONNX: faster on a CPU, and less exact", choices=["int8"])
@list_flag("--data", "PATH", "to score the model on, before and after, as `evaluate` does")
@flag("--split", "NAME", "of a BEIR folder; test by default")
@flag("--step", "N", "a kept checkpoint other than the newest or best", type=int)
@switch("--generator", "of an ELECTRA run, in place of the discriminator")
@list_flag("--language", "CODE", "for the model card, such as en (default: the base model's)", default=[])
@flag("--license", "ID", "for the model card, such as apache-2.0 (default: the base model's)")
@flag("--push-to-hub", "NAME", "upload it to this Hub repository, which is private if new")
def export(arguments: Arguments) -> None:
    from bert_jax.interop.export_scores import score_rows, stored_scores
    from bert_jax.interop.formats import FORMATS

    folder = bert_jax.export(**arguments.options)
    scores = stored_scores(folder) if arguments.data or arguments.quantize else {}
    lines = [f"Exported to {folder}; {FORMATS[arguments.format].CHECKED}."]
    if "drift" in scores:
        advice = "" if "after" in scores else " To see what that costs in score, give --data."
        lines.append(f"int8 moves the outputs by {scores['drift']:.1%} of their spread.{advice}")
    if "after" in scores:
        lines += ["", table([["", "before", "after"], *score_rows(scores)], numeric=True)]
    show(arguments, {"out": str(folder)} | scores, "\n".join(lines))


@command("fill-mask", "Guess the word behind each [MASK].", SET, JSON)
@MODEL
@flag("text", "TEXT")
@flag("--top-k", "N", "guesses for each mask", type=int, default=5)
def fill_mask(arguments: Arguments) -> None:
    masks = bert_jax.fill_mask(**arguments.options)
    lists = ["\n".join(f"{guess['score']:7.2%}  {guess['token']}" for guess in guesses) for guesses in masks]
    show(arguments, {"masks": masks}, "\n\n".join(lists))


@command("predict", "Print a line of JSON for each input, or write a table.", SET, JSON)
@MODEL
@DATA
@flag("--labels", "A,B,C", "classify with no examples; a label may be NAME=DESCRIPTION", nargs="+")
@flag("--out", "FILE", "a .csv, .tsv, .jsonl or .parquet file, with the input's columns too")
def predict(arguments: Arguments) -> None:
    out = arguments.out
    if arguments.json and out is None:
        raise InputError(
            "--json describes the file of --out. Leave it out for a line of JSON for each input."
        )
    arguments.data = as_files(arguments.data)
    predictions = bert_jax.predict(**arguments.options)
    if out is None:
        print_json_lines(predictions)
    else:
        rows = sum(1 for _ in predictions)
        show(arguments, {"out": out, "rows": rows}, f"Wrote {rows:,} predictions to {out}.")


@command("generate", "Print a line of JSON with the text for each input.", SET)
@MODEL
@DATA
@flag("--max-new-tokens", "N", "default: as the model declares, or 128", type=int)
@flag("--beams", "N", "for beam search; default: as the model declares, or 1", type=int)
@flag("--temperature", "T", "above 0, tokens are sampled", type=float)
@flag("--top-k", "N", "sample among this many of the likeliest tokens", type=int)
@flag("--top-p", "P", "sample among the likeliest tokens that make up this share", type=float)
@flag("--seed", "N", "of sampling", type=int, default=0)
def generate(arguments: Arguments) -> None:
    arguments.data = as_files(arguments.data)
    print_json_lines(bert_jax.generate(**arguments.options))


@command("embed", "Write a vector for each input.", SET, JSON)
@MODEL
@DATA
@flag("--out", "FILE.npy", "the ids are written beside it", required=True)
@flag("--pooling", help="in place of what the model declares", choices=("mean", "cls"))
@flag("--prompt", "P", "a name that the model declares, or the text itself")
@flag("--dimensions", "N", "keep only the first", type=int)
@switch("--normalize", "scale each vector to a length of 1")
@flag("--whiten", "FILE", "fitted to FILE, or to --data", nargs="?", const=True, default=False)
def embed(arguments: Arguments) -> None:
    from bert_jax.inference.vector_files import VectorFiles

    arguments.data = as_files(arguments.data)
    rows, width = bert_jax.embed(**arguments.options).shape
    out, ids = arguments.out, VectorFiles(as_path(arguments.out)).ids
    text = f"Wrote {rows:,} vectors of {width} dimensions to {out}, and their ids to {ids.name}."
    show(arguments, {"out": out, "rows": rows, "dimensions": width, "ids": str(ids)}, text)


@command("search", "Print the best passages for each query, as JSON.", PROMPTS, SET)
@MODEL
@DATA
@parsing.together(
    flag("--queries", "FILE", "a query on each line, or in each record"),
    flag("--query", "TEXT", "may be repeated", action="append"),
    exactly_one=True,
)
@flag("--top", "K", "hits for each query; 10 by default", type=int, default=10)
@flag("--mode", help="default: hybrid, if the texts are at hand", choices=("hybrid", "dense", "keyword"))
@flag("--rerank", "MODEL", "a cross-encoder that reorders the hits")
@flag("--candidates", "N", "hits to rerank, if more than --top", type=int)
@switch(
    "--passages",
    "cut long texts into passages, as is the default for a folder",
    argparse.BooleanOptionalAction,
)
def search(arguments: Arguments) -> None:
    options = arguments.options
    inputs = {"data": as_files(arguments.data), "queries": options.pop("query") or arguments.queries}
    print_json_lines(bert_jax.search(**options | inputs))


@command("average", "Average the weights of branches or checkpoints of one run.", JSON)
@flag("models", "RUN[@STEP]", "two or more runs, or exports of them", nargs="+")
@flag("--out", "DIR", "an export, which every command takes as a model", required=True)
def average(arguments: Arguments) -> None:
    folder, count = bert_jax.average(**arguments.options), len(arguments.models)
    text = f"Averaged {count} models into {folder}. It has no scores yet; `bert-jax evaluate` gives them."
    show(arguments, {"out": str(folder), "models": count}, text)


@command("vocabulary", "Give a trained model more words or fewer, or a new tokenizer.", SET, JSON)
@MODEL
@flag("--add", "FILE", "words to add, one on each line")
@list_flag("--trim", "PATH", "text; the pieces that it does not need are dropped")
@flag("--tokenizer", "T", "a tokenizer to replace the model's")
@flag("--out", "DIR", "an export, to give to `pretrain --init`", required=True)
def vocabulary(arguments: Arguments) -> None:
    show(arguments, bert_jax.change_vocabulary(**arguments.options))
