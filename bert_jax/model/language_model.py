"""A model that predicts the next token: one causal stack, or an encoder and a decoder."""

from functools import partial

from flax import nnx
from jaxtyping import Array, Float

from bert_jax.arrays.batch import Tokens
from bert_jax.config import ModelConfig
from bert_jax.model.attention.cache import LayerCache
from bert_jax.model.attention.multi_head import Memory
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.dropout import NO_DROPOUT, DropoutKeys
from bert_jax.model.encoder import Encoder
from bert_jax.model.heads import MaskedTokenHead, OutputLayer, output_weights
from bert_jax.model.layers import Hidden


class LanguageModel(nnx.Module):
    def __init__(self, config: ModelConfig, compute: ComputeConfig) -> None:
        self.encoder = Encoder(config, compute)
        self.decoder = Encoder(config.decoder, compute) if config.decoder_layers else None
        # It has BERT's name, so that its weights carry over when a causal run continues with masked tokens.
        self.mlm = MaskedTokenHead(config, compute) if config.lm_head == "dense" else None
        self.lm = OutputLayer(config)
        self.compute = compute

    def __call__(self, tokens: Tokens, target: Tokens | None = None, rng: DropoutKeys = NO_DROPOUT) -> Hidden:
        """Features that predict what follows each token of `target`, or with no decoder of `tokens`."""
        if self.decoder is None:
            return self.decode(tokens, None, rng)
        assert target is not None
        return self.decode(target, Memory(self.encoder(tokens, rng), tokens.segment_ids), rng.at(4))

    def decode(
        self, tokens: Tokens, memory: Memory | None, rng: DropoutKeys, caches: list[LayerCache] | None = None
    ) -> Hidden:
        """Runs the causal stack, which is the last one. It embeds `tokens` with the first stack's table."""
        stack = self.encoder if self.decoder is None else self.decoder
        assert stack.embeddings is not None
        embeddings = partial(stack.embeddings, table=self.token_table)
        hidden = stack(tokens, rng, embeddings, memory=memory, caches=caches)
        return hidden if self.mlm is None else self.mlm(hidden)

    @property
    def token_table(self) -> nnx.Param:
        assert self.encoder.embeddings is not None
        return self.encoder.embeddings.table

    def vocabulary(self) -> tuple[Float[Array, "vocab embed"], Float[Array, " vocab"]]:
        """The matrix and the bias that turn features into logits."""
        return output_weights(self.token_table, self.mlm, self.lm)

    def logits(self, features: Hidden) -> Float[Array, "batch seq vocab"]:
        table, bias = self.vocabulary()
        logits = self.compute.einsum("bse,ve->bsv", features, table, wide=True)
        return self.compute.constrain(logits + bias, "rows", None, None)
