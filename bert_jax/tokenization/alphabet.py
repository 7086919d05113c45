"""Chooses the characters that a new tokenizer knows."""

import logging
import string
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from bert_jax.errors import InputError

log = logging.getLogger(__name__)

_RARE = 1e-6  # A character with a smaller share of the text is kept only while there is room to spare.
_SHARE_FOR_RARE = 1 / 8
_LEAST_COVERAGE = 0.99


def count_characters(texts: Iterable[str]) -> Counter[str]:
    codes = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
    counts = np.zeros(0x110000, np.int64)
    np.add.at(counts, codes, 1)
    return Counter({chr(c): int(counts[c]) for c in np.flatnonzero(counts) if not chr(c).isspace()})


def choose_alphabet(
    counts: Counter[str], vocab_size: int, reserved: int, entries: Callable[[str], int], *, lowercase: bool
) -> list[str]:
    """The alphabet, sorted. `entries` tells how many vocabulary entries a character takes."""
    total = counts.total()
    by_frequency = sorted(counts, key=lambda character: (-counts[character], character))
    common = [character for character in by_frequency if counts[character] >= _RARE * total]
    # Text that comes later, such as a question to fine-tune on, will use the keyboard's characters.
    letters = string.ascii_lowercase if lowercase else string.ascii_letters
    wanted = list(dict.fromkeys([*common, *letters, *string.digits, *string.punctuation]))
    candidates = list(dict.fromkeys([*wanted, *by_frequency]))
    used = reserved + np.cumsum([entries(character) for character in candidates])
    needed = int(used[len(common) - 1])
    with_keyboard = min(int(used[len(wanted) - 1]), needed + (vocab_size - needed) / 4)
    room = min(vocab_size, max(needed, with_keyboard, _SHARE_FOR_RARE * vocab_size))
    alphabet = candidates[: int(np.searchsorted(used, room, side="right"))]

    if needed > vocab_size:
        coverage = sum(counts[character] for character in alphabet) / total
        problem = (
            f"A vocabulary of {vocab_size:,} is too small for this text, whose {len(common):,} characters "
            f"alone take {needed:,} entries: {1 - coverage:.2%} of the text would be unknown. "
            f"Set tokenizer.vocab_size (--vocab-size) well above {needed:,}."
        )
        if coverage < _LEAST_COVERAGE:
            raise InputError(problem)
        log.warning(problem)
    return sorted(alphabet)
