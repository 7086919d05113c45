"""Distillation with DistilBERT's three losses (Sanh et al. 2019)."""

import logging
import re
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bert_jax.arrays.batch import Batch
from bert_jax.config import ModelConfig, Teacher
from bert_jax.data.store import TokenStream
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.encoder import EncoderAlone
from bert_jax.model.heads import PretrainingModel
from bert_jax.model.layers import Dense, gather
from bert_jax.model.weights import POSITIONS, TYPES, Params
from bert_jax.pretrained import Pretrained
from bert_jax.sizing.layout import check_divides
from bert_jax.tasks.pretraining.losses import cross_entropy
from bert_jax.tasks.pretraining.mlm import MaskedLanguageModelling, count_tokens
from bert_jax.tasks.weights import extend_positions, inherited_weights
from bert_jax.training.loss import Sums

log = logging.getLogger(__name__)

_MUST_MATCH_TO_COPY = {
    *("hidden_size", "embedding_size", "num_heads", "intermediate_size", "vocab_size"),
    *("shared_layers", "positions", "norm", "feed_forward", "bias"),
    *("key_value_heads", "position_buckets", "max_distance", "convolution_size"),
}


class Student(PretrainingModel):
    def __init__(self, config: ModelConfig, teacher: Teacher, compute: ComputeConfig, *, pairs: bool) -> None:
        super().__init__(config, compute, pairs=pairs)
        theirs, ours = teacher.model, {"embed": config.hidden_size}
        self.teacher = (
            PretrainingModel(theirs, compute, pairs=False)
            if teacher.fills_masks
            else EncoderAlone(theirs, compute)
        )
        same_width = config.hidden_size == theirs.hidden_size
        self.to_teacher = None if same_width else Dense(ours, {"out": theirs.hidden_size}, config, compute)


class Distillation(MaskedLanguageModelling):
    teacher: Teacher
    loss_weights: Mapping[str, float] = {"kl": 5.0, "mlm": 2.0}
    frozen = ("teacher.",)

    def build_model(self) -> Student:
        if mesh := self.compute.mesh:
            check_divides(self.teacher.model, mesh.shape["fsdp"], mesh.shape["tensor"], "the teacher's ")
        return Student(self.config.model, self.teacher, self.compute, pairs=self.has_pairs)

    def initial_weights(
        self,
        start: Pretrained | None,
        teacher: Pretrained | None,
        token_counts: np.ndarray,
        streams: Sequence[TokenStream] = (),
    ) -> Params:
        assert teacher is not None
        if not self.teacher.fills_masks:
            log.warning("%s has no masked-language head, so only its hidden states are taught.", teacher.name)
        given = inherited_weights(start, self) if start else self._copy_layers(teacher)
        frozen = [name for name in self.model_def.weights if name.startswith(self.frozen)]
        given |= {name: teacher.params[name.partition(".")[2]] for name in frozen}
        return self.complete(given, token_counts, streams)

    def counts(self, batch: Batch) -> Sums:
        counts = super().counts(batch) | {"cosine": count_tokens(batch.tokens)}
        return counts | {"kl": counts["mlm"]} if self.teacher.fills_masks else counts

    def losses(self, params: Params, batch: Batch, rng: DropoutKeys) -> Sums:
        student, (tokens, masked, _) = self.model_def.bind(params), batch
        hidden, target = student.encoder(tokens, rng), student.teacher.encoder(tokens)
        logits = student.token_logits(gather(hidden, masked.indices))
        projected = hidden if student.to_teacher is None else student.to_teacher(hidden)
        distances = optax.cosine_distance(
            projected.astype(jnp.float32), target.astype(jnp.float32), epsilon=1e-12
        )
        losses = {
            "mlm": cross_entropy(logits, masked),
            "cosine": (distances * (tokens.segment_ids > 0)).sum(),
        }
        if self.teacher.fills_masks:
            theirs = student.teacher.token_logits(gather(target, masked.indices))
            losses["kl"] = (self._kl_divergence(logits, theirs) * masked.weights).sum()
        losses |= self.pair_losses(student, gather(hidden, batch.pairs.indices), batch)
        return losses | self.duplicate_losses(params, hidden, tokens)

    def _kl_divergence(self, ours: jax.Array, theirs: jax.Array) -> jax.Array:
        """Times the temperature squared, which keeps its gradient the same size at any temperature."""
        temperature, entries = self.config.objective.temperature, min(ours.shape[-1], theirs.shape[-1])
        ours, theirs = (jax.nn.log_softmax(x[..., :entries] / temperature) for x in (ours, theirs))
        return temperature**2 * (jnp.exp(theirs) * (theirs - ours)).sum(-1)

    def _copy_layers(self, teacher: Pretrained) -> Params:
        """The embeddings, the heads and evenly spaced layers: 0, 2, 4, 7, 9 and 11 of twelve."""
        theirs, ours, weights = teacher.config, self.config.model, self.model_def.weights
        if other := sorted(key for key in _MUST_MATCH_TO_COPY if getattr(ours, key) != getattr(theirs, key)):
            log.warning("The student differs from its teacher in model.%s, so it starts at random.", other[0])
            return {}
        layers = np.linspace(0, theirs.distinct_layers - 1, ours.distinct_layers).round().astype(int)
        log.info("The student starts from layers %s of %s.", ", ".join(map(str, layers)), teacher.name)
        sources = {
            name: re.sub(r"(?<=^encoder\.layers\.)\d+", lambda index: str(layers[int(index[0])]), name)
            for name in weights
        }
        given = {name: teacher.params[source] for name, source in sources.items() if source in teacher.params}
        if TYPES in given:
            given[TYPES] = np.resize(given[TYPES], weights[TYPES].shape)
        elif theirs.type_vocab_size and POSITIONS in given:  # The teacher added type 0 to every token.
            given[POSITIONS] = given[POSITIONS] + teacher.params[TYPES][0]
        return extend_positions(given, self.model_def)
