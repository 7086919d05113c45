"""Masked language modelling, alone or with a sentence-pair objective."""

import jax

from bert_jax.batch import Batch, Targets, Tokens, masked_slots, pair_slots
from bert_jax.config import ModelConfig, ObjectiveConfig
from bert_jax.model.blueprint import Blueprint, Params
from bert_jax.model.dropout import Noise
from bert_jax.model.execution import Execution
from bert_jax.model.heads import PretrainingModel
from bert_jax.tasks import Scores, Sums, encoder_multiplies
from bert_jax.tasks.losses import Sample, cross_entropy, sample_vocabulary, vocabulary_cross_entropy


class MaskedLanguageModelling:
    def __init__(self, config: ModelConfig, objective: ObjectiveConfig, execution: Execution) -> None:
        self.config = config
        self.objective = objective
        self.execution = execution
        self.has_pairs = objective.pairs != "none"
        self.blueprint = Blueprint(PretrainingModel(config, execution, pairs=self.has_pairs))
        (vocab_size,) = self.blueprint.weights["mlm.bias"].shape
        self._softmax_size = min(objective.softmax_samples or vocab_size, vocab_size)

    def batch_shapes(self, rows: int, seq_len: int) -> Batch:
        def targets(slots: int) -> Targets:
            return Targets(*(jax.ShapeDtypeStruct((rows, slots), t) for t in ("int32", "int32", "float32")))

        tokens = Tokens(*[jax.ShapeDtypeStruct((rows, seq_len), "int32")] * 4)
        return Batch(
            tokens, targets(masked_slots(seq_len, self.objective.mask_rate)), targets(pair_slots(seq_len))
        )

    def counts(self, batch: Batch) -> Sums:
        counts = {"mlm": batch.masked.weights.sum()}
        return counts | {"nsp": batch.pairs.weights.sum()} if self.has_pairs else counts

    def losses(self, params: Params, batch: Batch, noise: Noise) -> Sums:
        model = self.blueprint.bind(params)
        hidden = model.encoder(batch.tokens, noise)
        with jax.named_scope("mlm_loss"):
            features = model.token_features(hidden, batch.masked.places)
            table, bias = model.vocabulary
            sample = self._sample(bias, noise)
            losses = {
                "mlm": vocabulary_cross_entropy(features, table, bias, batch.masked, self.execution, sample)
            }
        if self.has_pairs:
            losses["nsp"] = cross_entropy(model.pair_logits(hidden, batch.pairs.places), batch.pairs)
        return losses

    def scores(self, params: Params, batch: Batch) -> Scores:
        model = self.blueprint.bind(params)
        hidden = model.encoder(batch.tokens)
        scores = _score("mlm", model.token_logits(hidden, batch.masked.places), batch.masked)
        if self.has_pairs:
            scores |= _score("nsp", model.pair_logits(hidden, batch.pairs.places), batch.pairs)
        return scores

    def flops_per_row(self, seq_len: int) -> float:
        width = self.config.hidden_size
        head = self.objective.mask_rate * width * (width + self._softmax_size)
        multiplies = seq_len * (encoder_multiplies(self.config, seq_len) + head)
        return 6 * multiplies  # Two operations each, and the backward pass is twice the forward one.

    def _sample(self, bias: jax.Array, noise: Noise) -> Sample | None:
        """The output bias starts at the log of each token's frequency, and stays near enough to draw by."""
        if noise.step_keys is None or self._softmax_size == len(bias):
            return None
        return sample_vocabulary(bias, self._softmax_size, noise.step_keys[0])


def _score(name: str, logits: jax.Array, targets: Targets) -> Scores:
    correct = ((logits.argmax(-1) == targets.labels) * targets.weights).sum()
    count = targets.weights.sum()
    return {f"{name}_loss": (cross_entropy(logits, targets), count), f"{name}_accuracy": (correct, count)}
