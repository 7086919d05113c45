"""An example as a file gives it, and the windows in which a model sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bert_jax.tokenization import Tokenizer

UNLABELLED = -1


@dataclass(frozen=True, slots=True)
class Example:
    place: str  # Such as `train.tsv, line 3`.
    parts: tuple[str, ...]  # One text, a pair, a question and its context, or words.
    label: Any = None  # A class's name, a number, a list of answers, or a tag for each word.
    id: str | None = None


@dataclass(slots=True)
class Window:
    """`[CLS] A [SEP]` or `[CLS] A [SEP] B [SEP]`, no longer than the model's limit."""

    ids: NDArray[np.int32]
    second: int  # Where B starts; the length, if there is none.
    label: Any = None  # As it goes into a batch.
    origin: Any = None  # What ties its tokens to the example's text.

    @classmethod
    def of(cls, tokenizer: Tokenizer, first: Sequence[int], second: Sequence[int] | None = None) -> "Window":
        ids = [
            tokenizer.cls_id,
            *first,
            *[tokenizer.sep_id] * (1 if second is None else tokenizer.separators),
        ]
        rest = [] if second is None else [*second, tokenizer.sep_id]
        return cls(np.array(ids + rest, np.int32), len(ids))


def room(tokenizer: Tokenizer, seq_len: int, parts: int) -> int:
    """For text in a window, beside the special tokens."""
    return seq_len - 2 - (parts - 1) * tokenizer.separators
