"""What the data pipeline hands to the model. The arrays are NumPy's on the host and JAX's on devices."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

Array = Any


class Tokens(NamedTuple):
    """Packed rows. Segment 0 is padding, and positions restart in each segment."""

    ids: Int[Array, "batch seq"]
    type_ids: Int[Array, "batch seq"]
    segment_ids: Int[Array, "batch seq"]
    positions: Int[Array, "batch seq"]


class Targets(NamedTuple):
    """Labels at some places in each row. Unused slots have weight 0."""

    places: Int[Array, "batch slots"]
    labels: Int[Array, "batch slots"]
    weights: Float[Array, "batch slots"]


class Batch(NamedTuple):
    tokens: Tokens
    masked: Targets  # The original id at each masked place.
    pairs: Targets  # At each pair's [CLS]: 0 if B follows A in the text, and 1 if not.


class Labelled(NamedTuple):
    """A fine-tuning batch. It has a slot for each segment of a row, or in tagging for each token."""

    tokens: Tokens
    labels: Shaped[Array, "batch slots ..."]  # A class, a number, or the positions of an answer's two ends.
    weights: Float[Array, "batch slots"]


def empty_labels(task: str, rows: int, seq_len: int) -> tuple[np.ndarray, np.ndarray]:
    slots = rows, seq_len if task == "tag" else segment_slots(seq_len)
    labels = np.zeros((*slots, 2) if task == "qa" else slots, np.float32 if task == "regress" else np.int32)
    return labels, np.zeros(slots, np.float32)


def masked_slots(seq_len: int, mask_rate: float) -> int:
    """Room for the masked tokens of a row, which has at least one [CLS] and one [SEP]."""
    return math.ceil((seq_len - 2) * mask_rate)


def pair_slots(seq_len: int) -> int:
    """The most labelled pairs in a row. Any further text in it serves masked language modelling alone."""
    return max(1, seq_len // 16)


def segment_slots(seq_len: int) -> int:
    """The most inputs that are packed into one row when fine-tuning or predicting."""
    return max(1, seq_len // 4)
