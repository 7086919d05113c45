"""Batches of sources and targets, packed side by side, and their loss."""

import math

import jax
import numpy as np

from bert_jax.arrays.batch import Seq2SeqBatch
from bert_jax.config import ModelConfig
from bert_jax.data.labelled.epochs import BaseEpochs, row_length_for
from bert_jax.data.labelled.examples import Chunk, Chunks
from bert_jax.data.labelled.packing import Row, tokens_of
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef, Params
from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.language_model import LanguageModel
from bert_jax.sizing.workload import language_model_workload
from bert_jax.tasks.pretraining.losses import vocabulary_cross_entropy
from bert_jax.tasks.task import Sums, Task, seq2seq_shapes


class ParallelEpochs(BaseEpochs):
    """Each chunk is a source. Its label is the decoder's first token, and then the target."""

    def __init__(self, chunks: Chunks, batch_size: int, seed: int, smoothing: float) -> None:
        sources, targets = np.array([(len(chunk.ids), len(chunk.label) - 1) for chunk in chunks]).T
        self.target_length = row_length_for(int(targets.max()))
        # A pair takes the same share of both rows: the larger of its two.
        lengths = np.maximum(sources, -(-targets * row_length_for(int(sources.max())) // self.target_length))
        super().__init__(lengths, int(sources.max()), batch_size, seed)
        self._chunks, self.smoothing = chunks, smoothing

    def batch(self, members: np.ndarray, step: int, count: int, *, typed: bool) -> Seq2SeqBatch:
        chunks, rows = [self._chunks[index] for index in members], self._rows(members)
        target_rows = [Row(self.target_length, row.members) for row in rows]
        inputs, labels = (
            tokens_of(target_rows, [Chunk(chunk.label[part], 0) for chunk in chunks], count, typed=False)
            for part in (slice(-1), slice(1, None))
        )
        weights = (inputs.segment_ids > 0).astype(np.float32)
        return Seq2SeqBatch(tokens_of(rows, chunks, count, typed=False), inputs, labels.ids, weights)


class TargetLosses(Task):
    def __init__(self, config: ModelConfig, compute: ComputeConfig, share: float, smoothing: float) -> None:
        """`share` is the length of a row of targets against that of its sources."""
        self.model_def = ModelDef(LanguageModel(config, compute))
        self.config, self.compute, self._share, self._smoothing = config, compute, share, smoothing

    def batch_shapes(self, rows: int, seq_len: int) -> Seq2SeqBatch:
        return seq2seq_shapes(rows, seq_len, math.floor(self._share * seq_len + 0.5))

    def counts(self, batch: Seq2SeqBatch) -> Sums:
        return {"seq2seq": batch.weights.sum()}

    def losses(self, params: Params, batch: Seq2SeqBatch, rng: DropoutKeys) -> Sums:
        model = self.model_def.bind(params)
        features, (table, bias) = model(batch.tokens, batch.target, rng), model.vocabulary()
        with jax.named_scope("lm_loss"):
            loss = vocabulary_cross_entropy(features, table, bias, batch, self.compute, None, self._smoothing)
        return {"seq2seq": loss}

    def flops_per_row(self, seq_len: int) -> float:
        work = language_model_workload(self.config, self.config.vocab_size or 0, self._share)
        return work.flops_per_row(seq_len)
