"""What the objectives share that predict tokens: their start, their softmax and their baseline."""

import logging
import math
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from bert_jax.arrays.batch import PretrainingBatch
from bert_jax.config import Config
from bert_jax.config.stages import stages, training_tokens
from bert_jax.data.pretraining.cooccurrence import sample_tokens, word_vectors
from bert_jax.data.pretraining.heldout import unigram_log_probabilities, unigram_loss
from bert_jax.data.store import TokenStream
from bert_jax.errors import InputError
from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.neighbour_init import look_at_neighbours
from bert_jax.model.weights import TOKENS, Params
from bert_jax.pretrained import Pretrained
from bert_jax.sizing.workload import workload
from bert_jax.tasks.pretraining.losses import (
    Labels,
    cross_entropy,
    sample_vocabulary,
    vocabulary_cross_entropy,
)
from bert_jax.tasks.pretraining.objective import Objective
from bert_jax.tasks.weights import inherited_weights
from bert_jax.training.loss import Scores

log = logging.getLogger(__name__)

_MAX_KL_FROM_UNIGRAM = 1.0  # In nats.
# Relative to a random table. Large vectors outlast Adam's first steps, and noise keeps unseen tokens apart.
_VECTOR_SCALE, _RANDOM_SCALE = 3.0, 0.5


class TokenPrediction(Objective):
    term: str  # Of the loss, as in `mlm_loss`.
    output_bias: str

    @classmethod
    def check_start(cls, config: Config, start: Pretrained, token_counts: np.ndarray) -> None:
        """A sampled softmax draws by the output bias, which in most released models ignores frequency."""
        bias = start.params.get("mlm.bias", start.params.get("lm.bias"))
        if not config.objective.softmax_samples or bias is None:
            return
        bias, seen = bias.astype(float), np.flatnonzero(token_counts)
        shares = token_counts[seen] / token_counts.sum()
        if shares @ (np.log(shares) - bias[seen] + np.logaddexp.reduce(bias)) > _MAX_KL_FROM_UNIGRAM:
            raise InputError(
                f"objective.softmax_samples draws by the output bias, and that of {start.name} is far from "
                "this text's token frequencies. Add --set objective.softmax_samples=null."
            )

    def initial_weights(
        self,
        start: Pretrained | None,
        teacher: Pretrained | None,
        token_counts: np.ndarray,
        streams: Sequence[TokenStream] = (),
    ) -> Params:
        return self.complete(inherited_weights(start, self) if start else {}, token_counts, streams)

    def complete(
        self, given: Params, token_counts: np.ndarray, streams: Sequence[TokenStream] = ()
    ) -> Params:
        """Initialises the weights that are not given."""
        config, from_scratch = self.config, not self.trainable(given)
        if config.train.unigram_bias and self.output_bias in self.model_def.weights:
            unused_ids = self.model_def.weights[self.output_bias].shape[0] - len(token_counts)
            bias = unigram_log_probabilities(np.pad(token_counts, (0, unused_ids)))
            given = {self.output_bias: bias} | given
        params = self.model_def.initialize(config.seed, given)
        if config.train.cooccurrence_init and from_scratch and streams:
            params[TOKENS] = self._with_word_vectors(params[TOKENS], streams)
        if config.train.neighbour_init and from_scratch and config.model.positions == "rope":
            return look_at_neighbours(params, config.model)
        return params

    def _with_word_vectors(self, table: np.ndarray, streams: Sequence[TokenStream]) -> np.ndarray:
        """A short run counts only about as much text as it will read, so that it starts soon."""
        tokens = sample_tokens(streams, training_tokens(stages(self.config)))
        log.info(f"Starting the embeddings from co-occurrence in {len(tokens):,} tokens.")
        vectors = word_vectors(tokens, len(table), table.shape[1], self.config.seed)
        return _RANDOM_SCALE * table + _VECTOR_SCALE * table.std() * vectors

    def token_loss(
        self, features: jax.Array, vocabulary: tuple[jax.Array, jax.Array], targets: Labels, rng: DropoutKeys
    ) -> jax.Array:
        table, bias = vocabulary
        count, sample = self.config.objective.softmax_samples or len(bias), None
        if rng.step_keys is not None and count < len(bias):
            # The bias starts at each token's log frequency, and stays close enough to sample by.
            sample = sample_vocabulary(bias, count, rng.step_keys[0])
        smoothing = self.config.train.label_smoothing
        return vocabulary_cross_entropy(features, table, bias, targets, self.compute, sample, smoothing)

    def corpus_baselines(self, heldout: PretrainingBatch, token_counts: np.ndarray) -> dict[str, float]:
        return {"unigram_loss": unigram_loss(heldout, token_counts)}

    @classmethod
    def warning(cls, metrics: Mapping[str, float]) -> str | None:
        loss, baseline = metrics.get(f"eval_{cls.term}_loss", 0), metrics.get("eval_unigram_loss", math.inf)
        if loss < baseline:
            return None
        return f"The held-out loss, {loss:.2f}, is no better than word frequencies give ({baseline:.2f})."

    def flops_per_row(self, seq_len: int) -> float:
        return workload(self.config, self.teacher).flops_per_row(seq_len)


def score(name: str, logits: jax.Array, targets: Labels) -> Scores:
    correct = ((logits.argmax(-1) == targets.labels) * targets.weights).sum()
    count = targets.weights.sum()
    return {f"{name}_loss": (cross_entropy(logits, targets), count), f"{name}_accuracy": (correct, count)}
