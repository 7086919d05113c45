"""What must be said of a model from a run, in the same words by commands, the card and the report."""

from collections.abc import Mapping
from typing import Any

from bert_jax.config import Config
from bert_jax.config.task import DevSet

HELD_OUT_NOTE = "The scores come from text that was held out from training, and that chose nothing."
WORSE_ADVICE = "Keep that model, or train it again with a lower train.learning_rate or on more text."


def caveats(history: Mapping[str, Any]) -> dict[str, str]:
    """By kind, the reasons why these weights are not the ones that their run was meant to give."""
    found = {}
    if (reached := history.get("unfinished_at")) is not None:
        found["unfinished"] = (
            f"The run is unfinished: it reached step {reached:,} of {history['config']['train']['steps']:,}, "
            f"and these weights are from step {history['step']:,}."
        )
    if loss := history.get("best_lost"):
        found["best-lost"] = (
            f"The run's best epoch is {loss}, so these weights are from its newest checkpoint, at step "
            f"{history['step']:,}, and may score lower."
        )
    return found


def dev_note(history: Mapping[str, Any]) -> str:
    """Which set a fine-tuned model's scores come from, and whether that set chose anything."""
    if not (stored := history.get("dev_set")):  # An export of a release that did not record it.
        return "The scores come from the dev set, which picked the epoch, so they flatter the model."
    dev_set = DevSet.model_validate(stored)
    if history["is_best"]:
        return dev_set.note
    fitted = "did not pick this step, but any thresholds were fitted to it"
    small = " With so few examples, a score means little." * dev_set.too_small
    role = fitted if dev_set.chooses else "chose nothing"
    return f"The scores come from {dev_set.name}. That set {role}.{small}"


def dev_role(history: Mapping[str, Any]) -> str:
    """The gist of `dev_note`, for a heading or a label."""
    if (dev_set := history.get("dev_set") or {}).get("folds"):
        return "is the training data, cross-validated"
    if dev_set.get("seen_by_teacher"):
        return "trained its teacher"
    if not dev_set.get("chooses", True):
        return "chose nothing"
    return "picked the epoch" if history.get("is_best", True) else "did not pick this step"


def against_init(config: Config, scores: Mapping[str, Any], unscored: str) -> str | None:
    """Compares a pretraining run's held-out `scores` with those of the model that it began from."""
    if not (losses := _losses(config, scores)):
        reason = f"This model cannot be compared with the one that it began from, as {unscored}."
        return reason if unscored else None
    before, after = losses
    verdict = "better" if after < before else "worse" if after > before else "no better"
    return (
        f"This model is {verdict} than the one that it began from: on the same held-out text, the loss went "
        f"from {before:.3f} to {after:.3f}."
    )


def is_worse_than_init(config: Config, scores: Mapping[str, Any]) -> bool:
    losses = _losses(config, scores)
    return losses is not None and losses[1] > losses[0]


def _losses(config: Config, scores: Mapping[str, Any]) -> tuple[float, float] | None:
    """At step 0 and now."""
    before, after = scores.get("eval_init_loss"), scores.get(f"eval_{config.objective.token_head}_loss")
    return None if before is None or after is None or not scores["step"] else (before, after)
