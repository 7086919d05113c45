"""DeBERTa-v2 and v3 (He et al. 2021, 2023): BERT's block with disentangled attention."""

import logging

import numpy as np

from bert_jax.config import ModelConfig
from bert_jax.config.model import DISENTANGLED
from bert_jax.interop.families import HeadNames, Settings, Tensors, require
from bert_jax.interop.families.bert import Bert
from bert_jax.pretrained import Pretrained

log = logging.getLogger(__name__)

_TOKENS, _POSITIONS = (f"deberta.embeddings.{table}_embeddings." for table in ("word", "position"))
_CONVOLUTION = "deberta.encoder.conv.conv.weight"
# The MLM head as the authors' code names it, and transformers with `legacy=false`.
_AUTHORS_HEAD = {
    f"lm_predictions.lm_head.{layer}.{leaf}": f"cls.predictions.transform.{layer}.{leaf}"
    for layer in ("dense", "LayerNorm")
    for leaf in ("weight", "bias")
} | {"lm_predictions.lm_head.bias": "cls.predictions.bias"}
_DISENTANGLED = {"pos_att_type": ["c2p", "p2c"], "share_att_key": True, "norm_rel_ebd": "layer_norm"}


class DebertaV2(Bert):
    name, class_prefix, prefix = "deberta-v2", "DebertaV2", "deberta."
    mark = "positions", DISENTANGLED
    fixed = {key: value for key, value in Bert.fixed.items() if key != "positions"}
    keys = {ours: theirs for ours, theirs in Bert.keys.items() if ours != "type_vocab_size"}
    varies = "positions", "type_vocab_size", "convolution_size"
    defaults = Bert.defaults | {"norm_eps": 1e-7}
    required = {"hidden_act": "gelu", "pooler_hidden_act": "gelu"}
    other_keys = (
        *(*_DISENTANGLED, "relative_attention", "position_biased_input", "position_buckets"),
        *("max_relative_positions", "attention_head_size", "conv_kernel_size", "conv_act", "conv_groups"),
        *("legacy", "z_steps"),  # The weights' names show the first, and transformers never reads the second.
    )
    encoder = Bert.encoder | {
        "positions.table": "encoder.rel_embeddings",
        "positions.norm": "encoder.LayerNorm",
        "layers.#.attention.qkv": [
            f"encoder.layer.#.attention.self.{x}_proj" for x in ("query", "key", "value")
        ],
        "layers.#.convolution.dense": "encoder.conv.conv",
        "layers.#.convolution.norm": "encoder.conv.LayerNorm",
    }
    pretraining = {ours: theirs for ours, theirs in Bert.pretraining.items() if ours.startswith("mlm")}
    heads = Bert.heads | {"sequence": HeadNames("gelu", "pooler.dense")}
    segment_types = 0

    def from_hf(self, stored: Settings, name: str) -> Settings:
        fields = super().from_hf(stored, name) | {"type_vocab_size": stored.get("type_vocab_size", 0)}
        width, head_size = fields["hidden_size"], fields["hidden_size"] // (fields["num_heads"] or 1)
        require(stored, {"embedding_size": width, "attention_head_size": head_size}, name)
        if (size := stored.get("conv_kernel_size", 0)) > 0:
            require({"conv_act": "tanh"} | stored, {"conv_act": "gelu", "conv_groups": 1}, name)
            fields["convolution_size"] = size
        return fields | _positions(stored, name)

    def to_hf(self, model: Pretrained) -> Settings:
        config = model.config
        stored = super().to_hf(model) | {
            "type_vocab_size": config.type_vocab_size,
            "relative_attention": config.is_disentangled,
            "position_biased_input": config.positions != "disentangled",
        }
        if config.is_disentangled:
            stored |= _DISENTANGLED | {"position_buckets": config.position_buckets or -1}
            stored |= {"max_relative_positions": config.max_distance}
        if config.convolution_size:
            stored |= {"conv_kernel_size": config.convolution_size, "conv_act": "gelu"}
        return stored

    def unmet(self, config: ModelConfig) -> list[str]:
        is_known = config.positions in ("learned", *DISENTANGLED)
        return super().unmet(config) + ([] if is_known else ["model.positions=disentangled"])

    def imported(self, tensors: Tensors, config: ModelConfig) -> Tensors:
        # The authors' files keep tables that only their pretraining read, and that transformers skips.
        unread = {f"{_TOKENS}_weight", f"{_POSITIONS}_weight"}
        unread |= {f"{_POSITIONS}weight"} if config.positions == "disentangled" else set()
        # Their MLM head was then trained behind further layers (v2), or not with this encoder at all (v3).
        is_authors = any(name in unread or name.startswith("mask_predictions.") for name in tensors)
        tensors = {name: x for name, x in tensors.items() if name not in unread}
        if not is_authors and not any(name.startswith("cls.") for name in tensors):
            tensors = {_AUTHORS_HEAD.get(name, name): x for name, x in tensors.items()}
        output = tensors.get(f"{self.decoder}.weight")
        if output is not None and not np.array_equal(output, tensors.get(f"{_TOKENS}weight", output)):
            log.warning("The MLM head is left out, since %s is not tied to the embeddings.", self.decoder)
            tensors = {name: x for name, x in tensors.items() if not name.startswith("cls.")}
        if (kernel := tensors.get(_CONVOLUTION)) is not None and kernel.ndim == 3:
            tensors[_CONVOLUTION] = kernel.swapaxes(1, 2).reshape(len(kernel), -1)
        return tensors

    def exported(self, tensors: Tensors, config: ModelConfig) -> Tensors:
        """PyTorch keeps a convolution's kernel as [outputs, inputs, neighbours]."""
        if (kernel := tensors.get(_CONVOLUTION)) is None:
            return tensors
        return tensors | {_CONVOLUTION: kernel.reshape(len(kernel), -1, len(kernel)).swapaxes(1, 2)}


def _positions(stored: Settings, name: str) -> Settings:
    terms = stored.get("pos_att_type") or []
    terms = sorted(term.strip() for term in (terms.lower().split("|") if isinstance(terms, str) else terms))
    unstated: Settings = {"share_att_key": False, "norm_rel_ebd": "none"}
    stored = unstated | stored | {"pos_att_type": terms}
    if not stored.get("relative_attention"):  # The listed terms would still scale the scores.
        require(stored, {"position_biased_input": True, "pos_att_type": []}, name)
        return {"positions": "learned"}
    require(stored, _DISENTANGLED, name)
    buckets, distance = (stored.get(key, -1) for key in ("position_buckets", "max_relative_positions"))
    return {
        "positions": "learned_disentangled" if stored.get("position_biased_input", True) else "disentangled",
        "position_buckets": buckets if buckets > 0 else None,
        "max_distance": distance if distance > 0 else stored["max_position_embeddings"],
    }
