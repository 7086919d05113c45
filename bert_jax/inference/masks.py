"""`fill_mask`: the likeliest tokens behind each [MASK]."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypedDict

import numpy as np
from scipy.special import softmax

from bert_jax.config import Config
from bert_jax.config.loading import Overrides
from bert_jax.data.labelled.examples import Chunk, Example, text_capacity
from bert_jax.errors import InputError
from bert_jax.inference.screening import Screen
from bert_jax.inference.session import run_over, settings_for
from bert_jax.interop.loading import load_model
from bert_jax.pretrained import Pretrained
from bert_jax.storage.files import PathLike
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.tokenizer import LONGEST_INPUT


class Guess(TypedDict):
    token: str
    score: float


def fill_mask(
    model: Pretrained | PathLike, text: str, *, top_k: int = 5, overrides: Overrides = ()
) -> list[list[Guess]]:
    """The likeliest tokens for each `[MASK]` in `text`, with their probabilities."""
    if top_k < 1:
        raise InputError(f"--top-k is {top_k}, but it should be at least 1.")
    model = load_model(model)
    config, examples = settings_for(model, overrides, "fill-mask"), [Example("", (text,))]
    Screen(model.mask_filler(), config, "inputs").check(examples)
    ((_, masks),) = guess_masks(model, examples, config, top_k)
    if not masks:
        raise InputError("The text has no [MASK]. Write it, in capitals, where the word to guess should go.")
    return masks


def guess_masks(
    model: Pretrained, examples: Iterable[Example], config: Config, top_k: int = 5
) -> Iterator[tuple[Example, list[list[Guess]]]]:
    model = model.mask_filler()
    tokenizer = model.tokenizer
    table, bias = (model.params[n][: tokenizer.vocab_size] for n in ("encoder.embeddings.tokens", "mlm.bias"))

    def guesses(features: np.ndarray) -> Iterator[list[Guess]]:
        for row in softmax(features @ table.T + bias, axis=1):
            likely = np.argpartition(-row, min(top_k, len(row) - 1))[:top_k].tolist()
            likely.sort(key=lambda n: (-row[n], n))
            tokens = (tokenizer.decode([n]).strip() or tokenizer.token(n) for n in likely)
            yield [Guess(token=x, score=float(row[n])) for x, n in zip(tokens, likely, strict=True)]

    for example, chunks, outputs in run_over(model, "masks", config, examples, mask_chunks):
        yield example, [g for c, x in zip(chunks, outputs, strict=True) for g in guesses(x[c.alignment])]


def mask_chunks(examples: Sequence[Example], tokenizer: Tokenizer, seq_len: int) -> list[list[Chunk]]:
    for example in examples:
        if len(example.parts[0]) > LONGEST_INPUT:
            where = f"{example.location}," if example.location else "The text"
            raise InputError(
                f"{where} is past the limit of {LONGEST_INPUT:,} characters for masks. Split it."
            )
    return [_chunks(tokenizer, example.parts[0], seq_len) for example in examples]


def _chunks(tokenizer: Tokenizer, text: str, seq_len: int) -> list[Chunk]:
    """The whole text if it fits, and otherwise a chunk around each mask."""
    ids, capacity = tokenizer.encode_masked(text), text_capacity(tokenizer, seq_len, 1)
    chunks: dict[int, Chunk] = {}
    for index in (index for index, id_ in enumerate(ids) if id_ == tokenizer.mask_id):
        start = max(min(index - capacity // 2, len(ids) - capacity), 0)
        if start not in chunks:
            chunks[start] = Chunk.of(tokenizer, ids[start : start + capacity])
            chunks[start].alignment = []
        chunks[start].alignment.append(index - start + 1)
    return list(chunks.values())
