"""A student's loss: its distance from the teacher's outputs, and the task's loss where there is a label."""

from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.weights import Params
from bert_jax.tasks.parts.epochs import LabelledBatch
from bert_jax.tasks.parts.loss import SlotLoss, WrappedLoss, shapes_of
from bert_jax.tasks.parts.transfer_set import StudentBatch, StudentEpochs
from bert_jax.training.loss import Sums

_TERM = "distillation"


class Distillation(WrappedLoss):
    epochs: StudentEpochs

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
