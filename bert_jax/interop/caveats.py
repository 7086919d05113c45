"""What must be said of a model from a run, in the same words by commands, the card and the report."""

from collections.abc import Mapping
from typing import Any

from bert_jax.config import Config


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


def role_of_scored_set(history: Mapping[str, Any]) -> str:
    """Whether the set behind a run's scores chose anything, and so flatters them."""
    if not history["config"].get("task", {}).get("name"):
        return "This text was held out from training and chose nothing."
    if chosen := chosen_by_dev(history):
        return f"This dev set picked {chosen}, so expect lower scores on new data."
    if history.get("dev_picks", True):
        return "This dev set did not pick these weights."
    return "This dev set is too small to pick anything, and its scores mean little."


def chosen_by_dev(history: Mapping[str, Any]) -> str:
    """Such as "the epoch and the thresholds". An export that does not record it is of the best epoch."""
    return " and ".join(f"the {what}" for what in history.get("dev_chose", ["epoch"]))


def against_init(config: Config, scores: Mapping[str, Any], unscored: str) -> str | None:
    """Compares a pretraining run's held-out `scores` with those of the model that it began from."""
    if unscored:
        return f"There is no loss of the model that it began from to compare with, as {unscored}."
    before, after = scores.get("eval_init_loss"), scores.get(f"eval_{config.objective.token_head}_loss")
    if before is None or after is None or not scores["step"]:
        return None
    verdict = "better than" if after < before else "worse than" if after > before else "no better than"
    return (
        f"It is {verdict} the model that it began from: on the same held-out text, the loss went from "
        f"{before:.3f} to {after:.3f}."
    )
