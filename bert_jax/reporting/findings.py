"""Says in words what looks wrong with a run."""

from collections.abc import Iterator
from statistics import mean, median
from typing import Any

from bert_jax.config.task import LEAST_DEV_EXAMPLES, OVERLAP
from bert_jax.errors import InputError
from bert_jax.evaluation.evaluator import WORD_MATCHING
from bert_jax.interop.caveats import WORSE_ADVICE, against_init, caveats, is_worse_than_init
from bert_jax.interop.loading import read_run
from bert_jax.interop.outcome import has_worse_vectors, verdict
from bert_jax.reporting.history import History
from bert_jax.runs.best_epoch import still_improving
from bert_jax.tasks.pretraining import objective_class
from bert_jax.tasks.task import task_named

_NATS_BELOW_BASELINE = 0.1
_SHARE_ABOVE_BASELINE = 0.01
_UNDERTRAINED = 0.75  # Of the baseline's loss. Google's BERT-Tiny has about 0.52 of it, and BERT-Base 0.29.
_SETTLED = 0.2  # Before this share of the run, any model may still be at its baseline.
_NEAR_OVERLAP = 0.9  # It parts the five runs of docs/choosing.md by their STS-B scores.
_MOST_RISE, _NOISE_NEAR_ZERO = 0.05, 0.01
_MOST_INPUT_WAIT = 0.1
_UNSTABLE = (
    "Unstable: {:,.0f} update(s) were skipped, as the loss or the gradient was not finite. "
    "Lower train.learning_rate, or lengthen train.warmup."
)
_INPUT_BOUND = (
    "Input-bound: the loop spends {:.0%} of its time waiting for data. "
    "Keep the corpus on a local disk or in a bucket of the same region, and leave the host cores free."
)
_CANNOT_COMPARE = (
    "Behind word overlap: the overlap probe scores {:.2f}, and counting words {:.2f}. Expect the model to "
    "do badly on pairs of texts. Train for longer, or with another recipe."
)
_SMALL_DEV = (
    "Too small a dev set: the score comes from {}, and means little. Give a --dev with {} or more, or "
    "`evaluate` on a larger set."
)
_UNSAVED = "The run is unfinished: it reached step {:,} of {:,}, and has no checkpoint yet."
_UNREADABLE = "Damaged: the run's model cannot be loaded. Restore its folder from a good copy."
_BETTER_START = "Start from a better pretrained model; `bert-jax compare` tries several."
_UNSCORED = "Unscored: no text is held out, so nothing shows whether the model learned. Give --eval-data."


def findings(run: History) -> Iterator[tuple[str, str]]:
    """The kind and the message of each finding."""
    yield from _caveats(run).items()
    if run.dev_set and run.dev_set.too_small:
        yield "small-dev", _SMALL_DEV.format(run.dev_set.name, LEAST_DEV_EXAMPLES)
    if is_worse_than_init(run.config, run.last_scores) and _is_settled(run, run.metric):
        yield "worse-than-init", f"{against_init(run.config, run.last_scores, '')} {WORSE_ADVICE}"
    if run.outcome and (verdict(run.outcome).helped is False or has_worse_vectors(run.outcome)):
        yield "worse-than-init", verdict(run.outcome).text
    if message := still_improving(run.folder, run.metric):
        yield "still-improving", message
    if skipped := max(run.values("skipped"), default=0):
        yield "unstable", _UNSTABLE.format(skipped)
    if message := _stuck(run):
        yield "stuck", message
    elif message := _undertrained(run):
        yield "undertrained", message
    elif message := _behind_bag_of_words(run):
        yield "bag-of-words", message
    if message := _behind_in_probe(run):
        yield "bag-of-words", message
    elif message := _no_gain_in_probe(run):
        yield "no-gain", message
    if message := _overfitting(run):
        yield "overfitting", message
    if (wait := median(run.values("input_wait") or [0])) > _MOST_INPUT_WAIT:
        yield "input-bound", _INPUT_BOUND.format(wait)
    if run.score is None and not run.metadata.head:
        yield "unscored", _UNSCORED


def _caveats(run: History) -> dict[str, str]:
    """What any command that is given this run would say of it."""
    if not run.has_checkpoint:
        is_under_way = run.metadata.started and not run.is_finished
        return {"unfinished": _UNSAVED.format(run.step, run.last_step)} if is_under_way else {}
    try:
        return caveats(read_run(run.folder).history)
    except InputError:  # Its message has paths, which must stay off the page.
        return {"damaged": _UNREADABLE}


def _is_settled(run: History, metric: str) -> bool:
    scored = run.series(f"eval_{metric}")
    return bool(scored) and scored[-1][0] >= _SETTLED * run.last_step


def _score_name(run: History) -> str:
    return f"the {'best' if run.picks_best else 'last'} {run.metric}"


