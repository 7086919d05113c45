"""Next-token prediction: of running text, as GPT-2, or of what was hidden from an encoder, as T5 and BART."""

import math
from collections.abc import Mapping

import jax
import numpy as np
from flax import nnx

from bert_jax.arrays.batch import CausalBatch, PretrainingBatch, Seq2SeqBatch
from bert_jax.config import Config, Teacher
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.dropout import NO_DROPOUT, DropoutKeys
from bert_jax.model.language_model import LanguageModel
from bert_jax.model.weights import Params
from bert_jax.tasks.pretraining.token_prediction import TokenPrediction, score
from bert_jax.training.loss import Scores, Sums, seq2seq_shapes

Batch = CausalBatch | Seq2SeqBatch

_LARGEST_EXPONENT = 700  # Of a float.


class LanguageModelling(TokenPrediction):
    term = "lm"

    def __init__(self, config: Config, compute: ComputeConfig, teacher: Teacher | None = None) -> None:
        super().__init__(config, compute, teacher)
        self.output_bias = "mlm.bias" if config.model.lm_head == "dense" else "lm.bias"

    def build_model(self) -> nnx.Module:
        return LanguageModel(self.config.model, self.compute)

    def batch_shapes(self, rows: int, seq_len: int) -> Batch:
        batch = seq2seq_shapes(rows, seq_len, self.config.objective.target_length(seq_len))
        return batch if self.config.objective.denoises else CausalBatch(*batch[1:])

    def counts(self, batch: Batch) -> Sums:
        return {self.term: batch.weights.sum()}

    def losses(self, params: Params, batch: Batch, rng: DropoutKeys) -> Sums:
        model = self.model_def.bind(params)
        features = _features(model, batch, rng)
        with jax.named_scope("lm_loss"):
            return {self.term: self.token_loss(features, model.vocabulary(), batch, rng)}

    def scores(self, params: Params, batch: Batch) -> Scores:
        model = self.model_def.bind(params)
        return score(self.term, model.logits(_features(model, batch, NO_DROPOUT)), batch)

    def corpus_baselines(self, heldout: PretrainingBatch, token_counts: np.ndarray) -> dict[str, float]:
        baselines = super().corpus_baselines(heldout, token_counts)
        return baselines | {"baseline_perplexity": math.exp(baselines["unigram_loss"])}

    def derived_scores(self, scores: Mapping[str, float]) -> dict[str, float]:
        return {"perplexity": math.exp(min(scores["lm_loss"], _LARGEST_EXPONENT))}

    def describe_scores(self, scores: Mapping[str, float]) -> str:
        return (
            f"loss {scores['lm_loss']:.3f} (word frequencies alone: {scores['unigram_loss']:.3f}), "
            f"perplexity {scores['perplexity']:.1f}, accuracy {scores['lm_accuracy']:.1%}"
        )


def _features(model: LanguageModel, batch: Batch, rng: DropoutKeys) -> jax.Array:
    return model(batch.tokens, batch.target if isinstance(batch, Seq2SeqBatch) else None, rng)
