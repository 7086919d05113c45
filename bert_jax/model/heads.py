"""The pooler, the pretraining heads, and the models that join them to the encoder."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from bert_jax.config import ModelConfig
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.embeddings import Embeddings
from bert_jax.model.encoder import Encoder
from bert_jax.model.layers import Dense, Hidden, LayerNorm, gelu, parameter

Gathered = Float[Array, "batch slots embed"]


class MaskedTokenHead(nnx.Module):
    """The MLM head. Its output matrix is the encoder's embedding table: a reference here would untie them."""

    def __init__(self, config: ModelConfig, compute: ComputeConfig) -> None:
        assert config.vocab_size is not None
        self.dense = Dense({"embed": config.hidden_size}, {"out": config.embedding_width}, config, compute)
        self.norm = LayerNorm(config, compute, config.embedding_width)
        self.bias = parameter({"entries": config.vocab_size})
        self.tanh = config.feed_forward.endswith("tanh")

    def __call__(self, x: Gathered) -> Gathered:
        return self.norm(gelu(self.dense(x), tanh=self.tanh))


class OutputLayer(nnx.Module):
    """The output weights beyond the token table: BART's bias, or Flan-T5's and EuroBERT's matrix."""

    def __init__(self, config: ModelConfig) -> None:
        assert config.vocab_size is not None
        entries, embed = {"entries": config.vocab_size}, {"embed": config.hidden_size}
        self.bias = parameter(entries) if config.lm_head == "biased" else None
        self.table = parameter(entries | embed, std=config.init_std) if config.lm_head == "untied" else None


def output_weights(
    tokens: nnx.Param, mlm: MaskedTokenHead | None, lm: OutputLayer
) -> tuple[Float[Array, "vocab embed"], Float[Array, " vocab"]]:
    table = (tokens if lm.table is None else lm.table).get_value()
    bias = lm.bias if mlm is None else mlm.bias
    return table, jnp.zeros(len(table)) if bias is None else bias.get_value()


class ReplacedTokenHead(nnx.Module):
    """ELECTRA's replaced-token detection: a logit for each token."""

    def __init__(self, config: ModelConfig, compute: ComputeConfig) -> None:
        embed = {"embed": config.hidden_size}
        self.dense = Dense(embed, {"out": config.hidden_size}, config, compute)
        self.output = Dense(embed, {"classes": 1}, config.model_copy(update={"bias": True}), compute)

    def __call__(self, hidden: Hidden) -> Float[Array, "batch seq"]:
        return self.output(gelu(self.dense(hidden)))[..., 0].astype(jnp.float32)


class PretrainingModel(nnx.Module):
    def __init__(
        self, config: ModelConfig, compute: ComputeConfig, *, pairs: bool, has_embeddings: bool = True
    ) -> None:
        embed = {"embed": config.hidden_size}
        self.encoder = Encoder(config, compute, has_embeddings=has_embeddings)
        self.mlm = MaskedTokenHead(config, compute) if config.lm_head == "dense" else None
        self.lm = OutputLayer(config)
        self.pooler = Dense(embed, {"out": config.hidden_size}, config, compute) if pairs else None
        self.nsp = Dense(embed, {"classes": 2}, config, compute) if pairs else None
        self.compute = compute

    def vocabulary(self, embeddings: Embeddings | None = None) -> tuple[Float[Array, "vocab embed"], Array]:
        """The matrix and the bias that turn token features into logits."""
        embeddings = embeddings or self.encoder.embeddings
        assert embeddings is not None
        return output_weights(embeddings.table, self.mlm, self.lm)

    def token_features(self, masked: Gathered) -> Gathered:
        """Only masked tokens get features: logits at every position would dominate a small model's work."""
        masked = self.compute.constrain(masked, "rows", None, None)
        return masked if self.mlm is None else self.mlm(masked)

    def token_logits(
        self, masked: Gathered, embeddings: Embeddings | None = None
    ) -> Float[Array, "batch slots vocab"]:
        table, bias = self.vocabulary(embeddings)
        logits = self.compute.einsum("bse,ve->bsv", self.token_features(masked), table, wide=True)
        return self.compute.constrain(logits + bias, "rows", None, None)

    def pair_logits(self, firsts: Gathered) -> Float[Array, "batch slots 2"]:
        """From the state of each packed segment's [CLS]."""
        assert self.pooler is not None
        assert self.nsp is not None
        with jax.named_scope("nsp_head"):
            return self.nsp(jnp.tanh(self.pooler(firsts))).astype(jnp.float32)


class Discriminator(nnx.Module):
    """With a `generator`, which reads the discriminator's embeddings, it is the whole of ELECTRA."""

    def __init__(
        self, config: ModelConfig, compute: ComputeConfig, generator: ModelConfig | None = None
    ) -> None:
        self.encoder = Encoder(config, compute)
        self.rtd = ReplacedTokenHead(config, compute)
        self.generator = generator and PretrainingModel(generator, compute, pairs=False, has_embeddings=False)
