"""`evaluate`: scores a model on some data."""

import logging
from functools import partial
from typing import Any

from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.data.labelled.beir import find_collection
from bert_jax.data.readers import Data
from bert_jax.data.readers.memory import paths_in, rereadable
from bert_jax.errors import InputError
from bert_jax.evaluation.seen_data import NOTES, role_of
from bert_jax.inference.models import SearchPrompts, load_model
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import PathLike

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
    A generative model gets `perplexity` there, and `bleu` and `chrf` on sources with their targets.
    `split` names a BEIR folder's qrels, and `used_for` says if the model's run had the files as train or dev.
    """
    overrides, prompts = parse_overrides(overrides), SearchPrompts(query_prompt, document_prompt)
    model = load_model(model)
    paths, data = paths_in(data, strings_are_paths=True)
    if collection := find_collection(paths):
        split = split or "test"
        scores = model.score_collection(partial(collection.read, split=split), prompts, overrides)
        return scores | {"split": split}
    if split is not None:
        raise InputError("--split and --document-prompt are for a BEIR folder. Leave them out.")
    scores = model.score(rereadable(data), prompts, overrides)
    if role := role_of(model, paths):
        log.warning(NOTES[role])
    return scores | ({"used_for": role} if role else {})
