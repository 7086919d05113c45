"""Measures an adapted model beside the one that it began from, on text that neither was trained on here."""

import logging
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bert_jax.config import Config
from bert_jax.config.adaptation import Figures, Outcome, ProbeFacts
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.data.corpus import Corpus, is_corpus
from bert_jax.data.labelled.examples import Example
from bert_jax.data.nearest import normalized
from bert_jax.data.preparation import measure_tokenizer
from bert_jax.data.pretraining.heldout import sample_text
from bert_jax.distributed import hosts
from bert_jax.inference.models import Model, load_model
from bert_jax.inference.word_loss import loss_per_character
from bert_jax.interop.loading import read_run
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs.origin import Origin
from bert_jax.tasks.kinds import declares_vectors
from bert_jax.tasks.pretraining.inputs import Inputs, open_inputs

log = logging.getLogger(__name__)

_HELDOUT_TOKENS, _PASSAGE_TOKENS = 16_384, 48
_LEAST_TO_RANK, _MOST_TIMED = 20, 64  # Passages.

ProbeModel = Callable[[Pretrained], tuple[float, ProbeFacts]]


def record_outcome(folder: RunFolder, origin: Origin, probe: ProbeModel | None) -> None:
    """Stores it in run.json, unless it is there for these weights and this probe. Every host calls this."""
    config = folder.config()
    if (stored := folder.outcome(config.train.steps)) and (stored.probe or not probe):
        return
    if (start := origin.as_it_began("init", folder)) is None:
        log.warning(f"This model cannot be compared with {config.init}, which has gone or changed since.")
        return
    log.info(f"Comparing the result with {config.init}.")
    models, facts, figures = (start, read_run(folder)), None, []
    passages = _heldout_passages(open_inputs(config, folder))
    for model in models:
        with quietly():
            measured = hosts.on_leader(partial(_measure, load_model(model), config, passages))
        score, facts = probe(model) if probe else (None, None)
        figures.append(Figures(**measured, probe=score))
    outcome = Outcome(step=config.train.steps, before=figures[0], after=figures[1], probe=facts)
    hosts.on_leader(lambda: folder.update_metadata(outcome=outcome))


def _heldout_passages(inputs: Inputs) -> list[str]:
    """The corpus holds only ids, so they are decoded. Each passage ends where a word does."""
    tokenizer, streams, passages = inputs.tokenizer, inputs.eval_streams(), []
    for text in (sample_text(stream, _HELDOUT_TOKENS // len(streams)) for stream in streams):
        for start, stop, _ in text.spans:
            ids = text.tokens[start:stop]
            ids = ids[~np.isin(ids, list(tokenizer.special_ids))]
            word_starts = np.flatnonzero(~tokenizer.continues_word[ids])
            cuts = word_starts[np.unique(word_starts // _PASSAGE_TOKENS, return_index=True)[1]]
            passages += [tokenizer.decode(part).strip() for part in np.split(ids, cuts)[1:]]
    return [passage for passage in passages if passage]


def _measure(model: Model, config: Config, passages: Sequence[str]) -> dict[str, Any]:
    figures = {"parameters": model.parameters, "characters_per_token": _token_length(model, config)}
    if not passages:
        return figures
    settings = {"text.allow_unknown": True, "speed.precision": config.speed.precision}
    speed = config.speed.model_copy(update={"attention": "auto", "remat": False})
    return figures | {
        "loss_per_character": loss_per_character(model, passages, speed),
        "characters_per_second": _speed(model, settings, passages[:_MOST_TIMED]),
        "retrieval": _retrieval(model, settings, passages) if declares_vectors(model) else None,
    }


def _token_length(model: Model, config: Config) -> float:
    if text := [path for path in config.data.paths if not is_corpus(path)]:
        return float(measure_tokenizer(model.tokenizer, text, config.text)["characters_per_token"])
    return statistics.fmean(Corpus(path).manifest.fit["characters_per_token"] for path in config.data.paths)


def _speed(model: Model, settings: dict[str, Any], passages: Sequence[str]) -> float:
    """The best of three passes, of which the first also compiles."""
    embedder, seconds = model.as_embedder(settings, "adapt", EmbedderConfig()), []
    for _ in range(3):
        began = time.perf_counter()
        embedder.array([Example("", (passage,)) for passage in passages], "")
        seconds.append(time.perf_counter() - began)
    return sum(map(len, passages)) / min(seconds)


def _retrieval(model: Model, settings: dict[str, Any], passages: Sequence[str]) -> float | None:
    """How well the first half of each passage finds its second half, among all the second halves."""
    if len(passages) < _LEAST_TO_RANK:
        return None
    middles = [max(passage.find(" ", len(passage) // 2), len(passage) // 2, 1) for passage in passages]
    embedder = model.as_embedder(settings, "adapt")
    halves = zip(*((x[:at], x[at:]) for x, at in zip(passages, middles, strict=True)), strict=True)
    first, second = (
        embedder.array([Example("", (x,)) for x in half], embedder.prompt(None)) for half in halves
    )
    cosines = normalized(first) @ normalized(second).T
    return float(np.mean(1 / (cosines >= cosines.diagonal()[:, None]).sum(axis=1)))
