"""The second pass: each part becomes a training shard, and what is held out of it is set aside."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bert_jax.data.corpus import COUNTS, ShardEntry
from bert_jax.data.preparation.parts import Part
from bert_jax.data.preparation.selection import HELDOUT, TRAIN
from bert_jax.data.store import encode_shard, id_dtype
from bert_jax.files import Path, write_bytes
from bert_jax.tokenization import Tokenizer

SHARD_SUFFIX = ".tokens"
_HELDOUT_FILE = f"heldout-00000{SHARD_SUFFIX}"
_COUNTED_AT_ONCE = 1 << 18  # bincount widens its input to 64 bits.


@dataclass(frozen=True)
class ShardTask:
    part: Part
    fates: NDArray[np.uint8]
    file: Path
    vocab_size: int
    document_id: int

    def __call__(self) -> None:
        index, ids = self.part.index(), self.part.ids(id_dtype(self.vocab_size))
        fates = np.repeat(self.fates, index["tokens"] + index["sentences"])
        train, heldout = ids[fates == TRAIN], ids[fates == HELDOUT]
        del ids, fates
        if len(train):
            write_bytes(self.file, encode_shard(train, self.document_id))
        counts = np.zeros(self.vocab_size, np.int64)
        for start in range(0, len(train), _COUNTED_AT_ONCE):
            counts += np.bincount(train[start : start + _COUNTED_AT_ONCE], minlength=self.vocab_size)
        rest = io.BytesIO()
        np.savez_compressed(rest, heldout=heldout, counts=counts)
        write_bytes(self.part.file("rest"), rest.getvalue())


@dataclass
class Contents:
    """What the manifest says of the shards."""

    fingerprint: str = ""
    text_fingerprint: str = ""
    train: list[ShardEntry] = field(default_factory=list)
    heldout: list[ShardEntry] = field(default_factory=list)
    multi_sentence_tokens: int = 0
    largest_document: int = 0
    unknown_tokens: int = 0
    without_tokens: int = 0  # Documents of which the tokenizer left nothing.


def finish_shards(tasks: Sequence[ShardTask], out: Path, tokenizer: Tokenizer) -> Contents:
    """After every task has run: writes the held-out shard and the counts, and sums everything up."""
    contents, counts = Contents(), np.zeros(tokenizer.vocab_size, np.int64)
    train_hash, heldout_hash, text_hash = hashlib.sha256(), hashlib.sha256(), hashlib.sha256()
    heldout_ids, heldout_index = [], []
    for task in tasks:
        index = task.part.index()
        train, heldout = index[task.fates == TRAIN], index[task.fates == HELDOUT]
        text_hash.update(index["text"].tobytes())
        train_hash.update(_identities(train))
        heldout_hash.update(_identities(heldout))
        if len(train):
            contents.train.append(_entry(task.file.name, train))
        for kept in (train, heldout):
            contents.multi_sentence_tokens += int(kept["tokens"][kept["sentences"] > 1].sum(dtype=np.int64))
            contents.largest_document = max(contents.largest_document, int(kept["tokens"].max(initial=0)))
        contents.without_tokens += int((index["tokens"] == 0).sum())
        with np.load(io.BytesIO(task.part.file("rest").read_bytes())) as rest:
            counts += rest["counts"]
            heldout_ids.append(rest["heldout"])
        heldout_index.append(heldout)

    ids = np.concatenate(heldout_ids)
    if len(ids):
        write_bytes(out / _HELDOUT_FILE, encode_shard(ids, tokenizer.cls_id))
        contents.heldout.append(_entry(_HELDOUT_FILE, np.concatenate(heldout_index)))
    counts[[tokenizer.cls_id, tokenizer.sep_id]] = 0
    stored_counts = io.BytesIO()
    np.save(stored_counts, counts)
    write_bytes(out / COUNTS, stored_counts.getvalue())

    if tokenizer.unk_id is not None:
        contents.unknown_tokens = int(counts[tokenizer.unk_id] + (ids == tokenizer.unk_id).sum())
    contents.fingerprint = hashlib.sha256(train_hash.digest() + heldout_hash.digest()).hexdigest()[:32]
    contents.text_fingerprint = text_hash.hexdigest()[:32]
    return contents


def _identities(index: NDArray) -> bytes:
    """Hashes of each document's stored ids. Their sequence does not depend on where shards are cut."""
    return index[["content", "stored"]].astype([("content", "S16"), ("stored", "<u4")]).tobytes()


def _entry(file: str, index: NDArray) -> ShardEntry:
    sentences, tokens = (int(index[name].sum(dtype=np.int64)) for name in ("sentences", "tokens"))
    return ShardEntry(file=file, documents=len(index), sentences=sentences, tokens=tokens)
