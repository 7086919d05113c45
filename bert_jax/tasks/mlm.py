"""Masked language modelling, alone or with a sentence-pair objective."""

from typing import Any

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
    """The other pretraining tasks read the same batches, and build on this one."""

    def __init__(self, config: ModelConfig, objective: ObjectiveConfig, execution: Execution) -> None:
        assert config.vocab_size is not None
        self.config = config
        self.objective = objective
        self.execution = execution
        self.has_pairs = objective.pairs != "none"
        self.loss_weights: dict[str, float] = {}
        self.blueprint: Blueprint[Any] = Blueprint(self.declare())
        self._softmax_size = min(objective.softmax_samples or config.vocab_size, config.vocab_size)

    def declare(self) -> Any:
        return PretrainingModel(self.config, self.execution, pairs=self.has_pairs)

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
            table, bias = model.vocabulary()
            sample = self._sample(bias, noise)
            loss = vocabulary_cross_entropy(features, table, bias, batch.masked, self.execution, sample)
        return {"mlm": loss} | self.pair_losses(model, hidden, batch)

    def pair_losses(self, model: PretrainingModel, hidden: jax.Array, batch: Batch) -> Sums:
        if not self.has_pairs:
            return {}
        return {"nsp": cross_entropy(model.pair_logits(hidden, batch.pairs.places), batch.pairs)}

    def scores(self, params: Params, batch: Batch) -> Scores:
        model = self.blueprint.bind(params)
        hidden = model.encoder(batch.tokens)
        scores = score("mlm", model.token_logits(hidden, batch.masked.places), batch.masked)
        if self.has_pairs:
            scores |= score("nsp", model.pair_logits(hidden, batch.pairs.places), batch.pairs)
        return scores

    def baselines(self, scores: dict[str, float]) -> dict[str, float]:
        return {}

    def flops_per_row(self, seq_len: int) -> float:
        # Two operations for each multiplication, and the backward pass is twice the forward one.
        return 6 * self.multiplies(self.config, seq_len)

    def multiplies(self, config: ModelConfig, seq_len: int) -> float:
        """For one row, in the forward pass of a model that fills masks."""
        head = self.objective.mask_rate * config.embedding_width * (config.hidden_size + self._softmax_size)
        return seq_len * (encoder_multiplies(config, seq_len) + head)

    def _sample(self, bias: jax.Array, noise: Noise) -> Sample | None:
        """The output bias starts at the log of each token's frequency, and stays near enough to draw by."""
        if noise.step_keys is None or self._softmax_size == len(bias):
            return None
        return sample_vocabulary(bias, self._softmax_size, noise.step_keys[0])


def score(name: str, logits: jax.Array, targets: Targets) -> Scores:
    correct = ((logits.argmax(-1) == targets.labels) * targets.weights).sum()
    count = targets.weights.sum()
    return {f"{name}_loss": (cross_entropy(logits, targets), count), f"{name}_accuracy": (correct, count)}
