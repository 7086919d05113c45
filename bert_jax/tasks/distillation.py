"""Distillation with DistilBERT's three losses (Sanh et al. 2019)."""

import jax
import jax.numpy as jnp
import optax

from bert_jax.batch import Batch
from bert_jax.config import ModelConfig, ObjectiveConfig, Teacher
from bert_jax.model.blueprint import Params
from bert_jax.model.dropout import Noise
from bert_jax.model.encoder import EncoderAlone
from bert_jax.model.execution import Execution
from bert_jax.model.heads import PretrainingModel
from bert_jax.model.layers import Dense
from bert_jax.tasks import Sums
from bert_jax.tasks.losses import cross_entropy
from bert_jax.tasks.mlm import MaskedLanguageModelling


class Student(PretrainingModel):
    def __init__(self, config: ModelConfig, teacher: Teacher, execution: Execution, *, pairs: bool) -> None:
        super().__init__(config, execution, pairs=pairs)
        theirs, ours = teacher.model, {"embed": config.hidden_size}
        self.teacher = (
            PretrainingModel(theirs, execution, pairs=False)
            if teacher.fills_masks
            else EncoderAlone(theirs, execution)
        )
        same_width = config.hidden_size == theirs.hidden_size
        self.to_teacher = None if same_width else Dense(ours, {"out": theirs.hidden_size}, config, execution)


class Distillation(MaskedLanguageModelling):
    def __init__(
        self, config: ModelConfig, objective: ObjectiveConfig, execution: Execution, teacher: Teacher
    ) -> None:
        self._teacher = teacher
        super().__init__(config, objective, execution)
        self.loss_weights = {"kl": 5.0, "mlm": 2.0}

    def declare(self) -> Student:
        return Student(self.config, self._teacher, self.execution, pairs=self.has_pairs)

    def counts(self, batch: Batch) -> Sums:
        counts = super().counts(batch) | {"cosine": (batch.tokens.segment_ids > 0).sum(dtype=jnp.float32)}
        return counts | {"kl": counts["mlm"]} if self._teacher.fills_masks else counts

    def losses(self, params: Params, batch: Batch, noise: Noise) -> Sums:
        student, (tokens, masked, _) = self.blueprint.bind(params), batch
        hidden, wanted = student.encoder(tokens, noise), student.teacher.encoder(tokens)
        logits = student.token_logits(hidden, masked.places)
        compared = hidden if student.to_teacher is None else student.to_teacher(hidden)
        distances = optax.cosine_distance(
            compared.astype(jnp.float32), wanted.astype(jnp.float32), epsilon=1e-12
        )
        losses = {
            "mlm": cross_entropy(logits, masked),
            "cosine": (distances * (tokens.segment_ids > 0)).sum(),
        }
        if self._teacher.fills_masks:
            divergences = self._divergence(logits, student.teacher.token_logits(wanted, masked.places))
            losses["kl"] = (divergences * masked.weights).sum()
        return losses | self.pair_losses(student, hidden, batch)

    def flops_per_row(self, seq_len: int) -> float:
        return super().flops_per_row(seq_len) + 2 * self.multiplies(self._teacher.model, seq_len)

    def _divergence(self, ours: jax.Array, theirs: jax.Array) -> jax.Array:
        """Times the temperature squared, which keeps its gradient the same size at any temperature."""
        temperature, entries = self.objective.temperature, min(ours.shape[-1], theirs.shape[-1])
        ours, theirs = (jax.nn.log_softmax(x[..., :entries] / temperature) for x in (ours, theirs))
        return temperature**2 * (jnp.exp(theirs) * (theirs - ours)).sum(-1)
