"""Scores a fine-tuned model on labelled data."""

import logging
from collections.abc import Sequence
from typing import Any

from bert_jax.config import Config, load_config
from bert_jax.config.loading import Overrides
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.labels import are_numbers
from bert_jax.data.labelled.reading import Data, Reader
from bert_jax.errors import InputError
from bert_jax.inference.breakdown import breakdown
from bert_jax.inference.screening import Screen, has_no_text, needs_both_texts
from bert_jax.inference.session import run_over, settings_for
from bert_jax.pretrained import Pretrained
from bert_jax.progress import progress_bar
from bert_jax.tasks.finetuning import spec_of

log = logging.getLogger(__name__)


def score_model(model: Pretrained, data: Data, overrides: Overrides) -> dict[str, Any]:
    assert model.head is not None
    config, spec = settings_for(model, overrides, "evaluate"), spec_of(model.head)
    if not (examples := list((reader := spec.read(config, labelled=True))(data))):
        raise InputError("There are no examples to score. Give them as --data.")
    examples, blank = without_blanks(examples, any_part=needs_both_texts(model))
    unknown = Screen(model, config, "examples", words=spec.head_kind == "token").check(examples)
    if are_numbers(model.head.labels):
        config = with_class_names(config, reader)
    spec = spec.adapted(config.task, examples)
    for example in examples:
        spec.target(example)  # Refuses an unknown label before the model runs.
    results = run_over(model, "head", config, examples, spec.chunks)
    with progress_bar("scoring", len(examples), iterable=results) as bar:
        predictions = [spec.predict_for_scoring(*result) for result in bar]
    scores, details = spec.score(examples, predictions), breakdown(spec, examples, predictions)
    if "per_class" in details:
        scores |= {f"{kind}micro_f1": scores[kind + spec.metrics[0]] for kind in ("", "baseline_")}
    counts = {"examples": len(examples)} | blank | ({"unknown_examples": unknown} if unknown else {})
    return scores | counts | details


def without_blanks(examples: Sequence[Example], *, any_part: bool) -> tuple[list[Example], dict[str, int]]:
    """The examples that have a text to score, and as `blank_examples` how many others there are, if any."""
    blank = [example for example in examples if has_no_text(example, any_part=any_part)]
    if not blank:
        return list(examples), {}
    found = f"{len(blank):,} of the {len(examples):,} examples have no text"
    if 2 * len(blank) > len(examples):
        raise InputError(
            f"{found}. The first: {blank[0].location}. Remove them, or name the column that has the text as "
            "task.text_column."
        )
    log.warning(f"{found}, and are left out. The first: {blank[0].location}.")
    return [x for x in examples if not has_no_text(x, any_part=any_part)], {"blank_examples": len(blank)}


def with_class_names(config: Config, reader: Reader) -> Config:
    """Unless task.labels is set, it is the names that the file just read stores for its class numbers."""
    if config.task.labels or len(reader.stored_labels) < 2:
        return config
    return load_config(config, {"task.labels": list(reader.stored_labels)})
