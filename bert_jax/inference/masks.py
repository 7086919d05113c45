"""`fill_mask`: the likeliest tokens behind each [MASK]."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy.special import softmax

from bert_jax.config import Config
from bert_jax.downstream.examples import Window, room
from bert_jax.errors import InputError
from bert_jax.files import PathLike
from bert_jax.inference.session import by_example, runner, settings_for
from bert_jax.interop.loading import load_model
from bert_jax.pretrained import Pretrained
from bert_jax.tokenization import Tokenizer


class Guess(TypedDict):
    token: str
    score: float


def fill_mask(model: Pretrained | PathLike, text: str, *, top_k: int = 5) -> list[list[Guess]]:
    """The likeliest tokens for each `[MASK]` in `text`, with their probabilities."""
    if top_k < 1:
        raise InputError(f"--top-k is {top_k}, but it should be at least 1.")
    model = load_model(model)
    (masks,) = guess_masks(model, [text], settings_for(model, (), "fill-mask"), top_k)
    if not masks:
        raise InputError("The text has no [MASK]. Write it, in capitals, where the word to guess should go.")
    return masks


def guess_masks(
    model: Pretrained, texts: Sequence[str], config: Config, top_k: int = 5
) -> list[list[list[Guess]]]:
    model = model.mask_filler()
    tokenizer = model.tokenizer
    table, bias = (model.params[n][: tokenizer.vocab_size] for n in ("encoder.embeddings.tokens", "mlm.bias"))

    def guesses(features: np.ndarray) -> list[list[Guess]]:
        chances = softmax(features @ table.T + bias, axis=1)
        likely = np.argpartition(-chances, min(top_k, len(bias) - 1), axis=1)[:, :top_k].tolist()
        return [
            [
                Guess(token=tokenizer.decode([n]).strip() or tokenizer.token(n), score=float(row[n]))
                for n in sorted(ids, key=lambda n: (-row[n], n))
            ]
            for row, ids in zip(chances, likely, strict=True)
        ]

    windows = [_windows(tokenizer, text, config.data.seq_len) for text in texts]
    outputs = by_example(runner(model, "masks", config), windows)
    return [
        [mask for window, x in zip(own, features, strict=True) for mask in guesses(x[window.origin])]
        for own, features in zip(windows, outputs, strict=True)
    ]


def _windows(tokenizer: Tokenizer, text: str, seq_len: int) -> list[Window]:
    """The whole text if it fits, and otherwise a window around each mask."""
    ids, space = tokenizer.encode_masked(text), room(tokenizer, seq_len, 1)
    windows: dict[int, Window] = {}
    for place in (place for place, id_ in enumerate(ids) if id_ == tokenizer.mask_id):
        start = max(min(place - space // 2, len(ids) - space), 0)
        if start not in windows:
            windows[start] = Window.of(tokenizer, ids[start : start + space])
            windows[start].origin = []
        windows[start].origin.append(place - start + 1)
    return list(windows.values())
