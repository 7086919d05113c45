"""A student's loss: its distance from the teacher's outputs, and the task's loss where there is a label."""

from collections.abc import Callable

from bert_jax.data.labelled.examples import Outputs
from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.weights import Params
from bert_jax.tasks.parts.data import Split
from bert_jax.tasks.parts.epochs import LabelledBatch
from bert_jax.tasks.parts.loss import SlotLoss, TaskLoss, shapes_of
from bert_jax.tasks.parts.transfer_set import StudentBatch, StudentEpochs
from bert_jax.training.loss import Sums

_TERM = "distillation"


class Distillation(TaskLoss):
    epochs: StudentEpochs

    def __init__(self, loss: TaskLoss, epochs: StudentEpochs) -> None:
        super().__init__(loss.dataset, loss.config, loss.compute, epochs)
        self._loss = loss

    def new_weights(self) -> Params:
        return self._loss.new_weights()

    def batch_shapes(self, rows: int, seq_len: int) -> StudentBatch:
        forms = self.dataset.data.label_format, self.epochs.target_format
        return StudentBatch(
            *shapes_of(rows, seq_len, [x for form in forms for x in form.zeros(rows, seq_len)])
        )

    def counts(self, batch: StudentBatch) -> Sums:
        return {_TERM: batch.target_weights.sum()}

    def losses(self, params: Params, batch: StudentBatch, rng: DropoutKeys) -> Sums:
        outputs = self.model_def.bind(params)(batch.tokens, rng)
        total = (self._loss.soft_terms(outputs, batch.targets) * batch.target_weights).sum()
        if isinstance(self._loss, SlotLoss):
            total += sum(self._loss.sums(outputs, LabelledBatch(*batch[:3])).values())
        return {_TERM: total}

    def dev_loss(
        self, dev: Split, outputs: Outputs, params: Params, after_batch: Callable[[], None]
    ) -> float:
        return self._loss.dev_loss(dev, outputs, params, after_batch)

    def flops_per_row(self, seq_len: int) -> float:
        return self._loss.flops_per_row(seq_len)
