"""The second pass: each part becomes a training shard, and what is held out of it is set aside."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bert_jax.data.corpus import COUNTS, Manifest, ShardEntry
from bert_jax.data.preparation.parts import Part
from bert_jax.data.preparation.splits import DROPPED, HELDOUT, TRAIN
from bert_jax.data.store import encode_shard, id_dtype
from bert_jax.storage.files import Path, write_bytes
from bert_jax.tokenization import Tokenizer

SHARD_SUFFIX = ".tokens"
_HELDOUT_FILE = f"heldout-00000{SHARD_SUFFIX}"
_COUNTED_AT_ONCE = 1 << 18  # bincount widens its input to 64 bits.


@dataclass(frozen=True)
class ShardTask:
    part: Part
    splits: NDArray[np.uint8]
    file: Path
    vocab_size: int
    document_id: int

    def __call__(self) -> None:
        index, ids = self.part.index(), self.part.ids(id_dtype(self.vocab_size))
        splits = np.repeat(self.splits, index["tokens"] + index["sentences"])
        train, heldout = ids[splits == TRAIN], ids[splits == HELDOUT]
        del ids, splits
        if len(train):
            write_bytes(self.file, encode_shard(train, self.document_id))
        counts = np.zeros(self.vocab_size, np.int64)
        for start in range(0, len(train), _COUNTED_AT_ONCE):
            counts += np.bincount(train[start : start + _COUNTED_AT_ONCE], minlength=self.vocab_size)
        rest = io.BytesIO()
        np.savez_compressed(rest, heldout=heldout, counts=counts)
        write_bytes(self.part.file("rest"), rest.getvalue())


def finish_shards(tasks: Sequence[ShardTask], out: Path, tokenizer: Tokenizer) -> tuple[Manifest, str]:
    """Writes the held-out shard and the counts. Returns the shards' manifest and the text's fingerprint."""
    counts = np.zeros(tokenizer.stored_size, np.int64)
    train_hash, text_hash = hashlib.sha256(), hashlib.sha256()
    train, heldout_ids, heldout_indexes = [], [], []
    multi_sentence_tokens = largest_document = empty_records = 0
    for task in tasks:
        index = task.part.index()
        text_hash.update(index["text"].tobytes())
        if len(trained_on := index[task.splits == TRAIN]):
            train_hash.update(_document_hashes(trained_on))
            train.append(_entry(task.file.name, trained_on))
        heldout_indexes.append(index[task.splits == HELDOUT])
        kept = index[task.splits != DROPPED]
        multi_sentence_tokens += int(kept["tokens"][kept["sentences"] > 1].sum(dtype=np.int64))
        largest_document = max(largest_document, int(kept["tokens"].max(initial=0)))
        empty_records += int((index["tokens"] == 0).sum())
        with np.load(io.BytesIO(task.part.file("rest").read_bytes())) as rest:
            counts += rest["counts"]
            heldout_ids.append(rest["heldout"])

    ids, heldout = np.concatenate(heldout_ids), np.concatenate(heldout_indexes)
    if len(ids):
        write_bytes(out / _HELDOUT_FILE, encode_shard(ids, tokenizer.bounds[0]))
    counts[list(tokenizer.bounds)] = 0
    np.save(stored_counts := io.BytesIO(), counts[: tokenizer.vocab_size])
    write_bytes(out / COUNTS, stored_counts.getvalue())

    digests = train_hash.digest() + hashlib.sha256(_document_hashes(heldout)).digest()
    unknown = tokenizer.unk_id
    manifest = Manifest(
        fingerprint=hashlib.sha256(digests).hexdigest()[:32],
        tokenizer_fingerprint=tokenizer.fingerprint,
        train=train,
        heldout=[_entry(_HELDOUT_FILE, heldout)] if len(ids) else [],
        multi_sentence_tokens=multi_sentence_tokens,
        largest_document=largest_document,
        unknown_tokens=0 if unknown is None else int(counts[unknown] + (ids == unknown).sum()),
        empty_records=empty_records,
    )
    return manifest, text_hash.hexdigest()[:32]


def _document_hashes(index: NDArray) -> bytes:
    """Hashes of each document's stored ids. Their sequence does not depend on where shards are cut."""
    return index[["content", "stored"]].astype([("content", "S16"), ("stored", "<u4")]).tobytes()


def _entry(file: str, index: NDArray) -> ShardEntry:
    sentences, tokens = (int(index[name].sum(dtype=np.int64)) for name in ("sentences", "tokens"))
    return ShardEntry(file=file, documents=len(index), sentences=sentences, tokens=tokens)
