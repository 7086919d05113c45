"""The pooler, the pretraining heads, and the models that join them to the encoder."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from bert_jax.config import ModelConfig
from bert_jax.model.embeddings import Embeddings
from bert_jax.model.encoder import Encoder, Hidden
from bert_jax.model.execution import Execution
from bert_jax.model.layers import Dense, LayerNorm, gelu, parameter

Places = Int[Array, "batch slots"]
Picked = Float[Array, "batch slots embed"]


class MaskedTokenHead(nnx.Module):
    """Its output matrix is the embedding table, which the encoder owns: a second owner would untie them."""

    def __init__(self, config: ModelConfig, execution: Execution) -> None:
        assert config.vocab_size is not None
        self.dense = Dense({"embed": config.hidden_size}, {"out": config.embedding_width}, config, execution)
        self.norm = LayerNorm(config, execution, config.embedding_width)
        self.bias = parameter({"entries": config.vocab_size})
        self.tanh = config.feed_forward == "gelu_tanh"

    def __call__(self, x: Picked) -> Picked:
        return self.norm(gelu(self.dense(x), tanh=self.tanh))


class ReplacedTokenHead(nnx.Module):
    """ELECTRA's: for each token, the log odds that it is not the original."""

    def __init__(self, config: ModelConfig, execution: Execution) -> None:
        embed = {"embed": config.hidden_size}
        self.dense = Dense(embed, {"out": config.hidden_size}, config, execution)
        self.output = Dense(embed, {"classes": 1}, config.model_copy(update={"bias": True}), execution)

    def __call__(self, hidden: Hidden) -> Float[Array, "batch seq"]:
        return self.output(gelu(self.dense(hidden)))[..., 0].astype(jnp.float32)


class PretrainingModel(nnx.Module):
    def __init__(
        self, config: ModelConfig, execution: Execution, *, pairs: bool, own_embeddings: bool = True
    ) -> None:
        embed = {"embed": config.hidden_size}
        self.encoder = Encoder(config, execution, own_embeddings=own_embeddings)
        self.mlm = MaskedTokenHead(config, execution)
        self.pooler = Dense(embed, {"out": config.hidden_size}, config, execution) if pairs else None
        self.nsp = Dense(embed, {"classes": 2}, config, execution) if pairs else None
        self.execution = execution

    def vocabulary(self, embeddings: Embeddings | None = None) -> tuple[Float[Array, "vocab embed"], Array]:
        """The matrix and the bias that turn token features into logits."""
        embeddings = embeddings or self.encoder.embeddings
        assert embeddings is not None
        return embeddings.tokens.get_value(), self.mlm.bias.get_value()

    def token_features(self, hidden: Hidden, places: Places) -> Picked:
        """Only at `places`: at every position, the logits would be most of a small model's work."""
        return self.mlm(self._pick(hidden, places))

    def token_logits(
        self, hidden: Hidden, places: Places, embeddings: Embeddings | None = None
    ) -> Float[Array, "batch slots vocab"]:
        table, bias = self.vocabulary(embeddings)
        logits = self.execution.einsum("bse,ve->bsv", self.token_features(hidden, places), table, wide=True)
        return self.execution.constrain(logits + bias, "rows", None, None)

    def pair_logits(self, hidden: Hidden, places: Places) -> Float[Array, "batch slots 2"]:
        """`places` are the [CLS] positions of the packed segments."""
        assert self.pooler is not None
        assert self.nsp is not None
        with jax.named_scope("nsp_head"):
            return self.nsp(jnp.tanh(self.pooler(self._pick(hidden, places)))).astype(jnp.float32)

    def _pick(self, hidden: Hidden, places: Places) -> Picked:
        picked = jax.vmap(lambda row, indices: row[indices])(hidden, places)
        return self.execution.constrain(picked, "rows", None, None)


class Discriminator(nnx.Module):
    """With a `generator`, which reads the discriminator's embeddings, it is the whole of ELECTRA."""

    def __init__(
        self, config: ModelConfig, execution: Execution, generator: ModelConfig | None = None
    ) -> None:
        self.encoder = Encoder(config, execution)
        self.rtd = ReplacedTokenHead(config, execution)
        self.generator = generator and PretrainingModel(
            generator, execution, pairs=False, own_embeddings=False
        )
