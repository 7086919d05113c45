"""Marian: the name in transformers for the architecture of Vaswani et al. (2017)."""

from bert_jax.config import ModelConfig
from bert_jax.interop.families import Settings, Tensors
from bert_jax.interop.families.bart import Bart


class Marian(Bart):
    name, class_prefix = "marian", "Marian"
    language_model = "MarianMTModel"
    fixed = Bart.fixed | {"positions": "sinusoidal", "embedding_norm": False, "start_token": False}
    fixed |= {"scale_embeddings": True}
    required = Bart.required | {"scale_embedding": True, "share_encoder_decoder_embeddings": True}
    token_keys = {"pad_token_id": "pad", "decoder_start_token_id": "pad", "eos_token_id": "sep"}

    def from_hf(self, stored: Settings, name: str) -> Settings:
        return super().from_hf({"scale_embedding": False} | stored, name)

    def imported(self, tensors: Tensors, config: ModelConfig) -> Tensors:
        return super().imported({n: x for n, x in tensors.items() if "embed_positions" not in n}, config)
