"""From labelled examples to scores: `finetune`, `evaluate`, `compare` and `report`."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import bert_jax
from bert_jax.cli import parsing
from bert_jax.cli.output import readable, show, table
from bert_jax.cli.parsing import DATA, HARDWARE, JSON, MODEL, PLATFORM, SET, Arguments, command, flag, switch
from bert_jax.cli.signals import sigterm_as_interrupt
from bert_jax.config.task import TASK_NAMES
from bert_jax.errors import printable
from bert_jax.reporting.classes import class_tables

if TYPE_CHECKING:
    from bert_jax.commands.finetune import FinetuneResult

_MOST_ERRORS = 5
_LONGEST_NAME, _LONGEST_TEXT, _MATRIX_WIDTH = 40, 200, 96


@command("finetune", "Train a model for a task, and keep its best epoch.", SET, HARDWARE, JSON)
@flag("--task", choices=TASK_NAMES, required=True)
@flag("--init", "MODEL", "a run, an export or a Hub model")
@parsing.examples("FILE", required=True)
@flag("--out", "DIR", "the run folder; a run there is resumed", required=True)
@flag(
    "--config",
    "NAME|FILE",
    "settings, under --set and the flags; with no --init, an encoder-decoder's preset",
)
@flag("--epochs", "N", "default: 3, or more for a small set", type=int)
@flag("--lr", "RATE", "the peak learning rate; default: by width", type=float)
@flag("--batch-size", "N", "default: 32 or 64, or less for a small set", type=int)
@flag("--seeds", "N", "runs, for a mean and a standard deviation", type=int, default=1)
@flag("--teacher", "MODEL", "a model for this task to distil; with no --init, the student is cut from it")
@flag("--layers", "N", "how many layers to keep; default: all of --init, or half of --teacher", type=int)
@parsing.list_flag("--extra-text", "PATH", "text without labels, for the teacher to label")
def finetune(arguments: Arguments) -> None:
    from bert_jax.runs.method import IN_WORDS  # These two import JAX.
    from bert_jax.tasks.task import task_named

    with sigterm_as_interrupt():
        result = bert_jax.finetune(**arguments.options)
    steps, folder = ", ".join(f"{run['step']:,}" for run in result.runs), shlex.quote(arguments.out)
    finished = "This run was finished already, and nothing was trained. " * result.already_finished
    chosen = f"The best {result.metric} on the dev set came at" if result.dev_set.chooses else "The model is"
    method = f"The method was {IN_WORDS[result.method]}. " * (result.method != "full")
    outcome = f"{chosen} step {steps}."
    if not any(run["step"] for run in result.runs):
        outcome = "No gain was shown, so the model keeps its starting weights."
    text = (
        f"{finished}{method}{outcome}\n\n"
        f"{_scores_table(result.metrics, result.spread)}\n\n"
        f"{_interval(result.metric, result.metrics)}{_alternatives(result.metric, result.alternatives)}"
        f"{result.dev_set.note}\n\n{_side_by_side(result)}Next:\n"
        f"  bert-jax report {folder}\n"
        f"  bert-jax {task_named(arguments.task).settings.usage.format(folder)}\n"
        f"  bert-jax export {folder} --out {shlex.quote(arguments.out.rstrip('/') + '-hf')}"
    )
    summary = {"out": result.path} | result.metrics | {"spread": result.spread, "runs": result.runs}
    summary |= {"dev_set": result.dev_set.summary() | {"note": result.dev_set.note}}
    summary |= {"method": result.method} | result.alternatives
    if both := result.side_by_side:
        summary["teacher"] = both.teacher.model_dump() | {"recorded_score": both.recorded}
        summary["student"] = both.student.model_dump()
    show(arguments, summary | {"already_finished": result.already_finished}, text)


def _side_by_side(result: "FinetuneResult") -> str:
    if not (both := result.side_by_side):
        return ""
    rows = [["", result.metric, "layers", "parameters", "ms for one input"]]
    for name, x in (("teacher", both.teacher), ("student", both.student)):
        rows.append([name, readable(x.score), str(x.layers), f"{x.parameters:,}", f"{x.milliseconds:.1f}"])
    note = ""
    if result.dev_set.seen_by_teacher:
        own = (
            "" if both.recorded is None else f" On other examples, the teacher got {readable(both.recorded)}."
        )
        note = f"\nBoth scores are too high.{own} `evaluate` both on a test set."
    return f"{table(rows, numeric=True)}{note}\n\n"


def _interval(metric: str, scores: Mapping[str, float]) -> str:
    if "interval_low" not in scores:
        return ""
    low, high = scores["interval_low"], scores["interval_high"]
    return f"The 95% interval of the {metric} is {low:.2f} to {high:.2f}.\n"


def _alternatives(metric: str, scores: Mapping[str, float]) -> str:
    names = {
        "bag_of_words": "a bag of words",
        "frozen_vectors": "a linear model on frozen vectors",
        "starting_model": "the starting model",
    }
    found = ", and ".join(f"{names[key]} gets {readable(score)}" for key, score in scores.items())
    return f"In {metric} on the same examples, {found}.\n" if scores else ""


def _scores_table(scores: Mapping[str, Any], std: Mapping[str, float]) -> str:
    """Each score, with its standard deviation over seeds and its trivial baseline where it has them."""
    baselines, rows = {f"baseline_{name}" for name in scores}, []
    for name, score in scores.items():
        if name not in baselines and not name.startswith("interval_") and not isinstance(score, dict | list):
            cell = readable(score) + (f" ± {std[name]:.2g}" if std else "")
            baseline = f"baseline {readable(scores[key])}" if (key := f"baseline_{name}") in scores else ""
            rows.append([name.replace("_", " "), cell.ljust(18 if std else 8), baseline])
    return table(rows)


@command("evaluate", "Score a model on the task that it was trained for.", parsing.PROMPTS, SET, JSON)
@MODEL
@DATA
@flag("--split", "NAME", "of a BEIR folder; test by default")
def evaluate(arguments: Arguments) -> None:
    scores = bert_jax.evaluate(**arguments.options)
    show(arguments, scores, "\n\n".join([_scores_table(scores, {}), *_breakdown(scores)]))


def _breakdown(scores: Mapping[str, Any]) -> Iterator[str]:
    """The scores by class, the confusion matrix and the worst errors, for a task that has them."""
    if tables := class_tables(scores):

        def part(shown: int) -> str:
            return f", for the {shown} commonest of {tables.classes:,}" * (shown < tables.classes)

        names = "precision", "recall", "f1"
        rows = [
            [k, *(f"{row[n]:.3f}" for n in names), f"{row['support']:,}"] for k, row in tables.rows.items()
        ]
        yield _class_table(f"Scores by class{part(len(rows))}:", ["", *names, "support"], rows)
        header = [_cut(name, max(_MATRIX_WIDTH // len(tables.names) - 2, 4)) for name in tables.names]
        rows = [[k, *(f"{n:,}" for n in row)] for k, row in zip(tables.names, tables.matrix, strict=True)]
        title = f"Confusion matrix{part(tables.in_matrix)}. Rows are true, and columns predicted:"
        yield _class_table(title, ["", *header], rows)
    if kept := scores.get("set_aside"):
        rows = [[f"{x['share']:.0%}", f"{x['accuracy']:.3f}", f"{x['doubt']:.3f}"] for x in kept]
        header = ["set aside", "accuracy", "highest doubt"]
        yield _class_table("With the most doubtful inputs set aside:", header, rows)
    if errors := scores.get("errors"):
        lines = ["The worst errors:"]
        for error in errors[:_MOST_ERRORS]:
            label, prediction = (_cut(error[key], _LONGEST_TEXT) for key in ("label", "prediction"))
            lines.append(f"{error['location']}: predicted {prediction} for {label} ({error['score']:.3g})")
            lines += [f"  {_cut(text, _LONGEST_TEXT)}" for text in error["text"]]
        yield "\n".join(lines)


def _class_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[_cut(cell, _LONGEST_NAME) for cell in row] for row in (header, *rows)]
    return f"{title}\n{table(cells, numeric=True)}"


def _cut(text: str, most: int) -> str:
    text = printable(" ".join(text.split()))
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


@command(
    "compare",
    "Fine-tune several models on your tasks, beside random weights and a bag of words.",
    SET,
    PLATFORM,
    JSON,
)
@flag("models", "MODEL", "run folders, exported folders or Hub names", nargs="+")
@flag("--task", choices=TASK_NAMES)
@flag("--train", "FILE", "labelled examples")
@flag("--dev", "FILE", "others, which are only scored (default: a tenth of --train)")
@flag("--suite", "FILE.yaml", "several tasks, in place of --task, --train and --dev")
@flag("--out", "DIR", "the folder for all runs; those in it are resumed", required=True)
@flag("--seeds", "N", "runs for each model and task (default: 3)", type=int, default=3)
@flag("--epochs", "N", "default: as `finetune` chooses", type=int)
@switch("--no-random-weights", "leave that baseline out", "store_false", dest="random_weights")
def compare(arguments: Arguments) -> None:
    with sigterm_as_interrupt():
        result = bert_jax.compare(**arguments.options)
    show(arguments, result, comparison_table(result))


def comparison_table(result: Mapping[str, Any]) -> str:
    metrics, seeds = result["metrics"], result["seeds"]
    has_mean = len(metrics) > 1
    titles = [f"{task} ({metric})" for task, metric in metrics.items()] + ["mean"] * has_mean
    lines = [["model", *titles, "parameters", "examples/s"]]
    for row in result["rows"]:
        scores = [row["tasks"][task] for task in metrics] + [row] * has_mean
        counts = ("" if (x := row[k]) is None else f"{x:,.0f}" for k in ("parameters", "examples_per_second"))
        lines.append([row["model"], *map(_mean_and_std, scores), *counts])
    legend = f"mean ± standard deviation of {seeds} seeds" if seeds > 1 else "one seed"
    return (
        f"{table(lines)}\n\nThe scores ({legend}), the encoder's size, and the speed of fine-tuning.\n"
        f"{''.join(_protocols(result))}The runs are in {result['out']}."
    )


def _protocols(result: Mapping[str, Any]) -> Iterator[str]:
    """A line for each task, or for each group of its models if their scores came about differently."""
    for task in result["metrics"]:
        models = defaultdict(list)
        for row in result["rows"]:
            if "scored_on" in (cell := row["tasks"][task]):
                models[_protocol(cell["scored_on"], cell["picked_by"])].append(row["model"])
        for protocol, names in models.items():
            which = f" ({', '.join(names)})" if len(models) > 1 else ""
            yield f"{task}{which}: {protocol}\n"


def _protocol(scored_on: Mapping[str, Any], picked_by: Mapping[str, Any] | None) -> str:
    if scored_on["chooses"]:
        role = "That set also picked the epoch, which flatters the models."
    elif scored_on["folds"]:
        role = "No fold chose anything."
    elif picked_by:
        role = f"That set chose nothing: {picked_by['name']} picked the epoch."
    else:
        role = "That set chose nothing: each model is its last step."
    return f"scored on {scored_on['name']}. {role}" + " So few examples mean little." * scored_on["too_small"]


def _mean_and_std(cell: Mapping[str, Any]) -> str:
    if cell["mean"] is None:
        return "none"
    return f"{cell['mean']:.3f}" + ("" if cell["spread"] is None else f" ± {cell['spread']:.3f}")


@command("report", "Write one HTML page about a run, or to compare several.", JSON)
@flag("runs", "RUN", nargs="+")
@flag("--out", "FILE.html", default="report.html")
def report(arguments: Arguments) -> None:
    result = bert_jax.report(**arguments.options)
    findings = "\n".join(f"{found['run']}: {found['message']}" for found in result["findings"])
    show(arguments, result, f"{findings or 'Nothing looks wrong.'}\nWrote {result['out']}.")
