"""Puts the advice into words."""

import math
from collections.abc import Iterator, Mapping

from langcodes.registry_parser import parse_registry

from bert_jax.advice.budget import Budget
from bert_jax.advice.commands import EXAMPLE_BUCKET, Cloud, cleans
from bert_jax.advice.continued import Needs, has_time
from bert_jax.advice.recipe import PAID_PASSES, USEFUL_PASSES, Recipe
from bert_jax.advice.scratch import TOKENS_PER_PARAMETER, TOKENS_PER_PIECE, tokens_needed
from bert_jax.advice.survey import Survey
from bert_jax.installs import how_to_install
from bert_jax.sizing.workload import layer_kernels
from bert_jax.tpu.catalogue import Slice
from bert_jax.tpu.planner.spot import START_UP_HOURS

_LEAST_SHARE_NAMED, _MOST_NAMED = 0.01, 8
_WIDE_RANGE = 1.5  # The ratio of the most distinct text that the sample allows to the least.
_HOW_TO_CHECK = {  # By the head that the objective trains.
    "mlm": "Check the result on a labelled file of yours: add --probe FILE to the last command, or run "
    "`bert-jax compare` afterwards.",
    "lm": "Check the result on held-out text with `bert-jax evaluate`, and read what `generate` writes.",
}
_FOR_SEARCH = (
    "Predicting masked words does not train vectors, and may spoil an embedder's. For search, go on with "
    "`bert-jax finetune --task embed` on the same text, and `evaluate` it beside the original."
)


def on_text(text: Survey, recipe: Recipe) -> Iterator[str]:
    sampled = f", going by a random {_percent(text.sampled_share)} of it" * (text.sampled_share < 1)
    yield f"The corpus has about {_count(recipe.corpus_tokens / text.remaining_share)} tokens{sampled}."
    if text.start_only:
        yield (
            f"Only the start of {text.start_only[0]}{' and of others like it' * (len(text.start_only) > 1)} "
            "was sampled, as its compression or format cannot be entered in the middle. These figures take "
            "the rest to be alike. JSON Lines that are not compressed can be sampled throughout."
        )
    has_moved = any(
        abs(x - text.remaining_languages.get(code, 0)) > 0.05 for code, x in text.languages.items()
    )
    remaining = f", and what would remain as {_mix(text.remaining_languages)}" if has_moved else ""
    yield f"It reads as {_mix(text.languages)}{remaining}."
    yield (
        f"An estimated {_percent(text.duplicate_share)} of it is duplicates, and {_percent(text.junk_share)} "
        f"of the rest is junk or boilerplate. About {_count(recipe.corpus_tokens)} tokens would remain, "
        "and only they count."
    )
    fewest, most = text.duplicate_range
    if 1 - fewest > _WIDE_RANGE * (1 - most):
        yield (
            f"A sample shows few of the copies, and allows for {_percent(fewest)} to {_percent(most)} "
            "duplicates. So ask again on the prepared corpus, whose count is exact, before you pay for a run."
        )
    if text.copied_files:
        yield f"{text.copied_files:,} file(s) are copies of others. Leaving them out saves `prepare` time."
    if text.raw_paths and not text.can_clean:
        yield f"Near-copies and boilerplate were not counted. For that, {how_to_install('clean')}"
    yield from text.notes
    if text.cleaning and not cleans(text, recipe):
        yield "The run drops exact copies itself. After `prepare --clean`, it could not fit its vocabulary."
    elif text.cleaning and not text.can_clean:
        yield "The first command installs the `clean` extra, which --clean needs."


def on_model(text: Survey, recipe: Recipe) -> Iterator[str]:
    model, init = recipe.config.model, recipe.config.init
    if recipe.config.adapt.enabled:
        yield (
            f"Adapt {init}. That keeps what it has learned from other text, "
            f"{'fits its vocabulary to yours, ' * recipe.config.adapt.changes_vocabulary}and ends by saying "
            "whether it helped."
        )
        if not has_time(recipe):
            yield "In so few hours, expect hardly a better model. Give more if you can."
        return
    if init:
        yield (
            f"Continue {init}, with its size and its vocabulary of {model.vocab_size:,}. That keeps what it "
            "has learned from other text, and adapting to a domain's text helps on that domain's tasks "
            "(Gururangan et al. 2020)."
        )
        return
    size = f"Train from scratch, with {model.num_layers} layers of width {model.hidden_size}"
    if recipe.tokens < tokens_needed(recipe):
        yield (
            f"{size}, the smallest size. Even that needs {_count(tokens_needed(recipe))} tokens of training, "
            "so expect it to do no better than a bag of words. More text or time would help; so would a "
            "released model's layers under a new tokenizer (`bert-jax vocabulary`)."
        )
    else:
        yield (
            f"{size}: the largest size that the text and the time can train. It gets "
            f"{recipe.tokens / layer_kernels(model):,.0f} tokens for each parameter of its layers, where "
            f"Hoffmann et al. (2022) find about {TOKENS_PER_PARAMETER} best for a decoder."
        )
    if text.prepared:
        yield f"The vocabulary is the prepared corpus's, of {model.vocab_size:,}."
    else:
        yield (
            f"A new vocabulary of {model.vocab_size:,}: the preset's, unless that would leave a piece under "
            f"{TOKENS_PER_PIECE} occurrences on average to be learned from."
        )


def too_few_dollars(budget: Budget) -> str:
    return (
        f"${budget.dollars:,.2f} would do little more than start {budget.choices[0].name}, so the commands "
        "are for this machine."
    )


def no_tpu_needed(hours_here: float, *, is_asked_for: bool) -> str:
    then = "Ask again without --tpu." if is_asked_for else "So the commands are for it, and cost nothing."
    return (
        "No TPU is needed: this machine would do the run that a TPU would, in an estimated "
        f"{_duration(hours_here)} at most. {then}"
    )


