"""Our model config to and from transformers' `config.json`."""

from typing import Any

from pydantic import ValidationError

from bert_jax.config import ModelConfig
from bert_jax.errors import InputError
from bert_jax.tokenization import Tokenizer

_SIZES = {
    "vocab_size": "vocab_size",
    "hidden_size": "hidden_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "max_positions": "max_position_embeddings",
}
# What each of transformers' architectures cannot vary.
_FIXED: dict[str, dict[str, Any]] = {
    "bert": {
        "positions": "learned",
        "norm": "post",
        "feed_forward": "gelu",
        "bias": True,
        "local_window": None,
    },
    "modernbert": {"positions": "rope", "norm": "pre", "feed_forward": "geglu", "type_vocab_size": 0},
}
_MODERN_BIASES = ("attention_bias", "mlp_bias", "norm_bias", "classifier_bias")
# Settings of theirs that would change the outputs, with the only value that we compute.
_REQUIRED: dict[str, dict[str, Any]] = {
    "bert": {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False},
    "modernbert": {"hidden_activation": "gelu", "classifier_activation": "gelu", "rope_scaling": None},
}


def model_type(config: ModelConfig, pairs: str) -> str:
    """The architecture in transformers that computes this model."""
    kind = "modernbert" if config.norm == "pre" else "bert"
    needs = [f"model.{k}={str(v).lower()}" for k, v in _FIXED[kind].items() if getattr(config, k) != v]
    if kind == "modernbert" and pairs != "none":
        needs.append("objective.pairs=none")
    if kind == "bert" and not config.type_vocab_size:
        needs.append("model.type_vocab_size=2")
    if needs:
        raise InputError(
            f"transformers has no architecture for this model: its {kind} needs {', '.join(needs)}."
        )
    return kind


def to_hf_config(config: ModelConfig, kind: str, architecture: str, tokenizer: Tokenizer) -> dict[str, Any]:
    shared = {theirs: getattr(config, ours) for ours, theirs in _SIZES.items()} | {
        "architectures": [architecture],
        "model_type": kind,
        "initializer_range": config.init_std,
        "pad_token_id": tokenizer.pad_id,
        "tie_word_embeddings": True,
        "dtype": "float32",
    }
    if kind == "bert":
        return shared | {
            "hidden_act": "gelu",
            "type_vocab_size": config.type_vocab_size,
            "layer_norm_eps": config.norm_eps,
            "hidden_dropout_prob": config.dropout,
            "attention_probs_dropout_prob": config.attention_dropout,
        }
    return (
        shared
        | dict.fromkeys(_MODERN_BIASES, config.bias)
        | dict.fromkeys(("bos_token_id", "cls_token_id"), tokenizer.cls_id)
        | dict.fromkeys(("eos_token_id", "sep_token_id"), tokenizer.sep_id)
        | dict.fromkeys(("embedding_dropout", "mlp_dropout"), config.dropout)
        | {
            "hidden_activation": "gelu",
            "decoder_bias": True,
            "norm_eps": config.norm_eps,
            "attention_dropout": config.attention_dropout,
            "local_attention": config.local_window or 2 * config.max_positions,
            "global_attn_every_n_layers": config.global_every if config.local_window else 1,
            "global_rope_theta": config.rope_theta,
            "local_rope_theta": config.local_rope_theta,
        }
    )


def from_hf_config(stored: dict[str, Any], name: str) -> tuple[ModelConfig, str]:
    """Our config, and the model type."""
    kind = stored.get("model_type", "bert")  # Early conversions of Google's checkpoints name none.
    if kind not in _FIXED:
        raise InputError(f"{name} is a {kind} model. bert-jax loads these types: {', '.join(_FIXED)}.")
    for key, value in _REQUIRED[kind].items():
        if stored.get(key, value) != value:
            raise InputError(f"{name} has {key}={stored[key]}, and bert-jax computes only {key}={value}.")
    try:
        fields = {ours: stored[theirs] for ours, theirs in _SIZES.items()} | _FIXED[kind]
        fields["init_std"] = stored.get("initializer_range", 0.02)
        return ModelConfig(**fields | (_bert(stored) if kind == "bert" else _modern(stored, name))), kind
    except (KeyError, ValidationError) as error:
        problem = (
            f"lacks {error}"
            if isinstance(error, KeyError)
            else f"has a bad value: {error.errors()[0]['msg']}"
        )
        raise InputError(f"The config.json of {name} {problem}. Restore it from a good copy.") from error


def _bert(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        "type_vocab_size": stored.get("type_vocab_size", 2),
        "norm_eps": stored.get("layer_norm_eps", 1e-12),
        "dropout": stored.get("hidden_dropout_prob", 0.1),
        "attention_dropout": stored.get("attention_probs_dropout_prob", 0.1),
    }


def _modern(stored: dict[str, Any], name: str) -> dict[str, Any]:
    biases = {stored.get(key, False) for key in _MODERN_BIASES}
    every = stored.get("global_attn_every_n_layers", 3)
    if layers := stored.get("layer_types"):
        every = [*layers, "full_attention"].index("full_attention", 1)
    irregular = any((kind == "full_attention") != (i % every == 0) for i, kind in enumerate(layers or ()))
    ropes = stored.get("rope_parameters") or {}
    if (
        len(biases) > 1
        or irregular
        or any(rope.get("rope_type", "default") != "default" for rope in ropes.values())
    ):
        raise InputError(
            f"{name} mixes biases, layer types or rotary scaling in a way that bert-jax does not compute."
        )

    def theta(layer_type: str, old_key: str, default: float) -> float:
        return float(ropes.get(layer_type, {}).get("rope_theta", stored.get(old_key) or default))

    rope_theta = theta("full_attention", "global_rope_theta", 160_000)
    return {
        "bias": biases.pop(),
        "norm_eps": stored.get("norm_eps", 1e-5),
        "dropout": stored.get("mlp_dropout", 0.0),
        "attention_dropout": stored.get("attention_dropout", 0.0),
        "rope_theta": rope_theta,
        "local_rope_theta": theta("sliding_attention", "local_rope_theta", 10_000),
    } | ({"local_window": stored.get("local_attention", 128), "global_every": every} if every > 1 else {})
