"""`bert-jax compare`."""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import bert_jax
from bert_jax.cli.options import (
    Commands,
    add_command,
    add_json,
    add_platform,
    add_set,
    options_of,
    report,
    sigterm_as_interrupt,
)
from bert_jax.config.task import TASK_NAMES


def register(commands: Commands) -> None:
    summary = "Fine-tune several models on your tasks, beside random weights and a bag of words."
    parser = add_command(commands, "compare", _compare, summary)
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="run folders, exported folders or Hub names")
    add("--task", choices=TASK_NAMES)
    add("--train", metavar="FILE", help="labelled examples")
    add("--dev", metavar="FILE", help="others, which are only scored (default: a tenth of --train)")
    add("--suite", metavar="FILE.yaml", help="several tasks, in place of --task, --train and --dev")
    add("--out", required=True, metavar="DIR", help="the folder for all runs; those in it are resumed")
    add("--seeds", type=int, default=3, metavar="N", help="runs for each model and task (default: 3)")
    add("--epochs", type=int, metavar="N", help="default: as `finetune` chooses")
    add("--no-random-weights", action="store_false", dest="random_weights", help="leave that baseline out")
    add_set(parser)
    add_platform(parser)
    add_json(parser)


def _compare(arguments: argparse.Namespace) -> None:
    with sigterm_as_interrupt():
        result = bert_jax.compare(**options_of(arguments))
    report(arguments, result, comparison_table(result))


def comparison_table(result: Mapping[str, Any]) -> str:
    metrics = result["metrics"]
    has_mean = len(metrics) > 1
    titles = [f"{task} ({metric})" for task, metric in metrics.items()] + ["mean"] * has_mean
    lines = [["model", *titles, "parameters", "examples/s"]]
    for row in result["rows"]:
        scores = [row["tasks"][task] for task in metrics] + [row] * has_mean
        counts = ("" if (x := row[k]) is None else f"{x:,.0f}" for k in ("parameters", "examples_per_second"))
        lines.append([row["model"], *map(_score, scores), *counts])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    seeds = result["seeds"]
    spread = f"mean ± standard deviation of {seeds} seeds" if seeds > 1 else "one seed"
    return (
        f"{table}\n\nThe scores ({spread}), the encoder's size, and the speed of fine-tuning.\n"
        f"{''.join(_sources(result))}The runs are in {result['out']}."
    )


def _sources(result: Mapping[str, Any]) -> Iterator[str]:
    """A line for each task, or for each group of its models if their scores came about differently."""
    for task in result["metrics"]:
        models = defaultdict(list)
        for row in result["rows"]:
            if "scored_on" in (cell := row["tasks"][task]):
                models[_source(cell["scored_on"], cell["picked_by"])].append(row["model"])
        for source, names in models.items():
            which = f" ({', '.join(names)})" if len(models) > 1 else ""
            yield f"{task}{which}: {source}\n"


def _source(scored_on: Mapping[str, Any], picked_by: Mapping[str, Any] | None) -> str:
    if scored_on["chooses"]:
        role = "That set also picked the epoch, which flatters the models."
    elif picked_by:
        role = f"That set chose nothing: {picked_by['name']} picked the epoch."
    else:
        role = "That set chose nothing: each model is its last step."
    return f"scored on {scored_on['name']}. {role}" + " So few examples mean little." * scored_on["too_small"]


def _score(cell: Mapping[str, Any]) -> str:
    if cell["mean"] is None:
        return "none"
    return f"{cell['mean']:.3f}" + ("" if cell["spread"] is None else f" ± {cell['spread']:.3f}")
