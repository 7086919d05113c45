"""GPT-2 (Radford et al. 2019): one pre-norm stack under a causal mask."""

import re

from bert_jax.config import ModelConfig
from bert_jax.interop.families import Family, Settings, Tensors
from bert_jax.pretrained import Pretrained

_KERNEL = re.compile(r"\.c_\w+\.weight$")
_MASK = re.compile(r"\.attn\.(masked_)?bias$")


class Gpt2(Family):
    name, class_prefix, prefix = "gpt2", "GPT2", "transformer."
    shape, language_model = "decoder", "GPT2LMHeadModel"
    fixed = {
        "causal": True,
        "positions": "learned",
        "norm": "pre",
        "embedding_norm": False,
        "lm_head": "tied",
        "start_token": False,
        "bias": True,
        "type_vocab_size": 0,
        "local_window": None,
        "shared_layers": False,
    }
    keys = {
        "vocab_size": "vocab_size",
        "hidden_size": "n_embd",
        "num_layers": "n_layer",
        "num_heads": "n_head",
        "intermediate_size": "n_inner",
        "max_positions": "n_positions",
        "init_std": "initializer_range",
        "norm_eps": "layer_norm_epsilon",
        "dropout": "resid_pdrop",
        "attention_dropout": "attn_pdrop",
    }
    activation = "activation_function", "gelu_new"
    defaults = {"norm_eps": 1e-5, "dropout": 0.1, "attention_dropout": 0.1}
    required = {"scale_attn_weights": True, "tie_word_embeddings": True}
    required |= {"scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False}
    aliases = {"hidden_size": "n_embd", "max_position_embeddings": "n_positions"}
    aliases |= {"num_attention_heads": "n_head", "num_hidden_layers": "n_layer"}
    other_keys = "is_decoder", "intermediate_size", "layer_norm_eps"  # It reads none of them.
    encoder = {
        "embeddings.tokens": "wte",
        "embeddings.positions": "wpe",
        "layers.#.attention.qkv": "h.#.attn.c_attn",
        "layers.#.attention.output": "h.#.attn.c_proj",
        "layers.#.attention_norm": "h.#.ln_1",
        "layers.#.feed_forward.input": "h.#.mlp.c_fc",
        "layers.#.feed_forward.output": "h.#.mlp.c_proj",
        "layers.#.feed_forward_norm": "h.#.ln_2",
        "final_norm": "ln_f",
    }
    pretraining = {}
    decoder = "lm_head"
    token_keys = {"bos_token_id": "sep", "eos_token_id": "sep"}
    segment_types = 0

    def from_hf(self, stored: Settings, name: str) -> Settings:
        return super().from_hf(stored | {"n_inner": stored.get("n_inner") or 4 * stored["n_embd"]}, name)

    def to_hf(self, model: Pretrained) -> Settings:
        return super().to_hf(model) | {"embd_pdrop": model.config.dropout}

    def imported(self, tensors: Tensors, config: ModelConfig) -> Tensors:
        return self.exported({name: x for name, x in tensors.items() if not _MASK.search(name)}, config)

    def exported(self, tensors: Tensors, config: ModelConfig) -> Tensors:
        """GPT-2's Conv1D layers keep their input axis first, unlike PyTorch's Linear."""
        return {name: x.T if _KERNEL.search(name) else x for name, x in tensors.items()}
