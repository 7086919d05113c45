"""ModernBERT (Warner et al. 2024): pre-norm, RoPE, GeGLU, and a sliding window in most layers."""

from bert_jax.config import ModelConfig
from bert_jax.errors import InputError
from bert_jax.interop.families import Family, HeadNames, Settings
from bert_jax.interop.families.bert import SIZES
from bert_jax.interop.foreign_keys import PLAIN_ROPE, unfollowed
from bert_jax.pretrained import Pretrained

_BIASES = ("attention_bias", "mlp_bias", "norm_bias", "classifier_bias")


class ModernBert(Family):
    name, class_prefix, prefix = "modernbert", "ModernBert", "model."
    fixed = {
        "positions": "rope",
        "norm": "pre",
        "feed_forward": "geglu",
        "type_vocab_size": 0,
        "shared_layers": False,
        "embedding_size": None,
    }
    keys = SIZES | {
        "norm_eps": "norm_eps",
        "dropout": "mlp_dropout",
        "attention_dropout": "attention_dropout",
    }
    varies = "bias", "local_window"
    defaults = {"norm_eps": 1e-5, "dropout": 0.0, "attention_dropout": 0.0}
    required = {"hidden_activation": "gelu", "classifier_activation": "gelu", "rope_scaling": None}
    other_keys = (
        *(*_BIASES, "classifier_pooling", "global_attn_every_n_layers", "layer_types", "local_attention"),
        *("sliding_window", "rope_parameters", "global_rope_theta", "local_rope_theta"),
        *("layer_norm_eps", "position_embedding_type"),  # The released models have these, unread.
    )
    encoder = {
        "embeddings.tokens": "embeddings.tok_embeddings",
        "embeddings.norm": "embeddings.norm",
        "layers.#.attention.qkv": "layers.#.attn.Wqkv",
        "layers.#.attention.output": "layers.#.attn.Wo",
        "layers.#.attention_norm": "layers.#.attn_norm",
        "layers.#.feed_forward.input": "layers.#.mlp.Wi",
        "layers.#.feed_forward.gate": "layers.#.mlp.Wi",
        "layers.#.feed_forward.output": "layers.#.mlp.Wo",
        "layers.#.feed_forward_norm": "layers.#.mlp_norm",
        "final_norm": "final_norm",
    }
    pretraining = {"mlm.dense": "head.dense", "mlm.norm": "head.norm", "mlm": "decoder"}
    decoder = "decoder"
    heads = dict.fromkeys(("sequence", "token", "span"), HeadNames("gelu_norm", "head.dense", "head.norm"))
    pooling = "mean"  # Nothing in its pretraining reads [CLS].
    pooling_key = "classifier_pooling"
    token_keys = {f"{role}_token_id": role for role in ("pad", "cls", "sep")}
    token_keys |= {"bos_token_id": "cls", "eos_token_id": "sep"}

    def from_hf(self, stored: Settings, name: str) -> Settings:
        fields, biases = super().from_hf(stored, name), {stored.get(key, False) for key in _BIASES}
        every = stored.get("global_attn_every_n_layers", 3)
        if layers := stored.get("layer_types"):
            every = [*layers, "full_attention"].index("full_attention", 1)
        irregular = any((kind == "full_attention") != (i % every == 0) for i, kind in enumerate(layers or ()))
        ropes = stored.get("rope_parameters") or {}
        scaled = any(unfollowed(rope or {}, ["rope_theta"], PLAIN_ROPE) for rope in ropes.values())
        if len(biases) > 1 or irregular or scaled:
            raise InputError(
                f"{name} mixes biases, layer types or rotary scaling in a way that bert-jax does not compute."
            )

        def theta(layer_type: str, old_key: str, default: float) -> float:
            return float((ropes.get(layer_type) or {}).get("rope_theta") or stored.get(old_key) or default)

        if every > 1:
            window = 2 * (stored.get("sliding_window") or 0) or stored.get("local_attention", 128)
            fields |= {"local_window": window, "global_every": every}
        return fields | {
            "bias": biases.pop(),
            "rope_theta": theta("full_attention", "global_rope_theta", 160_000),
            "local_rope_theta": theta("sliding_attention", "local_rope_theta", 10_000),
        }

    def to_hf(self, model: Pretrained) -> Settings:
        config = model.config
        return super().to_hf(model) | {
            **dict.fromkeys(_BIASES, config.bias),
            "embedding_dropout": config.dropout,
            "decoder_bias": True,
            "initializer_cutoff_factor": 2.0,  # text-embeddings-inference requires it.
            "local_attention": config.local_window or 2 * config.max_positions,
            "global_attn_every_n_layers": config.global_every if config.local_window else 1,
            "global_rope_theta": config.rope_theta,
            "local_rope_theta": config.local_rope_theta,
        }

    def unmet(self, config: ModelConfig) -> list[str]:
        return super().unmet(config) + (["a model.global_every"] if config.is_local(0) else [])
