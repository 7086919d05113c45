"""Scores a model that is not fine-tuned on its pretraining objective."""

import logging
import math
import statistics
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_jax.arrays.batch import Batch, PretrainingBatch
from bert_jax.config import Config, load_config
from bert_jax.config.loading import refuse_others
from bert_jax.data.corpus import Corpus
from bert_jax.data.labelled.examples import Chunk
from bert_jax.data.pretraining.heldout import SCORING, frequency_baseline, heldout_batch
from bert_jax.data.readers import Data, data_paths
from bert_jax.distributed.devices import open_local_devices
from bert_jax.distributed.sharding import build_mesh, place
from bert_jax.engines.engine import Program
from bert_jax.errors import InputError
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.kernel_trial import after_trial
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import as_path
from bert_jax.tasks.pretraining import objective_class
from bert_jax.tasks.pretraining.inputs import DataGroup, text_settings
from bert_jax.training.layout import layout_for
from bert_jax.training.scoring import Scorer
from bert_jax.training.step import param_shardings

log = logging.getLogger(__name__)

_SETTINGS = ("data.seq_len", "eval.", "text.", "speed.", "mesh.", "train.batch_size", "seed")
_TOKENS_ON_A_DEVICE = 4096


def score_text(
    model: Pretrained, data: Data, overrides: dict[str, Any], token_logits: Program | None = None
) -> dict[str, float]:
    """An ONNX export has no weights to read, so it comes with the `token_logits` that it computes."""
    devices = open_local_devices()
    if model.tokenizer.vocab_size > (model.config.vocab_size or 0):
        raise InputError(f"{model.name} has no embedding for its mask token. Score it on pairs of texts.")
    config = _scoring_config(model, overrides, len(devices))
    with tempfile.TemporaryDirectory(prefix="bert-jax-") as scratch, data_paths(data) as paths:
        group = DataGroup(paths, as_path(scratch) / "corpus")
        group.prepare(model.tokenizer, text_settings(config, model.tokenizer, hold_out=False))
        corpora = group.corpora()
        streams = [corpus.stream("all") for corpus in corpora]
        if not streams:
            raise InputError("There is no text to score. Give it as --data.")
        tokens, most = sum(stream.tokens for stream in streams), config.eval.max_tokens
        if tokens > most:
            log.info(f"Scoring an even sample of {most:,} of the {tokens:,} tokens (eval.max_tokens).")
        rows = heldout_batch(streams, model.tokenizer, config, config.seed)
    if not rows.weights.any():
        raise InputError(
            f"This text has only tokens that {model.name} does not know, so there is nothing to score."
        )
    if token_logits:
        assert isinstance(rows, Batch)
        scores = _scores_from_logits(token_logits, rows)
    else:
        scores = _scores_from_weights(model, config, rows, overrides.get("train.batch_size"), devices)
    # Most models come without their corpus, so the scored text gives the frequencies for all of them.
    term, (loss, accuracy, counted) = config.objective.token_head, frequency_baseline(rows, model.tokenizer)
    log.info(f"The baseline is word frequencies alone, from {counted:,} unmasked tokens of --data.")
    baseline = {f"{term}_loss": loss, f"{term}_accuracy": accuracy}
    baseline |= {"perplexity": math.exp(loss)} if "perplexity" in scores else {}
    scores |= {f"baseline_{name}": x for name, x in baseline.items()}
    token_length = _characters_per_token(corpora, most)
    scores |= {f"{x}loss_per_character": scores[f"{x}{term}_loss"] / token_length for x in ("", "baseline_")}
    settled = "" if model.config.causal else ", and `bert-jax compare` settles which model is better"
    log.warning(
        "Losses for each token do not compare across tokenizers. "
        f"The loss for each character comes closer{settled}."
    )
    return scores | {"tokens" if model.config.causal else "masked_tokens": int(rows.weights.sum())}


def _scores_from_weights(
    model: Pretrained, config: Config, rows: PretrainingBatch, asked_size: int | None, devices: Sequence[Any]
) -> dict[str, float]:
    mesh = build_mesh(layout_for(config, devices), devices)
    compute = ComputeConfig.choose(after_trial(config, devices).speed, mesh)
    task = objective_class(config.objective)(config, compute)
    weights = model.run_params
    params = place({name: weights[name] for name in task.model_def.weights}, param_shardings(task, mesh))
    batch_size = config.eval.batch_size or max(_TOKENS_ON_A_DEVICE // config.data.seq_len, 1) * len(devices)
    scores = Scorer(task, mesh, rows, asked_size or batch_size)(params)
    del scores["loss"]
    return scores


def _scores_from_logits(token_logits: Program, rows: Batch) -> dict[str, float]:
    """Each packed segment is run by itself."""
    losses, hits = [], []
    for ids, segments, indices, labels, weights in zip(
        rows.tokens.ids, rows.tokens.segment_ids, *rows.masked, strict=True
    ):
        for segment in np.unique(segments[indices[weights > 0]]):
            places, slots = (
                np.flatnonzero(segments == segment),
                (weights > 0) & (segments[indices] == segment),
            )
            logits = token_logits([Chunk(ids[places], len(places))])[0][indices[slots] - places[0]]
            logits -= logits.max(1, keepdims=True)
            losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), labels[slots]])
            hits.append(logits.argmax(1) == labels[slots])
    return {
        "mlm_accuracy": float(np.concatenate(hits).mean()),
        "mlm_loss": float(np.concatenate(losses).mean()),
    }


def _characters_per_token(corpora: Sequence[Corpus], max_tokens: int) -> float:
    """Each corpus counts for the tokens that it gives to the sample."""
    sampled = [min(corpus.tokens, max_tokens / len(corpora)) for corpus in corpora]
    return statistics.fmean([corpus.manifest.fit["characters_per_token"] for corpus in corpora], sampled)


def _scoring_config(model: Pretrained, overrides: dict[str, object], devices: int) -> Config:
    usual = model.config.max_positions if model.config.causal else 128
    trained = model.history.get("config", {})
    defaults = {
        "model": model.config.model_dump(),
        "objective": SCORING.model_dump() | model.objective,
        "data.seq_len": min(trained.get("data", {}).get("seq_len", usual), model.config.max_positions),
        "text.keep_whitespace": trained.get("text", {}).get("keep_whitespace"),
    }
    load_config(Config(), defaults | overrides)  # A mistyped key or a bad value gets its own message.
    refuse_others(overrides, _SETTINGS, "evaluate")
    if probing := [key for key in overrides if key.startswith("eval.probe")]:
        raise InputError(f"{probing[0]} is for `pretrain`. To fine-tune and score, use `bert-jax compare`.")
    return load_config(Config(), defaults | overrides | {"train.batch_size": devices})  # For the layout.
