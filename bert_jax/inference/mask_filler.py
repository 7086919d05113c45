"""Finds the likeliest tokens behind each [MASK]."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypedDict

import numpy as np

from bert_jax.arrays.probabilities import softmax
from bert_jax.config import Config
from bert_jax.data.labelled.examples import (
    INPUTS_AT_ONCE,
    Chunk,
    Example,
    Examples,
    Prediction,
    text_capacity,
)
from bert_jax.data.labelled.reading import Reader
from bert_jax.data.readers import Data
from bert_jax.errors import InputError
from bert_jax.evaluation.evaluator import InWords
from bert_jax.inference.loaded import LoadedModel, run_over
from bert_jax.tasks.screening import Screen, marks
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.tokenizer import LONGEST_INPUT


class Guess(TypedDict):
    token: str
    score: float


class MaskFiller:
    def __init__(self, model: LoadedModel, config: Config) -> None:
        self._model, self._config = model, config
        self.screen = Screen(model, config, "inputs")
        self._run = model.backend.mask_features(config.speed)

    def __call__(self, data: Data, *, keep_records: bool = False) -> Iterator[tuple[Example, Prediction]]:
        reader = Reader(self._config, trained_on=("text",), keep_records=keep_records)
        results = self.guess(self.screen.ahead(reader, data, self._chunks))
        first = list(itertools.islice(results, INPUTS_AT_ONCE))
        if first and not any(masks for _, masks in first):
            raise InputError(
                f"{self._model.name} is not fine-tuned, so it can only fill masks, and this text has no "
                "[MASK]. Run `bert-jax finetune` first, or `bert-jax embed` for vectors."
            )
        yield from ((x, {"masks": masks} | marks(x)) for x, masks in itertools.chain(first, results))

    def show(self, samples: Examples) -> list[InWords]:
        def top_three(masks: list[list[Guess]]) -> str:
            return ", ".join(
                f"{guess['token']} ({guess['score']:.0%})" for mask in masks for guess in mask[:3]
            )

        return [(list(x.parts), x.label, top_three(masks)) for x, masks in self.guess(samples)]

    def guess(
        self, examples: Iterable[Example], top_k: int = 5
    ) -> Iterator[tuple[Example, list[list[Guess]]]]:
        tokenizer, seq_len = self._model.tokenizer, self._config.data.seq_len
        table, bias = self._model.output_layer

        def guesses(features: np.ndarray) -> Iterator[list[Guess]]:
            for row in softmax(features @ table.T + bias, axis=1):
                likely = np.argpartition(-row, min(top_k, len(row) - 1))[:top_k].tolist()
                likely.sort(key=lambda n: (-row[n], n))
                tokens = (tokenizer.decode([n]).strip() or tokenizer.token(n) for n in likely)
                yield [Guess(token=x, score=float(row[n])) for x, n in zip(tokens, likely, strict=True)]

        results = run_over(self._run, examples, self._chunks, seq_len, table.shape[1], per_token=True)
        for example, chunks, outputs in results:
            yield example, [g for c, x in zip(chunks, outputs, strict=True) for g in guesses(x[c.alignment])]

    def _chunks(self, examples: Examples) -> list[list[Chunk]]:
        for example in examples:
            if len(example.parts[0]) > LONGEST_INPUT:
                where = f"{example.location}," if example.location else "The text"
                raise InputError(
                    f"{where} is past the limit of {LONGEST_INPUT:,} characters for masks. Split it."
                )
        return [_chunks(self._model.tokenizer, x.parts[0], self._config.data.seq_len) for x in examples]


def _chunks(tokenizer: Tokenizer, text: str, seq_len: int) -> list[Chunk]:
    """The whole text if it fits, and otherwise a chunk around each mask."""
    ids, capacity = tokenizer.encode_masked(text), text_capacity(tokenizer, seq_len, 1)
    chunks: dict[int, Chunk] = {}
    for index in (index for index, id_ in enumerate(ids) if id_ == tokenizer.mask_id):
        start = max(min(index - capacity // 2, len(ids) - capacity), 0)
        if start not in chunks:
            chunks[start] = Chunk.of(tokenizer, ids[start : start + capacity])
            chunks[start].alignment = []
        chunks[start].alignment.append(index - start + len(tokenizer.input_start))
    return list(chunks.values())