def on_length(recipe: Recipe, budget: Budget, *, is_set: bool) -> Iterator[str]:
    hardware, train, (least, most) = recipe.hardware, recipe.config.train, map(_duration, recipe.hours)
    allowed = _duration(budget.hours) + ("" if is_set else ", unless you give --hours")
    if recipe.is_timed:
        yield (
            f"It times its steps and fits them into {allowed}. That is an estimated {recipe.passes:.3g} "
            f"passes on {hardware.name}, at the fast end of {hardware.basis}."
        )
        return
    if recipe.passes <= 0.9 * recipe.most_passes:
        is_money = budget.hours_on(hardware) < budget.hours
        limit = (
            f"That is what ${budget.dollars:,.2f} buys." if is_money else f"That is what fits in {allowed}."
        )
    elif hardware.tpu:
        limit = (
            f"More are not worth paying for: repeats are as good as new text only up to {PAID_PASSES} passes "
            "(Muennighoff et al. 2023)."
        )
    else:
        limit = f"More would gain little: repeats fade past {USEFUL_PASSES} passes (Muennighoff et al. 2023)."
    yield (
        f"{recipe.passes:.3g} passes: {_count(recipe.tokens)} tokens, in {train.steps:,} steps of "
        f"{train.batch_size:,} rows of {recipe.config.data.seq_len}. {limit}"
    )
    yield (
        f"The estimated time is {_span(least, most)} on "
        f"{hardware.name}, without preparing and compiling. Nothing was timed: it assumes {hardware.basis}."
    )


def on_hardware(recipe: Recipe, budget: Budget, cloud: Cloud) -> Iterator[str]:
    hardware, config = recipe.hardware, recipe.config
    if hardware.platform != "cpu" and not recipe.is_timed:
        each = config.train.batch_size * config.data.seq_len // hardware.devices
        is_short = config.checkpoint.every_steps >= config.train.steps
        yield (
            f"Each device gets {each:,} tokens a step, and the rate of {config.train.learning_rate:g} "
            "follows the root of the batch. It saves a checkpoint every ten minutes"
            + (", which may be only at the end." if is_short else ".")
        )
    if hardware.tpu:
        yield from _on_renting(recipe, budget, cloud, hardware.tpu)
    elif recipe.passes < PAID_PASSES:
        yield (
            "This machine is the limit, and not the text. Ask again with more --hours, with --tpu v5e-16, "
            "or with --budget and --price."
        )


def _on_renting(recipe: Recipe, budget: Budget, cloud: Cloud, tpu: Slice) -> Iterator[str]:
    why = "More chips would add to the cost, or need a larger batch than this run gains from."
    if budget.named is None:
        price = "" if budget.price is None else f", taking --price to be that of a {tpu.generation} chip"
        yield f"Rent {tpu.name}{price}. {why}"
    elif budget.named.name != tpu.name:
        yield f"{budget.named.name} is more than this run needs, so the commands are for {tpu.name}. {why}"
    if cost := budget.cost(recipe.hardware, recipe.config):
        least, most = (f"${dollars:,.2f}" for dollars in cost)
        is_spare = budget.dollars is not None and cost[1] < 0.8 * budget.dollars
        yield (
            f"The estimated cost is {_span(least, most)}, with {_duration(START_UP_HOURS)} for starting up, "
            "and without preemptions, storage or the machine that prepares."
            + (f" The rest of the ${budget.dollars:,.2f} stays unspent." if is_spare else "")
        )
    spot = "to pay less" if budget.price is None else "if your price is a spot price"
    yield f"`launch` rents the slice on demand. Add --dry-run to see its plan first, and --spot {spot}."
    if cloud.bucket == EXAMPLE_BUCKET:
        yield f"Put your own bucket in place of {EXAMPLE_BUCKET}, or ask again with --bucket."
    if cloud.zone is None:
        yield "The zone is an example. Use one near the bucket where you have quota, or give --zone."


def on_checking(recipe: Recipe, needs: Needs) -> list[str]:
    return [*[_FOR_SEARCH] * needs.vectors, _HOW_TO_CHECK[recipe.config.objective.token_head]]


def _mix(languages: Mapping[str, float]) -> str:
    registry = (entry for entry in parse_registry() if entry.get("Type") == "language")
    names = {entry["Subtag"]: entry["Description"][0].partition(" (")[0] for entry in registry}
    named = [item for item in languages.items() if item[1] >= _LEAST_SHARE_NAMED][:_MOST_NAMED]
    special = {"und": "in no known language", "zxx": "not language"}
    words = [
        f"{share:.0%} {special.get(code) or f'{names.get(code, code)} ({code})'}" for code, share in named
    ]
    rest = 1 - sum(share for _, share in named)
    *first, last = words + [f"{rest:.0%} other languages"] * (rest >= _LEAST_SHARE_NAMED)
    return f"{', '.join(first)} and {last}" if first else last


def _span(least: str, most: str) -> str:
    return f"about {most}" if least == most else f"{least} to {most}"


def _percent(share: float) -> str:
    """With the digits that tell it from none and from all."""
    gap = 100 * min(share, 1 - share)
    digits = max(-math.floor(math.log10(gap)), 0) if gap > 1e-6 else 0
    return f"{100 * share:.{digits}f}%"


def _count(number: float) -> str:
    for size, name in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if number >= size:
            return f"{number / size:.3g} {name}"
    return f"{float(f'{number:.2g}'):,.0f}"


def _duration(hours: float) -> str:
    minutes = math.ceil(60 * hours)
    return f"{hours:,.1f} hours" if hours >= 2 else f"{minutes} minute{'s' * (minutes > 1)}"
