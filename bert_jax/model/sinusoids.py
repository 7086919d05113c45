"""The fixed table of positions, which an export stores as a weight."""

import numpy as np
from jaxtyping import Float

from bert_jax.config import ModelConfig


def sinusoids(config: ModelConfig) -> Float[np.ndarray, "positions embed"]:
    """The table of Vaswani et al. (2017). It is scaled down to match embeddings that are not scaled up."""
    columns = np.arange(config.embedding_width)
    angles = np.outer(np.arange(config.max_positions), 10_000 ** (-(columns - columns % 2) / len(columns)))
    if config.scale_embeddings:  # Sines first, as in the paper's code.
        return np.concatenate([np.sin(angles[:, ::2]), np.cos(angles[:, 1::2])], axis=1).astype(np.float32)
    interleaved = np.where(columns % 2, np.cos(angles), np.sin(angles))
    return (2**0.5 * config.init_std * interleaved).astype(np.float32)
