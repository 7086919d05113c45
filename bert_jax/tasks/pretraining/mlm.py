"""Masked language modelling, alone or with next-sentence or sentence-order prediction."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from flax import nnx

from bert_jax.arrays.batch import Batch, Targets, Tokens, masked_slots, pair_slots
from bert_jax.config import Config, Teacher
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.dropout import NO_DROPOUT, DropoutKeys
from bert_jax.model.heads import Gathered, PretrainingModel
from bert_jax.model.layers import Hidden, gather
from bert_jax.model.weights import TOKENS, Params
from bert_jax.tasks.pretraining.duplicates import duplicate_loss, duplicates_correct
from bert_jax.tasks.pretraining.losses import cross_entropy
from bert_jax.tasks.pretraining.similarity import nearest_cosines, similarity_loss
from bert_jax.tasks.pretraining.token_prediction import TokenPrediction, score
from bert_jax.training.loss import Scores, Sums

_ACCURACIES = {"mlm_accuracy": "MLM", "nsp_accuracy": "NSP", "duplicate_accuracy": "duplicate-token"}


class MaskedLanguageModelling(TokenPrediction):
    """Also the base of the other objectives that read masked batches."""

    term, output_bias = "mlm", "mlm.bias"

    def __init__(self, config: Config, compute: ComputeConfig, teacher: Teacher | None = None) -> None:
        super().__init__(config, compute, teacher)
        self.loss_weights = {
            **self.loss_weights,
            "duplicate": config.objective.duplicate_weight,
            "similarity": config.objective.similarity_weight,
        }

    @property
    def has_pairs(self) -> bool:
        return self.config.objective.pairs != "none"

    def build_model(self) -> nnx.Module:
        return PretrainingModel(self.config.model, self.compute, pairs=self.has_pairs)

    def batch_shapes(self, rows: int, seq_len: int) -> Batch:
        def targets(slots: int) -> Targets:
            return Targets(*(jax.ShapeDtypeStruct((rows, slots), t) for t in ("int32", "int32", "float32")))

        tokens = Tokens(*[jax.ShapeDtypeStruct((rows, seq_len), "int32")] * 4)
        masked = targets(masked_slots(seq_len, self.config.objective.mask_rate))
        return Batch(tokens, masked, targets(pair_slots(seq_len)))

    def counts(self, batch: Batch) -> Sums:
        counts = {"mlm": batch.masked.weights.sum()}
        if self.config.objective.duplicate_weight:
            counts["duplicate"] = count_tokens(batch.tokens)
        if self.config.objective.has_similarity_loss:
            counts["similarity"] = counts["duplicate"]
        return counts | {"nsp": batch.pairs.weights.sum()} if self.has_pairs else counts

    def losses(self, params: Params, batch: Batch, rng: DropoutKeys) -> Sums:
        model = self.model_def.bind(params)
        masked, firsts, hidden = self._encode(model, batch, rng)
        with jax.named_scope("mlm_loss"):
            loss = self.token_loss(model.token_features(masked), model.vocabulary(), batch.masked, rng)
        return (
            {"mlm": loss}
            | self.pair_losses(model, firsts, batch)
            | self.duplicate_losses(params, hidden, batch.tokens)
        )

    def _encode(
        self, model: PretrainingModel, batch: Batch, rng: DropoutKeys
    ) -> tuple[Gathered, Gathered, Hidden | None]:
        """The states of masked tokens, of each pair's [CLS], and of all tokens if a loss reads them."""
        slots = batch.masked.indices.shape[1]
        at = jnp.concatenate([batch.masked.indices, *[batch.pairs.indices] * self.has_pairs], axis=1)
        hidden = model.encoder(batch.tokens, rng) if self.config.objective.duplicate_weight else None
        states = model.encoder(batch.tokens, rng, at=at) if hidden is None else gather(hidden, at)
        return states[:, :slots], states[:, slots:], hidden

    def duplicate_losses(self, params: Params, hidden: Hidden | None, tokens: Tokens) -> Sums:
        if hidden is None or not self.config.objective.duplicate_weight:
            return {}
        losses = {"duplicate": duplicate_loss(hidden, tokens, split=self.config.objective.split_share > 0)}
        if self.config.objective.has_similarity_loss:
            table = params[TOKENS]
            bias = params.get(self.output_bias, jnp.zeros(len(table)))
            cosines = nearest_cosines(tokens, table, bias, self.compute)
            losses["similarity"] = similarity_loss(hidden, tokens, cosines)
        return losses

    def duplicate_scores(self, hidden: Hidden | None, tokens: Tokens) -> Scores:
        if hidden is None or not self.config.objective.duplicate_weight:
            return {}
        split, count = self.config.objective.split_share > 0, count_tokens(tokens)
        return {
            "duplicate_loss": (duplicate_loss(hidden, tokens, split=split), count),
            "duplicate_accuracy": (duplicates_correct(hidden, tokens, split=split), count),
        }

    def pair_losses(self, model: PretrainingModel, firsts: Gathered, batch: Batch) -> Sums:
        if not self.has_pairs:
            return {}
        return {"nsp": cross_entropy(model.pair_logits(firsts), batch.pairs)}

    def scores(self, params: Params, batch: Batch) -> Scores:
        model = self.model_def.bind(params)
        masked, firsts, hidden = self._encode(model, batch, NO_DROPOUT)
        scores = score("mlm", model.token_logits(masked), batch.masked)
        if self.has_pairs:
            scores |= score("nsp", model.pair_logits(firsts), batch.pairs)
        return scores | self.duplicate_scores(hidden, batch.tokens)

    def describe_scores(self, scores: Mapping[str, float]) -> str:
        text = f"MLM loss {scores['mlm_loss']:.3f} (word frequencies alone: {scores['unigram_loss']:.3f})"
        measured = ((name, scores[key]) for key, name in _ACCURACIES.items() if key in scores)
        return text + "".join(f", {name} accuracy {value:.1%}" for name, value in measured)


def count_tokens(tokens: Tokens) -> jax.Array:
    return (tokens.segment_ids > 0).sum(dtype="float32")
