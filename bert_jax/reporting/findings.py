"""Says in words what looks wrong with a run."""

from collections.abc import Iterator
from statistics import mean, median

from bert_jax.reporting.history import History

_NATS_BELOW_BASELINE = 0.1
_SHARE_ABOVE_BASELINE = 0.01
_SETTLED = 0.2  # Before this share of the run, any model may still be at its baseline.
_MOST_RISE, _NOISE_NEAR_ZERO = 0.05, 0.01
_MOST_INPUT_WAIT = 0.1


def findings(run: History) -> Iterator[tuple[str, str]]:
    """Each with its kind."""
    for kind, check in _CHECKS.items():
        if message := check(run):
            yield kind, message


def _diverged(run: History) -> str | None:
    if not (skipped := max(run.values("skipped"), default=0)):
        return None
    return (
        f"Unstable: {skipped:,.0f} update(s) were skipped, as the loss or the gradient was not finite. "
        "Lower train.learning_rate, or lengthen train.warmup."
    )


def _stuck(run: History) -> str | None:
    scored = run.series(f"eval_{run.metric}")
    if run.score is None or run.baseline is None or scored[-1][0] < _SETTLED * run.config.train.steps:
        return None
    if run.facts.head and run.score < run.baseline + _SHARE_ABOVE_BASELINE:
        return (
            f"Stuck at the baseline: the best {run.metric} is {run.score:.3f}, and ignoring the input gives "
            f"{run.baseline:.3f}. Check the columns, or try more epochs or another train.learning_rate."
        )
    detection, guessing = (run.values(f"eval_{name}_loss")[-1:] for name in ("rtd", "baseline_rtd"))
    if detection and detection >= guessing:
        return (
            f"Stuck at the baseline: the discriminator's loss is {detection[0]:.3f}, and always answering "
            f'"original" gives {guessing[0]:.3f}. Train for longer, or try another train.learning_rate.'
        )
    if not run.facts.head and run.score > run.baseline - _NATS_BELOW_BASELINE:
        return (
            f"Stuck at the baseline: the held-out loss is {run.score:.2f}, and word frequencies alone give "
            f"{run.baseline:.2f}. Train for longer, or try another train.learning_rate."
        )
    return None


def _overfitting(run: History) -> str | None:
    if not (held_out := run.series("eval_loss")):
        return None
    (turn, lowest), (_, last) = min(held_out, key=lambda point: point[1]), held_out[-1]
    before, after = (
        [x for step, x in run.series("loss") if (step > turn) == side][-5:] for side in (False, True)
    )
    rose = last - lowest > max(_MOST_RISE * lowest, _NOISE_NEAR_ZERO)
    if not (rose and before and after) or mean(after) >= mean(before):
        return None
    advice = "The best epoch was kept." if run.facts.head else "Add text or dropout, or take fewer steps."
    return (
        f"Overfitting: since step {turn:,} the held-out loss has risen from {lowest:.3g} to {last:.3g}, "
        f"while the training loss fell. {advice}"
    )


def _input_bound(run: History) -> str | None:
    if (wait := median(run.values("input_wait") or [0])) <= _MOST_INPUT_WAIT:
        return None
    return (
        f"Input-bound: the loop spends {wait:.0%} of its time waiting for data. "
        "Keep the corpus on a local disk or in a bucket of the same region, and leave the host cores free."
    )


def _unscored(run: History) -> str | None:
    if run.score is not None or run.facts.head:
        return None
    return "Unscored: no text is held out, so nothing shows whether the model learned. Give --eval-data."


_CHECKS = {
    "unstable": _diverged,
    "stuck": _stuck,
    "overfitting": _overfitting,
    "input-bound": _input_bound,
    "unscored": _unscored,
}
