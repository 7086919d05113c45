"""The pooler, the two pretraining heads, and the model that joins them to the encoder."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from bert_jax.config import ModelConfig
from bert_jax.model.encoder import Encoder, Hidden
from bert_jax.model.execution import Execution
from bert_jax.model.layers import Dense, LayerNorm, gelu, parameter

Places = Int[Array, "batch slots"]


class MaskedTokenHead(nnx.Module):
    """Scores every token against the embedding table, which it is handed and does not own."""

    def __init__(self, config: ModelConfig, execution: Execution) -> None:
        assert config.vocab_size is not None
        self.dense = Dense({"embed": config.hidden_size}, {"out": config.hidden_size}, config, execution)
        self.norm = LayerNorm(config, execution)
        self.bias = parameter({"entries": config.vocab_size})
        self.execution = execution

    def __call__(
        self, x: Float[Array, "batch slots embed"], table: Float[Array, "vocab embed"]
    ) -> Float[Array, "batch slots vocab"]:
        logits = self.execution.einsum("bse,ve->bsv", self.norm(gelu(self.dense(x))), table, jnp.float32)
        return self.execution.constrain(logits + self.bias.get_value(), "rows", None, None)


class PretrainingModel(nnx.Module):
    def __init__(self, config: ModelConfig, execution: Execution, *, pairs: bool) -> None:
        embed = {"embed": config.hidden_size}
        self.encoder = Encoder(config, execution)
        self.mlm = MaskedTokenHead(config, execution)
        self.pooler = Dense(embed, {"out": config.hidden_size}, config, execution) if pairs else None
        self.nsp = Dense(embed, {"classes": 2}, config, execution) if pairs else None
        self.execution = execution

    def token_logits(self, hidden: Hidden, places: Places) -> Float[Array, "batch slots vocab"]:
        """Only at `places`: at every position, this would be most of a small model's work."""
        with jax.named_scope("mlm_head"):
            return self.mlm(self._pick(hidden, places), self.encoder.embeddings.tokens.get_value())

    def pair_logits(self, hidden: Hidden, places: Places) -> Float[Array, "batch slots 2"]:
        """`places` are the [CLS] positions of the packed segments."""
        assert self.pooler is not None
        assert self.nsp is not None
        with jax.named_scope("nsp_head"):
            return self.nsp(jnp.tanh(self.pooler(self._pick(hidden, places)))).astype(jnp.float32)

    def _pick(self, hidden: Hidden, places: Places) -> Float[Array, "batch slots embed"]:
        picked = jax.vmap(lambda row, indices: row[indices])(hidden, places)
        return self.execution.constrain(picked, "rows", None, None)
