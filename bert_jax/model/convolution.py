"""The convolution over neighbouring tokens that DeBERTa-v2 runs beside its first layer."""

import jax.numpy as jnp
from flax import nnx

from bert_jax.config import ModelConfig
from bert_jax.model.attention.multi_head import LayerInputs
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.dropout import Site, token_dropout
from bert_jax.model.layers import Dense, Hidden, LayerNorm, gather, gelu


class Convolution(nnx.Module):
    """A dense layer over each token and its neighbours, laid side by side."""

    def __init__(self, config: ModelConfig, compute: ComputeConfig) -> None:
        assert config.convolution_size is not None
        self.size, self.dropout = config.convolution_size, config.dropout
        width = config.hidden_size
        self.dense = Dense({"in": self.size * width}, {"embed": width}, config, compute)
        self.norm = LayerNorm(config, compute)

    def __call__(self, x: Hidden, output: Hidden, inputs: LayerInputs) -> Hidden:
        """Adds the convolution of the layer's input `x` to the layer's `output`."""
        own, length, margin = inputs.tokens.segment_ids, x.shape[1], (self.size // 2, self.size // 2)
        x, segments = jnp.pad(x, ((0, 0), margin, (0, 0))), jnp.pad(own, ((0, 0), margin))
        # A neighbour in another segment counts as zeros, as one past the end of a lone text does.
        spans = (slice(start, start + length) for start in range(self.size))
        neighbours = [jnp.where((segments[:, span] == own)[..., None], x[:, span], 0) for span in spans]
        y = self.dense(gather(jnp.concatenate(neighbours, -1), inputs.at))
        y = gelu(token_dropout(y, self.dropout, inputs.rng.at(Site.CONVOLUTION), inputs.at))
        return self.norm(output.astype(jnp.float32) + y)
