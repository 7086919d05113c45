"""Masked language modelling, alone or with a sentence-pair objective."""

import math
from collections.abc import Iterator

import jax

from bert_jax.batch import Batch, Targets, Tokens, masked_slots, pair_slots
from bert_jax.config import ModelConfig, ObjectiveConfig
from bert_jax.model.blueprint import Blueprint, Params
from bert_jax.model.dropout import NO_NOISE, Noise
from bert_jax.model.execution import Execution
from bert_jax.model.heads import PretrainingModel
from bert_jax.tasks import Scores, Sums
from bert_jax.tasks.losses import cross_entropy


class MaskedLanguageModelling:
    def __init__(self, config: ModelConfig, objective: ObjectiveConfig, execution: Execution) -> None:
        self.config = config
        self.objective = objective
        self.execution = execution
        self.has_pairs = objective.pairs != "none"
        self.blueprint = Blueprint(PretrainingModel(config, execution, pairs=self.has_pairs))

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
        return {
            name: cross_entropy(logits, targets)
            for name, logits, targets in self._predict(params, batch, noise)
        }

    def scores(self, params: Params, batch: Batch) -> Scores:
        scores = {}
        for name, logits, targets in self._predict(params, batch, NO_NOISE):
            correct = ((logits.argmax(-1) == targets.labels) * targets.weights).sum()
            scores[f"{name}_loss"] = cross_entropy(logits, targets), targets.weights.sum()
            scores[f"{name}_accuracy"] = correct, targets.weights.sum()
        return scores

    def flops_per_row(self, seq_len: int) -> float:
        config, weights = self.config, self.blueprint.weights
        kernels = sum(math.prod(w.shape) for name, w in weights.items() if w.inputs and ".layers." in name)
        window = min(seq_len, config.local_window or seq_len)
        keys = sum(window if config.is_local(layer) else seq_len for layer in range(config.num_layers))
        head = config.hidden_size * (config.hidden_size + weights["mlm.bias"].shape[0])
        multiplies = seq_len * (kernels + 2 * config.hidden_size * keys + self.objective.mask_rate * head)
        return 6 * multiplies  # Two operations each, and the backward pass is twice the forward one.

    def _predict(
        self, params: Params, batch: Batch, noise: Noise
    ) -> Iterator[tuple[str, jax.Array, Targets]]:
        model = self.blueprint.bind(params)
        hidden = model.encoder(batch.tokens, noise)
        yield "mlm", model.token_logits(hidden, batch.masked.places), batch.masked
        if self.has_pairs:
            yield "nsp", model.pair_logits(hidden, batch.pairs.places), batch.pairs
