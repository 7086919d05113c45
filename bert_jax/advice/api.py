"""`advise`: chooses a run, and says why."""

import itertools
import json
import math
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from bert_jax.advice.continued import Needs, continued, has_time
from bert_jax.advice.hardware import Hardware, this_machine, tpu_slice
from bert_jax.advice.language import is_english
from bert_jax.advice.recipe import USEFUL_PASSES, Recipe
from bert_jax.advice.scratch import (
    TOKENS_PER_PARAMETER,
    TOKENS_PER_PIECE,
    from_scratch,
    tokens_needed,
    tokens_with_a_new_tokenizer,
)
from bert_jax.advice.survey import Survey, survey
from bert_jax.config import Config, load_config
from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.config.task import TASK_NAMES
from bert_jax.data.readers.memory import paths_in
from bert_jax.errors import InputError
from bert_jax.sizing.workload import layer_kernels, workload
from bert_jax.storage.files import PathLike, path_list
from bert_jax.tpu.planner.estimate import Estimate

_PLENTY = 1_000_000_000  # Tokens.
_BASE_WIDTH = 768
_LEAST_PAIRABLE_SHARE, _LEAST_PAIRABLE_DOCUMENTS = 0.5, 10
_FLAGS = {"init": "--init", "train.steps": "--steps"}
_HOW_TO_CHECK = {  # By the head that the objective trains.
    "mlm": "Check the result on a labelled file of yours: add --probe FILE to the command, or run "
    "`bert-jax compare` afterwards.",
    "lm": "Check the result on held-out text with `bert-jax evaluate`, and read what `generate` writes.",
}
_FOR_SEARCH = (
    "Predicting masked words does not train vectors, and may spoil an embedder's. For search, go on with "
    "`bert-jax finetune --task embed` on the same text, and `evaluate` it beside the original."
)


