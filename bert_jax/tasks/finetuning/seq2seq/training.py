"""Batches of sources and targets, packed side by side, and their loss."""

import math
from collections.abc import Callable
from functools import cached_property

import jax
import numpy as np

from bert_jax.arrays.batch import Seq2SeqBatch
from bert_jax.data.labelled.examples import Chunk, Chunks, Outputs
from bert_jax.data.labelled.packing import Row, tokens_of
from bert_jax.model.definition import Params
from bert_jax.model.dropout import DropoutKeys
from bert_jax.sizing.workload import language_model_workload
from bert_jax.tasks.parts.data import Split
from bert_jax.tasks.parts.epochs import BaseEpochs, row_length_for
from bert_jax.tasks.parts.loss import TaskLoss
from bert_jax.tasks.pretraining.losses import vocabulary_cross_entropy
from bert_jax.training.loss import Sums, seq2seq_shapes
from bert_jax.training.scoring import Scorer

_TOKENS_ON_A_DEVICE = 2048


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


class TargetLoss(TaskLoss):
    epochs: ParallelEpochs

    @property
    def _share(self) -> float:
        """The ratio of the length of a row of targets to that of its sources."""
        return self.epochs.target_length / self.epochs.row_length

    def batch_shapes(self, rows: int, seq_len: int) -> Seq2SeqBatch:
        return seq2seq_shapes(rows, seq_len, math.floor(self._share * seq_len + 0.5))

    def counts(self, batch: Seq2SeqBatch) -> Sums:
        return {"seq2seq": batch.weights.sum()}

    def losses(self, params: Params, batch: Seq2SeqBatch, rng: DropoutKeys) -> Sums:
        model = self.model_def.bind(params)
        features, (table, bias) = model(batch.tokens, batch.target, rng), model.vocabulary()
        with jax.named_scope("lm_loss"):
            loss = vocabulary_cross_entropy(
                features, table, bias, batch, self.compute, None, self.config.train.label_smoothing
            )
        return {"seq2seq": loss}

    def dev_loss(
        self, dev: Split, outputs: Outputs, params: Params, after_batch: Callable[[], None]
    ) -> float:
        """What the model generates says nothing of the loss, which takes a second pass."""
        return self._dev_scorer(params, after_batch)["loss"]

    @cached_property
    def _dev_scorer(self) -> Scorer:
        assert self.compute.mesh is not None
        epochs = self.dataset.data.epochs(self.dataset.dev, self.config)
        rows = max(_TOKENS_ON_A_DEVICE // epochs.row_length, 1) * self.compute.mesh.size
        return Scorer(self, self.compute.mesh, epochs.everything(), self.config.eval.batch_size or rows)

    def flops_per_row(self, seq_len: int) -> float:
        model = self.config.model
        return language_model_workload(model, model.vocab_size or 0, self._share).flops_per_row(seq_len)
