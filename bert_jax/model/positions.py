"""The ways of telling positions apart: in the embeddings, in queries and keys, or in attention scores."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from bert_jax.config import ModelConfig
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.layers import LayerNorm, parameter
from bert_jax.model.sinusoids import sinusoids

Heads = Float[Array, "batch seq heads head_size"]
Offsets = Int[Array, "queries keys"]  # A key's index less its query's.
Bias = Callable[[Offsets], Float[Array, "heads queries keys"]]

# The least distance in each of one direction's buckets: exact below 8, then rising by a factor of sqrt(2).
# They are listed because a logarithm's rounding could move 16, 32 or 64 into another bucket on a TPU.
_BUCKET_STARTS = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91])
# A decoder looks only back, and so has twice as many for that direction.
_CAUSAL_STARTS = np.array([*range(17), 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113])


class Positions(nnx.Module):
    """A scheme overrides what it uses. An encoder has one, so all layers share any weight of it."""

    learned = False  # Whether the embeddings have a learned table of positions.

    def __init__(self, config: ModelConfig) -> None:
        self.config = config

    @staticmethod
    def fixed_table(config: ModelConfig) -> Float[np.ndarray, "positions embed"] | None:
        """Added to the embeddings."""
        return None

    def rotate(self, x: Heads, positions: Int[Array, "batch seq"], *, local: bool) -> Heads:
        """Applied to queries and keys."""
        return x

    @property
    def score_bias(self) -> Bias | None:
        """The scheme's method `bias`, if it has one. It is added to the attention scores."""
        return getattr(self, "bias", None)


class Learned(Positions):
    learned = True


class Sinusoidal(Positions):
    @staticmethod
    def fixed_table(config: ModelConfig) -> Float[np.ndarray, "positions embed"]:
        return sinusoids(config)


class Rotary(Positions):
    """Su et al. (2021): turns each pair (x[i], x[i + d/2]) by an angle that grows with the position."""

    def rotate(self, x: Heads, positions: Int[Array, "batch seq"], *, local: bool) -> Heads:
        half, theta = x.shape[-1] // 2, self.config.theta(local=local)
        angles = positions[:, :, None, None] * (1 / theta ** (jnp.arange(half, dtype=jnp.float32) / half))
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        first, second = x[..., :half], x[..., half:]
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1).astype(x.dtype)


class Alibi(Positions):
    def bias(self, offsets: Offsets) -> Float[Array, "heads queries keys"]:
        return abs(offsets) * -alibi_slopes(self.config.num_heads)[:, None, None]


class Relative(Positions):
    """T5's scheme (Raffel et al. 2020): for each head, a learned bias for each bucket of offsets."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        shape = {"buckets": 2 * len(_BUCKET_STARTS), "out": config.num_heads}
        self.table = parameter(shape, std=config.init_std)

    def bias(self, offsets: Offsets) -> Float[Array, "heads queries keys"]:
        if self.config.causal:
            buckets = (-offsets[..., None] >= _CAUSAL_STARTS[1:]).sum(-1)
        else:
            buckets = (abs(offsets)[..., None] >= _BUCKET_STARTS[1:]).sum(-1)
            buckets += len(_BUCKET_STARTS) * (offsets > 0)
        return self.table.get_value().T[:, buckets]


class LearnedRelative(Relative):
    """MPNet has both a learned table of positions and T5's bias."""

    learned = True


class Disentangled(Positions):
    """DeBERTa's scheme (He et al. 2021): a vector for each bucket of offsets, which every layer projects."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        shape = {"buckets": 2 * config.buckets_each_way, "embed": config.hidden_size}
        self.table = parameter(shape, std=config.init_std)
        self.norm = LayerNorm(config, ComputeConfig())  # The table is small, so it stays in float32.

    def vectors(self, length: int) -> tuple[Float[Array, "buckets embed"], Int[np.ndarray, " offsets"]]:
        """The vectors that a row of this length uses, and the index among them of each of its offsets."""
        buckets = offset_buckets(self.config, length)
        first, last = buckets.min(), buckets.max()
        return self.norm(self.table.get_value()[first : last + 1]), buckets - first


class LearnedDisentangled(Disentangled):
    """Some models of DeBERTa's design, such as CamemBERTa, also have a learned table of positions."""

    learned = True


SCHEMES: dict[str, type[Positions]] = {
    "learned": Learned,
    "sinusoidal": Sinusoidal,
    "rope": Rotary,
    "alibi": Alibi,
    "learned_relative": LearnedRelative,
    "relative": Relative,
    "disentangled": Disentangled,
    "learned_disentangled": LearnedDisentangled,
}


def offset_buckets(config: ModelConfig, length: int) -> Int[np.ndarray, " offsets"]:
    """DeBERTa's bucket for each offset from 1 - length to length - 1.

    Half of the buckets hold one distance each, and the rest widen geometrically up to `max_distance`.
    """
    offsets = np.arange(1 - length, length)
    steps, each_way = abs(offsets), config.buckets_each_way
    if config.position_buckets:
        exact = config.position_buckets // 2
        # In float32, as the released models were trained, since the rounding decides some boundaries.
        logs = np.log((np.append(steps.clip(exact), config.max_distance - 1) / exact).astype(np.float32))
        steps = steps.clip(max=exact) + np.ceil(logs[:-1] / logs[-1] * (exact - 1)).astype(int)
    return (each_way - np.sign(offsets) * steps).clip(0, 2 * each_way - 1)


def alibi_slopes(heads: int) -> Float[np.ndarray, " heads"]:
    """What each head takes off a score for each token of distance, as in Press et al. (2022)."""
    whole = 1 << (heads.bit_length() - 1)  # Heads past a power of two take the slopes in between.
    ranks = np.concatenate([np.arange(1, whole + 1), np.arange(heads - whole) + 0.5])
    return (2 ** (-8 * ranks / whole)).astype(np.float32)