def advise(
    data: PathLike | Sequence[PathLike],
    *,
    tpu: str | None = None,
    hours: float | None = None,
    init: PathLike | Sequence[PathLike] = (),
    task: str | None = None,
    scratch: bool = False,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """An `adapt` or `pretrain` `command` for this text and its `reasons`, with the figures that they name.

    It is for this machine, or for the slice `tpu`. `init` are the models to consider continuing, in place of
    some released ones; with `scratch` there are none. `task` is what the model will be fine-tuned for.
    `overrides` sets `text.*`.
    """
    (paths, _), given = paths_in(data, strings_are_paths=True), path_list(init)
    if not paths:
        raise InputError(
            "`advise` needs the paths of the text, as its command names them. Save a table first."
        )
    reading = parse_overrides(overrides)
    settings = load_config(Config(), reading)
    if others := [key for key in reading if not key.startswith("text.")]:
        raise InputError(
            f"`advise` takes only text.* settings. Add {others[0]} to the command that it gives."
        )
    if hours is not None and not 0 < hours < math.inf:
        raise InputError(f"--hours is {hours:g}, but it should be a number above 0.")
    if given and scratch:
        raise InputError("--init names models to continue, and --scratch rules that out. Leave one out.")
    needs = _needs(task)
    hardware = this_machine() if tpu is None else tpu_slice(tpu)
    text, budget = survey(paths, settings.text), hours or hardware.default_hours

    recipe, on_start = (None, []) if scratch else continued(text, hardware, budget, given, needs)
    if recipe is None or (recipe.corpus_tokens >= _PLENTY and not given and not is_english(text.passages)):
        anew = from_scratch(text, tokens_with_a_new_tokenizer(text, settings.tokenizer), hardware, budget)
        if recipe and anew.config.model.hidden_size >= _BASE_WIDTH:
            on_start.append("But the text and the time suffice for a full-size model with a new tokenizer.")
            recipe = anew
        recipe = recipe or anew
    recipe, on_settings = _runnable(recipe.changed(reading), text, hardware)
    config, sampled = recipe.config, ", going by a part of its files" if text.is_estimate else ""
    reasons = [
        f"The corpus has about {_count(recipe.corpus_tokens)} tokens{sampled}.",
        *on_start,
        *_on_model(text, recipe),
        *_on_length(recipe, hardware, budget, is_set=hours is not None),
        *on_settings,
        *_on_slice(text, recipe, hardware, budget),
        *[_FOR_SEARCH] * needs.vectors,
        _HOW_TO_CHECK[config.objective.token_head],
    ]
    return {
        "command": _command(recipe, paths, budget),
        "reasons": reasons,
        "start": "continued" if config.init else "scratch",
        "init": config.init,
        "config": recipe.preset,
        "parameters": workload(config).parameters,
        "vocab_size": config.model.vocab_size,
        "corpus_tokens": recipe.corpus_tokens,
        "passes": recipe.passes,
        "steps": config.train.steps,
        "tpu": hardware.tpu and hardware.tpu.name,
        "estimated_hours": list(hardware.hours(config)),
    }


def _needs(task: str | None) -> Needs:
    if task is None:
        return Needs()
    if task not in TASK_NAMES:
        raise InputError(f"--task is {task!r}, but it should be one of: {', '.join(TASK_NAMES)}.")
    from bert_jax.tasks.task import task_named  # Imports JAX.

    settings = task_named(task).settings
    if not settings.takes_encoder:
        raise InputError(
            f"`advise` chooses among encoders, which cannot {task}. Leave --task out, and give --init."
        )
    return Needs(settings.gains_from_case, settings.starts_from_embedder)


def _runnable(recipe: Recipe, text: Survey, hardware: Hardware) -> tuple[Recipe, list[str]]:
    """Adds the settings that `pretrain` needs to accept the text and to fit in memory, with their reasons."""
    config, reasons = recipe.config, []
    can_pair = (
        text.documents >= _LEAST_PAIRABLE_DOCUMENTS and text.multi_sentence_share > _LEAST_PAIRABLE_SHARE
    )
    if config.objective.pairs != "none" and not can_pair:
        recipe = recipe.changed({"objective.pairs": "none"})
        reasons.append("No sentence pairs: they need many documents of several sentences each.")
    if hardware.tpu:
        plan = Estimate(hardware.tpu).plan(recipe.config, teacher=None)
        if plan["fix"]:
            recipe = recipe.changed(parse_overrides(plan["fix"]))
            reasons.append(f"By the planner's estimate, the step fits only with {' '.join(plan['fix'])}.")
        elif not plan["fits"]:
            raise InputError(f"{recipe.config.init} does not fit on {hardware.name}. Choose a larger --tpu.")
    return recipe, reasons


def _command(recipe: Recipe, paths: Sequence[str], hours: float) -> str:
    settings, name, words = dict(recipe.settings), recipe.preset, ["pretrain", "--config", recipe.preset]
    if recipe.config.adapt.enabled:
        del settings["train.steps"]
        name, words = "adapted", ["adapt", _as_argument(settings.pop("init")), "--hours", f"{hours:g}"]
    outs = itertools.chain([f"runs/{name}"], (f"runs/{name}-{n}" for n in itertools.count(2)))
    words = ["bert-jax", *words, "--data", *map(_as_argument, paths)]
    words += [
        word for key, flag in _FLAGS.items() if key in settings for word in (flag, str(settings.pop(key)))
    ]
    words += ["--out", next(out for out in outs if not os.path.exists(out))]
    sets = [f"{key}={x if isinstance(x, str) else json.dumps(x)}" for key, x in settings.items()]
    return shlex.join([*words, "--set", *sets] if sets else words)


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _on_model(text: Survey, recipe: Recipe) -> Iterator[str]:
    model, init = recipe.config.model, recipe.config.init
    if recipe.config.adapt.enabled:
        yield (
            f"Adapt {init}. That keeps what it has learned from other text, "
            f"{'fits its vocabulary to yours, ' * recipe.config.adapt.changes_vocabulary}and ends by saying "
            "whether it helped."
        )
        if not has_time(recipe):
            yield "In so few hours, expect a smaller model but hardly a better one. Give more if you can."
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


def _on_length(recipe: Recipe, hardware: Hardware, hours: float, *, is_set: bool) -> Iterator[str]:
    train, (least, most) = recipe.config.train, map(_duration, hardware.hours(recipe.config))
    allowed = _duration(hours) + ("" if is_set else ", unless you give --hours")
    if recipe.config.adapt.enabled:
        yield (
            f"It times its steps and fits them into {allowed}. That is an estimated {recipe.passes:.3g} "
            f"passes on {hardware.name}, at the fast end of {hardware.basis}."
        )
        return
    duration = f"about {most}" if least == most else f"{least} to {most}"
    if recipe.passes > 0.95 * USEFUL_PASSES:
        limit = f"More would gain little: repeats fade past {USEFUL_PASSES} passes (Muennighoff et al. 2023)."
    else:
        limit = f"That is what fits in {allowed}."
    yield (
        f"{recipe.passes:.3g} passes: {_count(recipe.tokens)} tokens, in {train.steps:,} steps of "
        f"{train.batch_size:,} rows. {limit}"
    )
    yield (
        f"The estimated time is {duration} on {hardware.name}, without preparing and compiling. "
        f"Nothing was timed: it assumes {hardware.basis}."
    )


def _on_slice(text: Survey, recipe: Recipe, hardware: Hardware, hours: float) -> Iterator[str]:
    if hardware.tpu is None:
        if recipe.passes < USEFUL_PASSES / 4:
            yield "This machine is the limit, and not the text. Ask again with more --hours, or --tpu v5e-16."
        return
    tpu, smaller = hardware.tpu, []
    for power in range(int(tpu.name.partition("-")[2]).bit_length()):
        with suppress(InputError):  # Not every size exists.
            smaller.append(tpu_slice(f"{tpu.generation}-{2**power}"))
    enough = next((each for each in smaller if each.hours(recipe.config)[1] <= hours), hardware)
    if enough.name != hardware.name:
        most = _duration(enough.hours(recipe.config)[1])
        yield f"{tpu.name} is more than this run needs: {enough.name} would take an estimated {most} at most."
    hosts = ", on every host, with a shared --out" if tpu.hosts > 1 else ""
    adapt = recipe.config.adapt
    model = f" --config adapt --init {shlex.quote(str(recipe.config.init))}" if adapt.enabled else ""
    prepare = "" if text.prepared or adapt.enabled else ", and `prepare` a large corpus first"
    yield (
        f"The command is for a TPU VM that you have{hosts}. To rent the slice, give the same flags to "
        f"`bert-jax launch --tpu {tpu.name} --zone ZONE{model}`, with --data and --out in a bucket{prepare}."
    )


def _count(number: float) -> str:
    for size, name in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if number >= size:
            return f"{number / size:.3g} {name}"
    return f"{float(f'{number:.2g}'):,.0f}"


def _duration(hours: float) -> str:
    minutes = math.ceil(60 * hours)
    return f"{hours:,.1f} hours" if hours >= 2 else f"{minutes} minute{'s' * (minutes > 1)}"
