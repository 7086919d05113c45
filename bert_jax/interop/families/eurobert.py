"""EuroBERT (Boizard et al. 2025): Llama's block without the causal mask."""

import re

from bert_jax.config import ModelConfig
from bert_jax.config.task import Pooling
from bert_jax.errors import InputError
from bert_jax.interop.families import Family, HeadNames, Settings
from bert_jax.interop.families.bert import SIZES
from bert_jax.interop.foreign_keys import PLAIN_ROPE, unfollowed
from bert_jax.pretrained import Pretrained

_POOLINGS: dict[str, Pooling] = {"bos": "cls", "mean": "mean", "late": "late"}
_POOLING_KEYS = "classifier_pooling", "clf_pooling"  # That of transformers, and that of the authors' code.
# The released models name their authors' code, which transformers has since taken in.
_AUTHORS_CODE = re.compile(r"(EuroBERT/[\w.-]+--)?(configuration|modeling)_eurobert\.EuroBert\w+")


class EuroBert(Family):
    name, class_prefix, prefix = "eurobert", "EuroBert", "model."
    mark = "feed_forward", ("swiglu",)
    fixed = {
        "positions": "rope",
        "norm": "pre",
        "rms_norm": True,
        "embedding_norm": False,
        "feed_forward": "swiglu",
        "bias": False,
        "type_vocab_size": 0,
        "shared_layers": False,
        "embedding_size": None,
    }
    keys = SIZES | {"norm_eps": "rms_norm_eps", "attention_dropout": "attention_dropout"}
    varies = "key_value_heads", "attention_size", "lm_head"
    defaults = {"norm_eps": 1e-5, "dropout": 0.0, "attention_dropout": 0.0}
    required = {"hidden_act": "silu", "attention_bias": False, "mlp_bias": False, "rope_scaling": None}
    other_keys = "num_key_value_heads", "rope_theta", "rope_parameters", *_POOLING_KEYS, "pretraining_tp"
    encoder = {
        "embeddings.tokens": "embed_tokens",
        "layers.#.attention.qkv": [f"layers.#.self_attn.{x}_proj" for x in "qkv"],
        "layers.#.attention.qkv.query": "layers.#.self_attn.q_proj",
        "layers.#.attention.qkv.key_value": [f"layers.#.self_attn.{x}_proj" for x in "kv"],
        "layers.#.attention.output": "layers.#.self_attn.o_proj",
        "layers.#.attention_norm": "layers.#.input_layernorm",
        # Their gate is the projection that is activated, and ours the one that multiplies it.
        "layers.#.feed_forward.input": "layers.#.mlp.gate_proj",
        "layers.#.feed_forward.gate": "layers.#.mlp.up_proj",
        "layers.#.feed_forward.output": "layers.#.mlp.down_proj",
        "layers.#.feed_forward_norm": "layers.#.post_attention_layernorm",
        "final_norm": "norm",
    }
    pretraining = {"lm.table": "lm_head"}
    decoder = "lm_head"
    heads = {
        "sequence": HeadNames("biased_gelu", "dense"),
        "token": HeadNames(),
        "span": HeadNames(output="qa_outputs"),
    }
    without_class = ("span",)
    pooling = "late"
    token_keys = {
        "pad_token_id": "pad",
        "bos_token_id": "cls",
        "eos_token_id": "sep",
        "mask_token_id": "mask",
    }
    segment_types = 0

    def from_hf(self, stored: Settings, name: str) -> Settings:
        fields, rope = super().from_hf(stored, name), stored.get("rope_parameters") or {}
        if others := unfollowed(rope, ["rope_theta"], PLAIN_ROPE):
            raise InputError(f"{name} sets {others[0]} in rope_parameters, which bert-jax does not compute.")
        heads, shared = fields["num_heads"], stored.get("num_key_value_heads")
        width = heads * stored["head_dim"] if stored.get("head_dim") else fields["hidden_size"]
        return fields | {
            "key_value_heads": None if shared == heads else shared,
            "attention_size": None if width == fields["hidden_size"] else width,
            "rope_theta": float(rope.get("rope_theta") or stored.get("rope_theta") or 10_000),
            "lm_head": "tied" if stored.get("tie_word_embeddings") else "untied",
        }

    def check_keys(self, stored: Settings, config: ModelConfig, name: str) -> None:
        code = stored.get("auto_map") or {}
        others = {kind: x for kind, x in code.items() if not _AUTHORS_CODE.fullmatch(str(x))}
        super().check_keys(stored | {"auto_map": others}, config, name)

    def read_pooling(self, stored: Settings, name: str) -> Pooling:
        key = next((key for key in _POOLING_KEYS if key in stored), "")
        if (value := stored.get(key, "late")) not in list(_POOLINGS):
            raise InputError(f"{name} has {key}={value}, and bert-jax computes only: {', '.join(_POOLINGS)}.")
        if stored.get("clf_pooling", value) != value:
            raise InputError(
                f"The config.json of {name} has {key}={value} but clf_pooling={stored['clf_pooling']}. "
                "Delete the one that it was not trained with."
            )
        return _POOLINGS[value]

    def to_hf(self, model: Pretrained) -> Settings:
        config, pooling = model.config, model.head.pooling if model.head else self.pooling
        return super().to_hf(model) | {
            "num_key_value_heads": config.key_value_heads or config.num_heads,
            "head_dim": config.head_size,
            "rope_theta": config.rope_theta,
            "tie_word_embeddings": config.lm_head == "tied",
            "classifier_pooling": next(theirs for theirs, ours in _POOLINGS.items() if ours == pooling),
        }

    def unmet(self, config: ModelConfig) -> list[str]:
        needs = [] if config.lm_head in ("tied", "untied") else ["model.lm_head=untied"]
        needs += ["a model.num_heads that divides model.hidden_size"] * (
            config.hidden_size % config.num_heads > 0
        )
        return super().unmet(config) + needs
