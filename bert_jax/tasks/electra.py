"""ELECTRA (Clark et al. 2020): a small generator fills the masks, and the encoder spots what it changed."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int
from scipy.special import entr

from bert_jax.batch import Batch, Targets
from bert_jax.config import ModelConfig, ObjectiveConfig
from bert_jax.hashing import fold
from bert_jax.model.blueprint import Params
from bert_jax.model.dropout import NO_NOISE, Noise
from bert_jax.model.execution import Execution
from bert_jax.model.heads import Discriminator
from bert_jax.tasks import Scores, Sums, encoder_multiplies
from bert_jax.tasks.losses import cross_entropy
from bert_jax.tasks.mlm import MaskedLanguageModelling, score

_DISCRIMINATOR_WEIGHT = 50.0
_GROUP = 128


class Electra(MaskedLanguageModelling):
    def __init__(self, config: ModelConfig, objective: ObjectiveConfig, execution: Execution) -> None:
        assert objective.generator_share is not None
        self._generator = config.generator(objective.generator_share)
        super().__init__(config, objective, execution)
        self.loss_weights = {"rtd": _DISCRIMINATOR_WEIGHT}

    def declare(self) -> Discriminator:
        return Discriminator(self.config, self.execution, self._generator)

    def counts(self, batch: Batch) -> Sums:
        return super().counts(batch) | {"rtd": (batch.tokens.segment_ids > 0).sum(dtype=jnp.float32)}

    def losses(self, params: Params, batch: Batch, noise: Noise) -> Sums:
        guesses, odds, replaced = self._play(params, batch, noise)
        detection = optax.sigmoid_binary_cross_entropy(odds, replaced)
        return {"mlm": cross_entropy(guesses, batch.masked), "rtd": _over_text(detection, batch)}

    def scores(self, params: Params, batch: Batch) -> Scores:
        guesses, odds, replaced = self._play(params, batch, NO_NOISE)
        each = {
            "rtd_loss": optax.sigmoid_binary_cross_entropy(odds, replaced),
            "rtd_accuracy": (odds > 0) == replaced,
            "replaced_share": replaced,
        }
        count = self.counts(batch)["rtd"]
        return score("mlm", guesses, batch.masked) | {
            n: (_over_text(x, batch), count) for n, x in each.items()
        }

    def baselines(self, scores: dict[str, float]) -> dict[str, float]:
        """Of always answering "original", as surely as gives the least loss."""
        shares = np.array([scores["replaced_share"], 1 - scores["replaced_share"]])
        return {"baseline_rtd_loss": float(entr(shares).sum()), "baseline_rtd_accuracy": float(shares[1])}

    def flops_per_row(self, seq_len: int) -> float:
        discriminator = seq_len * (encoder_multiplies(self.config, seq_len) + self.config.hidden_size**2)
        return 6 * (self.multiplies(self._generator, seq_len) + discriminator)

    def _play(
        self, params: Params, batch: Batch, noise: Noise
    ) -> tuple[Array, Array, Bool[Array, "batch seq"]]:
        """The generator's logits, the discriminator's, and which tokens were replaced."""
        model, (tokens, masked, _) = self.blueprint.bind(params), batch
        embeddings = model.encoder.embeddings
        hidden = model.generator.encoder(tokens, noise.at(3), embeddings)
        guesses = model.generator.token_logits(hidden, masked.places, embeddings)
        # Keyed by what stands at each place and not by its slot, so that packing changes no draw.
        keys = jnp.zeros((1, 1), jnp.uint32) if noise.keys is None else noise.keys[:, None]
        for part in (jnp.take_along_axis(tokens.positions, masked.places, 1), masked.labels):
            keys = fold(keys + np.uint32(1), part.astype(jnp.uint32))
        drawn = draw(jax.lax.stop_gradient(guesses), keys)
        corrupted = tokens._replace(ids=_put(tokens.ids, masked, drawn))
        replaced = _put(jnp.zeros(tokens.ids.shape, bool), masked, drawn != masked.labels)
        return guesses, model.rtd(model.encoder(corrupted, noise)), replaced


def draw(logits: Float[Array, "*shape vocab"], keys: Array) -> Int[Array, " *shape"]:
    """A sample of each softmax: first a group of entries, then one of them. That saves most of the noise."""
    padding = [(0, 0)] * keys.ndim + [(0, -logits.shape[-1] % _GROUP)]
    groups = jnp.pad(logits, padding, constant_values=-jnp.inf).reshape(*keys.shape, -1, _GROUP)
    group = _gumbel_max(jax.nn.logsumexp(groups, -1), keys)
    members = jnp.take_along_axis(groups, group[..., None, None], -2)[..., 0, :]
    return group * _GROUP + _gumbel_max(members, ~keys)


def _gumbel_max(logits: Array, keys: Array) -> Array:
    uniform = ((fold(keys[..., None], jnp.arange(logits.shape[-1], dtype=jnp.uint32)) >> 9) + 0.5) / 2**23
    return (logits - jnp.log(-jnp.log(uniform))).argmax(-1)


def _put(rows: Array, masked: Targets, values: Array) -> Array:
    places = jnp.where(masked.weights > 0, masked.places, rows.shape[1])  # Unused slots fall off the end.
    return jax.vmap(lambda row, at, new: row.at[at].set(new, mode="drop"))(jnp.asarray(rows), places, values)


def _over_text(values: Array, batch: Batch) -> Array:
    return jnp.where(batch.tokens.segment_ids > 0, values, 0).sum(dtype=jnp.float32)
