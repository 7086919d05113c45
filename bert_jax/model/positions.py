"""Ways of telling positions apart that have no weights."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bert_jax.config import ModelConfig

Heads = Float[Array, "batch seq heads head_size"]


def sinusoids(config: ModelConfig) -> Float[np.ndarray, "positions embed"]:
    """The table of Vaswani et al. (2017), scaled to a new embedding's size so that it drowns no token."""
    columns = np.arange(config.embedding_width)
    angles = np.outer(np.arange(config.max_positions), 10_000 ** (-(columns - columns % 2) / len(columns)))
    return (2**0.5 * config.init_std * np.where(columns % 2, np.cos(angles), np.sin(angles))).astype(
        np.float32
    )


def rotate(x: Heads, positions: Int[Array, "batch seq"], theta: float) -> Heads:
    """Rotary positions: turns each pair (x[i], x[i + d/2]) by an angle that grows with the position."""
    half = x.shape[-1] // 2
    angles = positions[:, :, None, None] * (1 / theta ** (jnp.arange(half, dtype=jnp.float32) / half))
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = x[..., :half], x[..., half:]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1).astype(x.dtype)


def alibi_slopes(heads: int) -> Float[np.ndarray, " heads"]:
    """What each head takes off a score for each token of distance, as in Press et al. (2022)."""
    whole = 1 << (heads.bit_length() - 1)  # Heads past a power of two take the slopes in between.
    ranks = np.concatenate([np.arange(1, whole + 1), np.arange(heads - whole) + 0.5])
    return (2 ** (-8 * ranks / whole)).astype(np.float32)
