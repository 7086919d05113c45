"""`evaluate`: scores a model on some text."""

import dataclasses
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from bert_jax.commands.evaluate_pretrained import score_pretrained
from bert_jax.config import Config, load_config
from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.data.corpus import is_corpus
from bert_jax.data.labelled.beir import Split, find_collection
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.matches import read_matches
from bert_jax.data.labelled.scored_pairs import NotPairsError, read_scored_pairs
from bert_jax.data.readers import Data
from bert_jax.data.readers.memory import paths_in, rereadable
from bert_jax.distributed.devices import open_devices
from bert_jax.errors import InputError
from bert_jax.inference.scoring import score_model
from bert_jax.inference.search.reranking import CrossEncoder
from bert_jax.inference.search.scoring import score_pairs, score_reranking, score_retrieval
from bert_jax.inference.session import settings_for
from bert_jax.inference.vectorizer import Vectorizer
from bert_jax.interop.loading import load_to_run
from bert_jax.pretrained import Pretrained
from bert_jax.runs.seen_data import NOTES, role_of
from bert_jax.storage.files import PathLike
from bert_jax.tasks.finetuning import untuned_head

log = logging.getLogger(__name__)


def evaluate(
    model: Pretrained | PathLike,
    data: Data,
    *,
    split: str | None = None,
    query_prompt: str | None = None,
    document_prompt: str | None = None,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """A fine-tuned model's metrics on labelled data, each with its `baseline_*`.

    Any other is scored by its vectors on a BEIR folder (its test `split`, unless set) or on scored pairs.
    On plain text it gets `mlm_loss` and `mlm_accuracy` at 15% masking, and `nsp_*` or `rtd_*` with that head.
    A model that writes text gets `perplexity` there, and `bleu` and `chrf` on sources with their targets.
    `split` names a BEIR folder's qrels, and `used_for` says if the model's run had the files as train or dev.
    """
    overrides = parse_overrides(overrides)
    open_devices()
    model = load_to_run(model)
    paths, data = paths_in(data, strings_are_paths=True)
    scores = _score(model, data, paths, split, query_prompt, document_prompt, overrides)
    if find_collection(paths):
        return scores | {"split": split or "test"}
    if role := role_of(model, paths):
        log.warning(NOTES[role])
    return scores | ({"used_for": role} if role else {})


def _score(
    model: Pretrained,
    data: Data,
    paths: list[str],
    split: str | None,
    query_prompt: str | None,
    document_prompt: str | None,
    overrides: dict[str, Any],
) -> dict[str, Any]:
    if model.config.generates:
        if find_collection(paths) or any(x is not None for x in (split, query_prompt, document_prompt)):
            model.require_encoder("evaluate on a BEIR folder, or with a prompt")
        return _score_writer(model, rereadable(data), paths, overrides)
    if collection := find_collection(paths):
        read = partial(collection.read, split=split or "test")
        if model.can_rerank and query_prompt is None and document_prompt is None:
            judged = read(settings_for(model, overrides, "evaluate"))
            return score_reranking(CrossEncoder(model, overrides), judged)
        if model.head:
            raise InputError(
                f"{model.name} is fine-tuned to {model.head.task}, and a BEIR folder scores an embedding "
                "model, or a cross-encoder with no prompts. Give it labelled examples."
            )
        return _score_search(model, read, overrides, query_prompt, document_prompt)
    if model.embedder and "mlm" not in model.heads and split is None:
        config = settings_for(model, overrides, "evaluate")
        matches = read_matches(config, data, "--data", "test", binary_scores=True)
        if matches.kind == "corpus":
            raise InputError(
                f"{model.name} has no masked-language head, so it is scored only on a BEIR folder or on "
                "pairs of texts, and --data has one text in each record."
            )
        if matches.kind == "pairs":
            return _score_search(
                model, lambda _: matches.as_collection(), overrides, query_prompt, document_prompt
            )
        if document_prompt is None:
            return _score_pairs(model, matches.examples, overrides, query_prompt)
    if split is not None or document_prompt is not None:
        raise InputError("--split and --document-prompt are for a BEIR folder. Leave them out.")
    if not model.head:
        data = rereadable(data)
        if pairs := _scored_pairs(model, data, overrides):
            return _score_pairs(model, pairs, overrides, query_prompt)
    if query_prompt is not None:
        raise InputError("--query-prompt is for a model that is scored by its vectors. Leave it out.")
    if model.onnx and not model.head:
        raise InputError(
            f"{model.name} is an ONNX export. Score plain text with the model that it came from."
        )
    return (score_model if model.head else score_pretrained)(model, data, overrides)


def _score_writer(
    model: Pretrained, data: Data, paths: list[str], overrides: dict[str, Any]
) -> dict[str, Any]:
    """A published encoder-decoder does not say whether it was fine-tuned, so its data decides."""
    if model.head:
        return score_model(model, data, overrides)
    is_asked = any(key.startswith("task.") for key in overrides)
    if model.config.decoder_layers and (is_asked or not model.history) and not any(map(is_corpus, paths)):
        try:
            return score_model(dataclasses.replace(model, head=untuned_head(model)), data, overrides)
        except NotPairsError:
            if is_asked:
                raise
            log.info("--data has no pairs of a source and a target, so the model is scored on hidden spans.")
    return score_pretrained(model, data, overrides)


def _score_search(
    model: Pretrained,
    read: Callable[[Config], Split],
    overrides: dict[str, Any],
    query_prompt: str | None,
    document_prompt: str | None,
) -> dict[str, Any]:
    vectorizer = Vectorizer.of(model, overrides, "evaluate")
    query_prompt = vectorizer.prompt(query_prompt, vectorizer.embedder.query_prompt)
    document_prompt = vectorizer.prompt(document_prompt, vectorizer.embedder.document_prompt)
    return score_retrieval(vectorizer, read(vectorizer.config), query_prompt, document_prompt)


def _score_pairs(
    model: Pretrained, pairs: list[Example], overrides: dict[str, Any], prompt: str | None
) -> dict[str, Any]:
    vectorizer = Vectorizer.of(model, overrides, "evaluate")
    return score_pairs(vectorizer, pairs, vectorizer.prompt(prompt))


def _scored_pairs(model: Pretrained, data: Data, overrides: dict[str, Any]) -> list[Example] | None:
    """None if the data is rather text for the model's pretraining task."""
    config = load_config(Config(), {k: x for k, x in overrides.items() if k.startswith(("text.", "task."))})
    may_be_text = ("mlm" in model.heads or model.generator is not None) and not config.task.second_column
    try:
        return read_scored_pairs(config, data, unless_corpus=may_be_text)
    except NotPairsError as error:
        if may_be_text:
            return None
        if config.task.second_column:
            raise
        raise InputError(
            f"{model.name} has no masked-language head, so it is scored only on a BEIR folder or on pairs "
            f"of texts with a score. {error}"
        ) from None
