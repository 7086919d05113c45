"""Using a trained model."""

from typing import TypedDict

import jax
import numpy as np

from bert_jax.batch import Tokens
from bert_jax.devices import open_devices
from bert_jax.errors import InputError
from bert_jax.files import PathLike
from bert_jax.interop.loading import load_model
from bert_jax.model.blueprint import Blueprint, Params
from bert_jax.model.execution import Execution
from bert_jax.model.heads import PretrainingModel
from bert_jax.pretrained import Pretrained


class Guess(TypedDict):
    token: str
    score: float


def fill_mask(model: Pretrained | PathLike, text: str, *, top_k: int = 5) -> list[list[Guess]]:
    """The likeliest tokens for each `[MASK]` in `text`, with their probabilities."""
    if top_k < 1:
        raise InputError(f"--top-k is {top_k}, but it should be at least 1.")
    open_devices()
    model = load_model(model)
    model.require_mlm_head()
    tokenizer, limit = model.tokenizer, model.config.max_positions
    ids = np.array([tokenizer.cls_id, *tokenizer.encode_masked(text), tokenizer.sep_id], np.int32)
    places = np.flatnonzero(ids == tokenizer.mask_id)
    if not places.size:
        raise InputError("The text has no [MASK]. Write it, in capitals, where the word to guess should go.")
    if len(ids) > limit:
        raise InputError(f"The text has {len(ids):,} tokens and the model takes {limit:,}. Shorten it.")
    blueprint = Blueprint(PretrainingModel(model.config, Execution(), pairs=False))

    @jax.jit
    def probabilities(params: Params, tokens: Tokens, places: jax.Array) -> jax.Array:
        bound = blueprint.bind(params)
        return jax.nn.softmax(bound.token_logits(bound.encoder(tokens), places))

    row = Tokens(ids, np.zeros_like(ids), np.ones_like(ids), np.arange(len(ids), dtype=np.int32))
    # A few lengths serve every text, so the compilation cache usually has the program.
    padding = -len(ids) % 32
    tokens = Tokens(*(np.pad(part, (0, padding))[None] for part in row))
    scores = np.asarray(probabilities(model.params, tokens, places[None]))[0, :, : tokenizer.vocab_size]
    best = np.argsort(-scores, axis=1, kind="stable")[:, :top_k].tolist()
    return [
        [
            Guess(token=tokenizer.decode([n]).strip() or tokenizer.token(n), score=float(row[n]))
            for n in chosen
        ]
        for row, chosen in zip(scores, best, strict=True)
    ]
