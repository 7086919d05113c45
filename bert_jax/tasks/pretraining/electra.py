"""ELECTRA (Clark et al. 2020): a generator fills the masks, and a discriminator detects the changes."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float
from scipy.special import entr

from bert_jax.arrays.batch import Batch, Targets, Tokens
from bert_jax.arrays.hashing import fold
from bert_jax.config import Config
from bert_jax.errors import InputError
from bert_jax.model.dropout import NO_DROPOUT, DropoutKeys
from bert_jax.model.heads import Discriminator
from bert_jax.model.layers import Hidden
from bert_jax.model.sampling import draw
from bert_jax.model.weights import Params
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.pretraining.losses import cross_entropy
from bert_jax.tasks.pretraining.mlm import MaskedLanguageModelling, count_tokens
from bert_jax.tasks.pretraining.token_prediction import score
from bert_jax.training.loss import Scores, Sums


class _Outputs(NamedTuple):
    mlm_logits: Float[Array, "batch slots vocab"]  # The generator's.
    corrupted: Tokens
    replaced: Bool[Array, "batch seq"]
    hidden: Hidden  # The discriminator's.
    rtd_logits: Float[Array, "batch seq"]


class Electra(MaskedLanguageModelling):
    loss_weights: Mapping[str, float] = {"rtd": 50.0}
    output_bias = "generator.mlm.bias"

    def build_model(self) -> Discriminator:
        return Discriminator(self.config.model, self.compute, self.config.generator)

    @classmethod
    def check_start(cls, config: Config, start: Pretrained, token_counts: np.ndarray) -> None:
        theirs, ours = start.generator, config.generator
        if theirs and ours and theirs.config.num_heads != ours.num_heads:
            raise InputError(
                f"The generator of {start.name} has another size. Leave objective.generator_share as it was."
            )

    def counts(self, batch: Batch) -> Sums:
        return super().counts(batch) | {"rtd": count_tokens(batch.tokens)}

    def losses(self, params: Params, batch: Batch, rng: DropoutKeys) -> Sums:
        mlm_logits, corrupted, replaced, hidden, rtd_logits = self._forward(params, batch, rng)
        detection = optax.sigmoid_binary_cross_entropy(rtd_logits, replaced)
        losses = {"mlm": cross_entropy(mlm_logits, batch.masked), "rtd": _sum_over_tokens(detection, batch)}
        return losses | self.duplicate_losses(params, hidden, corrupted)

    def scores(self, params: Params, batch: Batch) -> Scores:
        mlm_logits, corrupted, replaced, hidden, rtd_logits = self._forward(params, batch, NO_DROPOUT)
        each = {
            "rtd_loss": optax.sigmoid_binary_cross_entropy(rtd_logits, replaced),
            "rtd_accuracy": (rtd_logits > 0) == replaced,
            "replaced_share": replaced,
        }
        count = self.counts(batch)["rtd"]
        scores = score("mlm", mlm_logits, batch.masked) | self.duplicate_scores(hidden, corrupted)
        return scores | {name: (_sum_over_tokens(x, batch), count) for name, x in each.items()}

    def derived_scores(self, scores: Mapping[str, float]) -> dict[str, float]:
        """Of a discriminator that gives every token the same probability of being replaced."""
        shares = np.array([scores["replaced_share"], 1 - scores["replaced_share"]])
        return {"baseline_rtd_loss": float(entr(shares).sum()), "baseline_rtd_accuracy": float(shares[1])}

    def describe_scores(self, scores: Mapping[str, float]) -> str:
        detection = 'discriminator loss {rtd_loss:.3f} (always "original": {baseline_rtd_loss:.3f})'
        return f"{super().describe_scores(scores)}, {detection.format_map(scores)}"

    @classmethod
    def warning(cls, metrics: Mapping[str, float]) -> str | None:
        loss, baseline = metrics.get("eval_rtd_loss", 0), metrics.get("eval_baseline_rtd_loss", math.inf)
        if loss < baseline:
            return super().warning(metrics)
        return (
            f"""The discriminator's loss is {loss:.3f}; always answering "original" gives {baseline:.3f}."""
        )

    def _forward(self, params: Params, batch: Batch, rng: DropoutKeys) -> _Outputs:
        model, (tokens, masked, _) = self.model_def.bind(params), batch
        embeddings = model.encoder.embeddings
        states = model.generator.encoder(tokens, rng.at(3), embeddings, at=masked.indices)
        mlm_logits = model.generator.token_logits(states, embeddings)
        # Keys come from a token's position and id, not its slot, so that packing changes no sample.
        keys = jnp.zeros((1, 1), jnp.uint32) if rng.keys is None else rng.keys[:, None]
        for part in (jnp.take_along_axis(tokens.positions, masked.indices, 1), masked.labels):
            keys = fold(keys + np.uint32(1), part.astype(jnp.uint32))
        drawn = draw(jax.lax.stop_gradient(mlm_logits), keys)
        corrupted = tokens._replace(ids=_scatter(tokens.ids, masked, drawn))
        replaced = _scatter(jnp.zeros(tokens.ids.shape, bool), masked, drawn != masked.labels)
        hidden = model.encoder(corrupted, rng)
        return _Outputs(mlm_logits, corrupted, replaced, hidden, model.rtd(hidden))


def _scatter(rows: Array, masked: Targets, values: Array) -> Array:
    indices = jnp.where(masked.weights > 0, masked.indices, rows.shape[1])  # Unused slots are dropped.
    return jax.vmap(lambda row, at, new: row.at[at].set(new, mode="drop"))(jnp.asarray(rows), indices, values)


def _sum_over_tokens(values: Array, batch: Batch) -> Array:
    return jnp.where(batch.tokens.segment_ids > 0, values, 0).sum(dtype=jnp.float32)
