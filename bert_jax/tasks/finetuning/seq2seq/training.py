"""The loss of a target, given its source."""

import math
from collections.abc import Callable
from functools import cached_property

import jax

from bert_jax.arrays.batch import Seq2SeqBatch
from bert_jax.data.labelled.examples import Outputs
from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.weights import Params
from bert_jax.sizing.workload import language_model_workload
from bert_jax.tasks.finetuning.seq2seq.epochs import ParallelEpochs
from bert_jax.tasks.parts.data import Split
from bert_jax.tasks.parts.loss import TaskLoss
from bert_jax.tasks.pretraining.losses import vocabulary_cross_entropy
from bert_jax.training.loss import Sums, seq2seq_shapes
from bert_jax.training.scoring import Scorer

_TOKENS_ON_A_DEVICE = 2048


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
