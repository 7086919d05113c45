"""BART (Lewis et al. 2020): BERT's block, as an encoder and a decoder."""

import numpy as np

from bert_jax.config import ModelConfig
from bert_jax.errors import InputError
from bert_jax.interop.families import Family, Names, Settings, Tensors
from bert_jax.pretrained import Pretrained

_UNUSED_POSITIONS = 2  # Rows at the start of each table.
_ALIKE = "attention_heads", "ffn_dim"  # The encoder and the decoder must agree on these.


def _stack(stack: str) -> Names:
    layer = f"{stack}.layers.#"
    return {
        "embeddings.positions": f"{stack}.embed_positions",
        "embeddings.norm": f"{stack}.layernorm_embedding",
        "layers.#.attention.qkv": [f"{layer}.self_attn.{x}_proj" for x in "qkv"],
        "layers.#.attention.output": f"{layer}.self_attn.out_proj",
        "layers.#.attention_norm": f"{layer}.self_attn_layer_norm",
        "layers.#.feed_forward.input": f"{layer}.fc1",
        "layers.#.feed_forward.output": f"{layer}.fc2",
        "layers.#.feed_forward_norm": f"{layer}.final_layer_norm",
    }


class Bart(Family):
    name, class_prefix, prefix = "bart", "Bart", "model."
    shape, language_model = "encoder-decoder", "BartForConditionalGeneration"
    fixed = {"positions": "learned", "norm": "post", "bias": True, "norm_eps": 1e-5, "type_vocab_size": 0}
    fixed |= {"lm_head": "biased", "start_token": True}
    keys = {
        "vocab_size": "vocab_size",
        "hidden_size": "d_model",
        "num_layers": "encoder_layers",
        "decoder_layers": "decoder_layers",
        "num_heads": "encoder_attention_heads",
        "intermediate_size": "encoder_ffn_dim",
        "max_positions": "max_position_embeddings",
        "scale_embeddings": "scale_embedding",
        "init_std": "init_std",
    } | {name: name for name in ("dropout", "attention_dropout", "activation_dropout")}
    activation = "activation_function", "gelu"
    defaults = {"dropout": 0.1, "attention_dropout": 0.0, "activation_dropout": 0.0}
    defaults |= {"scale_embeddings": False}
    required = {"is_encoder_decoder": True, "tie_word_embeddings": True}
    aliases = {"hidden_size": "d_model", "num_hidden_layers": "encoder_layers"}
    aliases |= {"num_attention_heads": "encoder_attention_heads"}
    other_keys = tuple(f"decoder_{key}" for key in _ALIKE)
    encoder = {"embeddings.tokens": "shared"} | _stack("encoder")
    decoder_stack = _stack("decoder") | {
        "layers.#.cross_attention.query": "decoder.layers.#.encoder_attn.q_proj",
        "layers.#.cross_attention.key_value": [f"decoder.layers.#.encoder_attn.{x}_proj" for x in "kv"],
        "layers.#.cross_attention.output": "decoder.layers.#.encoder_attn.out_proj",
        "layers.#.cross_attention_norm": "decoder.layers.#.encoder_attn_layer_norm",
    }
    pretraining = {"lm": "lm_head"}
    decoder = "lm_head"
    copies = "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"
    token_keys = {"pad_token_id": "pad", "bos_token_id": "cls", "eos_token_id": "sep"}
    token_keys |= {"decoder_start_token_id": "sep"}
    segment_types = 0

    def from_hf(self, stored: Settings, name: str) -> Settings:
        for key in _ALIKE:
            if stored[f"encoder_{key}"] != stored[f"decoder_{key}"]:
                raise InputError(
                    f"The encoder_{key} and decoder_{key} of {name} differ, which bert-jax does not compute."
                )
        return super().from_hf(stored, name)

    def to_hf(self, model: Pretrained) -> Settings:
        stored = super().to_hf(model) | {"forced_eos_token_id": None}
        return stored | {f"decoder_{key}": stored[f"encoder_{key}"] for key in _ALIKE}

    def imported(self, tensors: Tensors, config: ModelConfig) -> Tensors:
        tensors = {n: x[_UNUSED_POSITIONS:] if "embed_positions" in n else x for n, x in tensors.items()}
        bias = tensors.pop("final_logits_bias", np.zeros(config.vocab_size or 0))
        return tensors | {"lm_head.bias": bias.reshape(-1)}

    def exported(self, tensors: Tensors, config: ModelConfig) -> Tensors:
        padding = (_UNUSED_POSITIONS, 0), (0, 0)
        tensors = {n: np.pad(x, padding) if "embed_positions" in n else x for n, x in tensors.items()}
        tensors["final_logits_bias"] = tensors.pop("lm_head.bias")[None]
        return tensors
