"""Batches of sources and targets, packed side by side."""

import numpy as np

from bert_jax.arrays.batch import Seq2SeqBatch
from bert_jax.data.labelled.examples import Chunk, Chunks
from bert_jax.data.labelled.packing import Row, tokens_of
from bert_jax.tasks.parts.epochs import BaseEpochs, row_length_for


class ParallelEpochs(BaseEpochs):
    """Each chunk is a source. Its label is the decoder's first token, and then the target."""

    def __init__(self, chunks: Chunks, batch_size: int, seed: int) -> None:
        sources, targets = np.array([(len(chunk.ids), len(chunk.label) - 1) for chunk in chunks]).T
        self.target_length = row_length_for(int(targets.max()))
        # A pair takes the same share of both rows: the larger of its two.
        lengths = np.maximum(sources, -(-targets * row_length_for(int(sources.max())) // self.target_length))
        super().__init__(lengths, int(sources.max()), batch_size, seed)
        self._chunks = chunks

    def batch(self, members: np.ndarray, step: int, count: int, *, typed: bool) -> Seq2SeqBatch:
        chunks, rows = [self._chunks[index] for index in members], self._rows(members)
        target_rows = [Row(self.target_length, row.members) for row in rows]
        inputs, labels = (
            tokens_of(target_rows, [Chunk(chunk.label[part], 0) for chunk in chunks], count, typed=False)
            for part in (slice(-1), slice(1, None))
        )
        weights = (inputs.segment_ids > 0).astype(np.float32)
        return Seq2SeqBatch(tokens_of(rows, chunks, count, typed=False), inputs, labels.ids, weights)