def _stuck(run: History) -> str | None:
    if run.score is None or run.baseline is None or not _is_settled(run, run.metric):
        return None
    baseline = run.metadata.head and task_named(run.metadata.head.task).evaluator.baseline
    if baseline == WORD_MATCHING:
        return None  # That baseline is the bag of words, which has a separate finding.
    if baseline and run.score < run.baseline + _SHARE_ABOVE_BASELINE:
        return (
            f"Stuck at the baseline: {_score_name(run)} is {run.score:.3f}, and {baseline.method} "
            f"gives {run.baseline:.3f}. Check the columns, or try more epochs or another train.learning_rate."
        )
    latest = {key: value for line in run.lines for key, value in line.items() if value is not None}
    if not run.metadata.head and (warning := objective_class(run.config.objective).warning(latest)):
        return f"Stuck at the baseline. {warning} Train for longer, or try another train.learning_rate."
    if not run.metadata.head and run.score > run.baseline - _NATS_BELOW_BASELINE:
        return (
            f"Stuck at the baseline: the held-out loss is {run.score:.2f}, and word frequencies alone give "
            f"{run.baseline:.2f}. Train for longer, or try another train.learning_rate."
        )
    return None


def _undertrained(run: History) -> str | None:
    if run.metadata.head or run.score is None or run.baseline is None or not _is_settled(run, run.metric):
        return None
    # A loss that was lower once is a matter of overfitting, and more steps would not help.
    if min(run.values(f"eval_{run.metric}")) <= _UNDERTRAINED * run.baseline:
        return None
    return (
        f"Undertrained{' so far' * (run.step < run.last_step)}: the held-out loss is {run.score:.2f}, only "
        f"{1 - run.score / run.baseline:.0%} below the {run.baseline:.2f} of word frequencies alone. "
        "Google's smallest BERT is nearly 50% below. Train for longer or on more text, or start from a "
        "trained model; `bert-jax advise` suggests how."
    )


def _behind_bag_of_words(run: History) -> str | None:
    counted = run.metadata.bag_of_words.get(run.metric)
    if counted is None or run.score is None or run.score > counted or not _is_settled(run, run.metric):
        return None
    advice = "The task needs no model." if counted > 1 - _SHARE_ABOVE_BASELINE else _BETTER_START
    return (
        f"No better than word overlap: {_score_name(run)} is {run.score:.3f}, and a bag of words gives "
        f"{counted:.3f} on the same dev set. {advice}"
    )


def _probes(run: History) -> list[tuple[dict[str, Any], str]]:
    """Each line with a probe's score, and its metric. A resumed run may have changed its probe."""
    prefix = "eval_probe_"
    return [(line, key.removeprefix(prefix)) for line in run.lines for key in line if key.startswith(prefix)]


def _no_gain_in_probe(run: History) -> str | None:
    if len(probed := _probes(run)) < 2:
        return None
    (first, _), (last, metric) = probed[0], probed[-1]
    key, baseline = f"eval_probe_{metric}", f"eval_baseline_probe_{metric}"
    # Another baseline means another file. The overlap probe has no room to gain in a trained model.
    if first["step"] or metric == OVERLAP or first.get(baseline) != last[baseline]:
        return None
    if None in (first[key], last[key]) or last[key] > first[key] or not _is_settled(run, f"probe_{metric}"):
        return None
    return (
        f"No gain on the probe: its {metric} is {last[key]:.3f} at step {last['step']:,}, and was "
        f"{first[key]:.3f} before training. The probe is brief, so confirm it with `bert-jax compare`. "
        "Then train on more text, or on text that is more like the task's."
    )


def _behind_in_probe(run: History) -> str | None:
    if not (probed := _probes(run)):
        return None
    line, metric = probed[-1]
    score, baseline = line[f"eval_probe_{metric}"], line[f"eval_baseline_probe_{metric}"]
    if score is None or score > baseline or not _is_settled(run, f"probe_{metric}"):
        return None
    if metric == OVERLAP:  # Counting words all but solves it, so a model need only come near.
        return None if score > _NEAR_OVERLAP * baseline else _CANNOT_COMPARE.format(score, baseline)
    return (
        f"No better than word overlap: at step {line['step']:,} the probe's {metric} is {score:.3f}, and a "
        f"bag of words or a constant answer gives {baseline:.3f}. The probe is brief, so confirm it with "
        "`bert-jax compare`. Then train for longer or on more text, or start from a trained model."
    )


def _overfitting(run: History) -> str | None:
    if not (held_out := run.series("eval_loss")) or (run.dev_set and run.dev_set.too_small):
        return None
    (turn, lowest), (_, last) = min(held_out, key=lambda point: point[1]), held_out[-1]
    before, after = (
        [x for step, x in run.series("loss") if (step > turn) == side][-5:] for side in (False, True)
    )
    rose = last - lowest > max(_MOST_RISE * lowest, _NOISE_NEAR_ZERO)
    if not (rose and before and after) or mean(after) >= mean(before):
        return None
    more = "Add examples" if run.metadata.head else "Add text or dropout"
    advice = "The best epoch was kept." if run.picks_best else f"{more}, or take fewer steps."
    return (
        f"Overfitting: since step {turn:,} the held-out loss has risen from {lowest:.3g} to {last:.3g}, "
        f"while the training loss fell. {advice}"
    )
