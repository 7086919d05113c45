"""An example as a file gives it, and the chunks of tokens in which a model reads it."""

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from bert_jax.errors import InputError
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.tokenizer import LONGEST_INPUT

log = logging.getLogger(__name__)

T = TypeVar("T")

UNLABELLED = -1
INPUTS_AT_ONCE = 2048  # Enough to pack well.
_CHARACTERS_AT_ONCE = 2_000_000
_TOKENS_COMPARED = 8192  # Of each text of a pair, to tell which is the longer.


@dataclass(frozen=True, slots=True)
class Example:
    location: str  # Such as `train.tsv, line 3`.
    parts: tuple[str, ...]  # One text, a pair, a question and its context, or words.
    label: Any = None  # In the form that its task reads.
    id: str | None = None
    row: int = 0  # Its place in the data, from 1. Empty and skipped rows count, and a header does not.
    record: Mapping[str, Any] | None = None  # All of its columns, if the reader was asked to keep them.
    file: str = ""  # Or `The table` or `The list`, for data in memory.
    unknown: float | None = None  # The share of its text that the model cannot read, once that is measured.


@dataclass(slots=True)
class Chunk:
    """`[CLS] A [SEP]` or `[CLS] A [SEP] B [SEP]`, no longer than the model's limit."""

    ids: NDArray[np.int32]
    second: int  # Where B starts, or the length if there is no B.
    label: Any = None  # As it goes into a batch.
    alignment: Any = None  # What maps its tokens back to the example's text.
    truncated: bool = False  # Whether some of the example's text is in none of its chunks.
    weight: float = field(default=1.0, kw_only=True)  # In the loss.

    @classmethod
    def of(cls, tokenizer: Tokenizer, first: Sequence[int], second: Sequence[int] | None = None) -> Self:
        separators = [tokenizer.sep_id] * (1 if second is None else tokenizer.separators)
        ids = [*tokenizer.input_start, *first, *separators]
        rest = [] if second is None else [*second, tokenizer.sep_id]
        return cls(np.array(ids + rest, np.int32), len(ids))


Examples = Sequence[Example]
Chunks = Sequence[Chunk]
Outputs = Sequence[np.ndarray]  # The model's outputs for each chunk.
Prediction = dict[str, Any]
Predictions = Sequence[Prediction]


def references(label: str | Sequence[str]) -> tuple[str, ...]:
    """The targets of a source, whose label is one text or several."""
    return (label,) if isinstance(label, str) else tuple(label)


def text_capacity(tokenizer: Tokenizer, seq_len: int, parts: int) -> int:
    """How many tokens of text fit in a chunk beside the special tokens."""
    return seq_len - len(tokenizer.input_start) - 1 - (parts - 1) * tokenizer.separators


def truncated_chunks(examples: Sequence[Example], tokenizer: Tokenizer, seq_len: int) -> list[list[Chunk]]:
    """One chunk for each example. The longer text of a pair is truncated first."""
    texts = [part for example in examples for part in example.parts]
    most = max(seq_len, _TOKENS_COMPARED) if len(texts) > len(examples) else seq_len
    encoded = iter(tokenizer.encode_inputs(texts, most))
    chunks = []
    for example in examples:
        parts = [next(encoded) for _ in example.parts]
        capacity, length = text_capacity(tokenizer, seq_len, len(parts)), sum(map(len, parts))
        shorter, *longer = sorted(parts, key=len)
        del shorter[capacity // len(parts) :]
        for part in longer:
            del part[capacity - len(shorter) :]
        chunks.append([chunk := Chunk.of(tokenizer, *parts)])
        chunk.truncated = length > capacity
    return chunks


def whole_chunks(examples: Sequence[Example], tokenizer: Tokenizer, seq_len: int) -> list[list[Chunk]]:
    """Each text in as few chunks as hold it. They are equally long, so that they may count equally."""
    for example in (example for example in examples if len(example.parts[0]) > LONGEST_INPUT):
        raise InputError(
            f"{example.location}, is past the limit of {LONGEST_INPUT:,} characters for one text. Split it, "
            "or read only its start with task.long_texts=truncate."
        )
    capacity, chunks = max(text_capacity(tokenizer, seq_len, 1), 1), []
    for group in in_groups(examples):
        for ids in tokenizer.encode_inputs(example.parts[0] for example in group):
            count = max(math.ceil(len(ids) / capacity), 1)
            edges = (n * len(ids) // count for n in range(count + 1))
            chunks.append([Chunk.of(tokenizer, ids[start:stop]) for start, stop in itertools.pairwise(edges)])
    return chunks


def in_groups(examples: Iterable[Example], copies: int = 1) -> Iterator[list[Example]]:
    """Groups of as many examples as are tokenized at once, each so many times."""
    return groups_of(examples, lambda example: copies * sum(map(len, example.parts)), _CHARACTERS_AT_ONCE)


def groups_of(items: Iterable[T], size: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Each group ends at INPUTS_AT_ONCE items, or with the item that brings their sizes to `limit`."""
    group, total = [], 0
    for item in items:
        group.append(item)
        if (total := total + size(item)) >= limit or len(group) == INPUTS_AT_ONCE:
            yield group
            group, total = [], 0
    if group:
        yield group


def by_example(run: Callable[[Chunks], Outputs], chunks: Sequence[Chunks]) -> list[list[np.ndarray]]:
    """Runs the chunks of several examples together, and gives each example its outputs."""
    outputs = iter(run([chunk for of_example in chunks for chunk in of_example]))
    return [[next(outputs) for _ in of_example] for of_example in chunks]


def report_truncation(count: int, total: int, what: str, seq_len: int) -> None:
    if count:
        log.warning(
            f"{count:,} of the {total:,} {what} were truncated to fit {seq_len} tokens (data.seq_len)."
        )
