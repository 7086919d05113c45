"""Says whether `adapt` helped, in the same words in the terminal, the report and the card."""

import math
from typing import NamedTuple

from bert_jax.config.adaptation import Outcome

_LOSS_NOISE, _RETRIEVAL_NOISE = 0.02, 0.02  # As a share of the loss, and in reciprocal rank.
_ROWS = {
    "parameters": ("Parameters", "{:,}"),
    "characters_per_second": ("Characters read a second", "{:,.0f}"),
    "characters_per_token": ("Characters a token", "{:.2f}"),
    "loss_per_character": ("Held-out loss for each masked character", "{:.3f}"),
    "retrieval": ("Held-out retrieval by its vectors (MRR)", "{:.3f}"),
    "probe": ("Probe", "{:.3f}"),
}
_ADVICE = "Keep the model that it began from, or adapt it for longer, or on text more like the task's."


class Verdict(NamedTuple):
    helped: bool | None  # None where the figures cannot tell.
    text: str


def outcome_rows(outcome: Outcome) -> list[tuple[str, str, str]]:
    """Each figure that was measured: its name, and its value before and after."""
    rows = []
    for key, (name, form) in _ROWS.items():
        values = getattr(outcome.before, key), getattr(outcome.after, key)
        name += f" ({outcome.probe.metric})" if key == "probe" and outcome.probe else ""
        if values != (None, None):
            before, after = ("none" if value is None else form.format(value) for value in values)
            rows.append((name, before, after))
    return rows


def verdict(outcome: Outcome) -> Verdict:
    """A probe decides where there is one, since a lower loss does not promise a better fine-tuned model."""
    helped, text = _by_probe(outcome) or _by_loss(outcome)
    return Verdict(helped, " ".join(filter(None, [text, _ADVICE * (helped is False), _on_vectors(outcome)])))


def has_worse_vectors(outcome: Outcome) -> bool:
    before, after = outcome.before.retrieval, outcome.after.retrieval
    return before is not None and after is not None and after < before - _RETRIEVAL_NOISE


def _by_probe(outcome: Outcome) -> Verdict | None:
    before, after, probe = outcome.before.probe, outcome.after.probe, outcome.probe
    if before is None or after is None or probe is None:
        return None
    change = f"the probe's {probe.metric} went from {before:.3f} to {after:.3f}"
    if after <= before:
        return Verdict(False, f"Adapting did not help: {change}.")
    share = min(max(before, 0.05), 0.95)
    if after - before > math.sqrt(share * (1 - share) / probe.examples):  # The score's standard error.
        return Verdict(True, f"Adapting helped: {change}, in one brief run of each model.")
    return Verdict(
        None,
        f"It is unclear whether adapting helped: {change}, which is within the noise of "
        f"{probe.examples:,} examples. `bert-jax compare` settles it.",
    )


def _by_loss(outcome: Outcome) -> Verdict:
    before, after = outcome.before.loss_per_character, outcome.after.loss_per_character
    check = "Give --probe a labelled file, or use `bert-jax compare`, to see what it does for a task."
    if after is None:
        return Verdict(None, f"Too little text is held out to show whether adapting helped. {check}")
    if before is None:
        return Verdict(None, f"The model had no MLM head, so no loss shows whether adapting helped. {check}")
    change = f"the loss on masked words of held-out text went from {before:.3f} to {after:.3f}"
    if after > (1 - _LOSS_NOISE) * before:
        return Verdict(False, f"Adapting did not help: {change}.")
    return Verdict(True, f"Adapting helped the model to predict this text: {change}. {check}")


def _on_vectors(outcome: Outcome) -> str:
    if outcome.before.retrieval is None:
        return ""
    retrain = "train them again with `bert-jax finetune --task embed`"
    if has_worse_vectors(outcome):
        return f"Its vectors got worse. For search, keep the model that it began from, or {retrain}."
    return (
        "Its vectors got no worse at matching the halves of held-out passages. Shared words go far there, so "
        f"check them with `bert-jax evaluate` before you search, or {retrain}."
    )
