"""Assigns each document to the train split, the held-out split or neither, from the indexes alone.

Documents with the same tokens form a group, and a group goes to one split as a whole.
"""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bert_jax.config import TextConfig
from bert_jax.storage.files import explain_write_errors

TRAIN, HELDOUT, DROPPED = 0, 1, 2
MAX_HELDOUT_TOKENS = 2_000_000  # More would only slow evaluation down.
DOCUMENTS_IN_MEMORY = 4_000_000
_LARGE_SHARE = 0.25

_ENTRY = np.dtype([("content", "S16"), ("number", "<i8"), ("tokens", "<u4")])


def assign_splits(indexes: Iterable[NDArray], documents: int, text: TextConfig) -> tuple[list[NDArray], int]:
    """The splits of each index's documents, and the number of duplicates. `documents` is their total."""
    starts = [0]
    splits = np.full(documents, DROPPED, np.uint8)
    duplicates = kept_tokens = 0
    candidates = None
    for entries in _sorted_buckets(indexes, documents, starts):
        is_first = np.concatenate([[True], entries["content"][1:] != entries["content"][:-1]])
        duplicates += int((~is_first).sum())
        if text.deduplicate:
            entries, is_first = entries[is_first], is_first[is_first]
        splits[entries["number"]] = TRAIN
        kept_tokens += int(entries["tokens"].sum(dtype=np.int64))
        if candidates is None:  # The lowest hashes are a fair sample, and one bucket holds more than enough.
            candidates = entries, np.cumsum(is_first) - 1
    if candidates is not None and text.heldout_share > 0:
        entries, groups = candidates
        sizes = np.bincount(groups, entries["tokens"])
        chosen = _choose_groups(sizes, np.bincount(groups), kept_tokens, text.heldout_share)
        splits[entries["number"][np.isin(groups, chosen)]] = HELDOUT
    return np.split(splits, starts[1:-1]), duplicates


def _choose_groups(sizes: NDArray, copies: NDArray, total: int, share: float) -> list[int]:
    """Chooses the held-out groups, in the order of their hashes, until the budget is nearly spent."""
    budget = min(share * total, MAX_HELDOUT_TOKENS)
    # A document with very many copies would dominate the held-out loss.
    is_boilerplate = copies > 3 * np.median(copies)
    chosen, spent = [], 0.0
    for group in np.flatnonzero((sizes <= budget) & ~is_boilerplate):
        if spent + sizes[group] <= budget:
            chosen.append(int(group))
            spent += sizes[group]
            if spent >= 0.95 * budget:
                break
    if not chosen and sizes.min() <= _LARGE_SHARE * total:
        chosen.append(int(sizes.argmin()))
    return chosen


def _sorted_buckets(indexes: Iterable[NDArray], documents: int, starts: list[int]) -> Iterator[NDArray]:
    """The documents that have tokens, sorted on disk by hash and position. `starts` gets each index's end."""
    buckets = 1 + documents // DOCUMENTS_IN_MEMORY
    with tempfile.TemporaryDirectory(prefix="bert-jax-") as name:
        folder = Path(name)
        for index in indexes:
            entries = np.empty(len(index), _ENTRY)
            entries["content"], entries["tokens"] = index["content"], index["tokens"]
            starts.append(starts[-1] + len(index))
            entries["number"] = np.arange(starts[-2], starts[-1])
            entries = entries[entries["tokens"] > 0]
            bucket_of = entries["content"].astype("S4").view(">u4").astype(np.int64) * buckets >> 32
            for bucket in np.unique(bucket_of):
                with explain_write_errors(folder), (folder / str(bucket)).open("ab") as file:
                    file.write(entries[bucket_of == bucket].tobytes())
        for path in sorted(folder.iterdir(), key=lambda path: int(path.name)):
            entries = np.fromfile(path, _ENTRY)
            yield entries[np.argsort(entries["content"], kind="stable")]
