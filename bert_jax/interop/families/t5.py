"""T5 (Raffel et al. 2020) and Flan-T5: pre-norm with RMS norms, relative positions and no biases."""

import numpy as np

from bert_jax.config import ModelConfig
from bert_jax.errors import InputError
from bert_jax.interop.families import Family, Names, Settings, Tensors, activation_name
from bert_jax.pretrained import Pretrained

_GATED = {"gelu": "geglu", "gelu_tanh": "geglu_tanh"}


def _stack(stack: str, last: int) -> Names:
    """`last` is the index of the feed-forward sublayer."""
    attention, feed_forward = f"{stack}.block.#.layer.0", f"{stack}.block.#.layer.{last}"
    return {
        "positions.table": f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias",
        "layers.#.attention.qkv": [f"{attention}.SelfAttention.{x}" for x in "qkv"],
        "layers.#.attention.output": f"{attention}.SelfAttention.o",
        "layers.#.attention_norm": f"{attention}.layer_norm",
        "layers.#.feed_forward.input": f"{feed_forward}.DenseReluDense.wi",
        "layers.#.feed_forward.gate": f"{feed_forward}.DenseReluDense.wi_1",
        "layers.#.feed_forward.output": f"{feed_forward}.DenseReluDense.wo",
        "layers.#.feed_forward_norm": f"{feed_forward}.layer_norm",
        "final_norm": f"{stack}.final_layer_norm",
    }


class T5(Family):
    name, class_prefix, prefix = "t5", "T5", ""
    shape, language_model = "encoder-decoder", "T5ForConditionalGeneration"
    fixed = {
        "positions": "relative",
        "norm": "pre",
        "rms_norm": True,
        "embedding_norm": False,
        "start_token": False,
        "bias": False,
        "type_vocab_size": 0,
    }
    keys = {
        "vocab_size": "vocab_size",
        "hidden_size": "d_model",
        "num_layers": "num_layers",
        "decoder_layers": "num_decoder_layers",
        "num_heads": "num_heads",
        "intermediate_size": "d_ff",
        "max_positions": "n_positions",
        "norm_eps": "layer_norm_epsilon",
        "dropout": "dropout_rate",
    }
    varies = "attention_size", "scale_embeddings", "feed_forward", "lm_head"
    defaults = {"max_positions": 512, "norm_eps": 1e-6, "dropout": 0.1}
    required = {"relative_attention_num_buckets": 32, "relative_attention_max_distance": 128}
    required |= {"is_encoder_decoder": True}
    aliases = {"hidden_size": "d_model", "num_attention_heads": "num_heads", "head_dim": "d_kv"}
    aliases |= {"num_hidden_layers": "num_layers"}
    other_keys = "d_kv", "feed_forward_proj", "dense_act_fn", "is_gated_act", "scale_decoder_outputs"
    encoder = {"embeddings.tokens": "shared"} | _stack("encoder", 1)
    decoder_stack = _stack("decoder", 2) | {
        "layers.#.cross_attention.query": "decoder.block.#.layer.1.EncDecAttention.q",
        "layers.#.cross_attention.key_value": [f"decoder.block.#.layer.1.EncDecAttention.{x}" for x in "kv"],
        "layers.#.cross_attention.output": "decoder.block.#.layer.1.EncDecAttention.o",
        "layers.#.cross_attention_norm": "decoder.block.#.layer.1.layer_norm",
    }
    pretraining = {"lm.table": "lm_head"}
    decoder = "lm_head"
    copies = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
    rounding = 1e-6  # Its files hold some weights at another scale.
    token_keys = {"pad_token_id": "pad", "decoder_start_token_id": "pad", "eos_token_id": "sep"}
    segment_types = 0
    least_finetuning_rate = 3e-4  # Its released weights are several times as large as BERT's.

    def from_hf(self, stored: Settings, name: str) -> Settings:
        layers = stored.get("num_decoder_layers") or stored["num_layers"]
        fields = super().from_hf(stored | {"num_decoder_layers": layers}, name)
        # transformers 5 saves every T5 as tied, and tells the two kinds apart by the second key.
        is_tied = stored.get("tie_word_embeddings", True) and stored.get("scale_decoder_outputs", True)
        width = stored["d_kv"] * stored["num_heads"]
        return fields | {
            "attention_size": None if width == stored["d_model"] else width,
            "feed_forward": self._feed_forward(stored, name),
            "scale_embeddings": is_tied,
            "lm_head": "tied" if is_tied else "untied",
            "attention_dropout": fields["dropout"],
            "activation_dropout": fields["dropout"],
        }

    def _feed_forward(self, stored: Settings, name: str) -> str:
        """transformers derives two keys from feed_forward_proj, unless the config gives them too."""
        kind = stored.get("feed_forward_proj", "relu")
        key = "dense_act_fn" if "dense_act_fn" in stored else "feed_forward_proj"
        implied = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        theirs = stored.get("dense_act_fn", implied)
        activation = self.read_activation(key, theirs, name)
        if not stored.get("is_gated_act", kind.startswith("gated-")):
            return activation
        if activation not in _GATED:
            raise InputError(
                f"{name} gates {theirs}, by {key} or is_gated_act, and bert-jax gates only gelu and gelu_new."
            )
        return _GATED[activation]

    def to_hf(self, model: Pretrained) -> Settings:
        config = model.config
        activation = activation_name(config.feed_forward.replace("geglu", "gelu"))
        return super().to_hf(model) | {
            "d_kv": config.head_size,
            "feed_forward_proj": "gated-gelu" if config.is_gated else activation,
            "dense_act_fn": activation,
            "is_gated_act": config.is_gated,
        }

    def unmet(self, config: ModelConfig) -> list[str]:
        needs = super().unmet(config)
        if config.lm_head != (head := "tied" if config.scale_embeddings else "untied"):
            needs.append(f"model.lm_head={head}")
        if config.feed_forward == "swiglu":
            needs.append("model.feed_forward=geglu or geglu_tanh")
        return needs

    def imported(self, tensors: Tensors, config: ModelConfig) -> Tensors:
        if config.lm_head == "untied" and "shared.weight" in tensors:
            tensors = {"lm_head.weight": tensors["shared.weight"]} | tensors
        return {
            name.replace(".wi_0.", ".wi."): x.astype(np.float32) * self._scale(name, config)
            for name, x in tensors.items()
            if "EncDecAttention.relative_attention_bias" not in name  # The first release has one, unused.
        }

    def exported(self, tensors: Tensors, config: ModelConfig) -> Tensors:
        first = ".wi_0." if config.is_gated else ".wi."
        return {name.replace(".wi.", first): x / self._scale(name, config) for name, x in tensors.items()}

    def _scale(self, name: str, config: ModelConfig) -> float:
        """T5 does not scale queries. With a tied table, it scales outputs down where we scale inputs up."""
        if config.scale_embeddings and name in ("shared.weight", "lm_head.weight", *self.copies):
            return config.hidden_size**-0.5
        return config.head_size**0.5 if name.endswith(".q.weight") else 1.0
