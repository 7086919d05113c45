"""transformers' architectures that our encoder computes: what each fixes, and what it calls things."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from bert_jax.config import Head, ModelConfig
from bert_jax.config.task import Activation
from bert_jax.errors import InputError

# Our module, and theirs. A list is one weight of ours cut in parts; two of ours with one name are joined.
Names = dict[str, str | list[str]]


@dataclass(frozen=True)
class HeadNames:
    activation: Activation = "none"
    dense: str = ""
    norm: str = ""
    output: str = "classifier"


@dataclass(frozen=True)
class Family:
    model_type: str
    class_prefix: str
    prefix: str  # Of the encoder's weights.
    fixed: dict[str, Any]  # Our settings that it cannot vary.
    keys: dict[str, str]  # Our settings that it can, and their keys in config.json.
    required: dict[str, Any]  # Keys that would change the outputs, with the only value that we compute.
    encoder: Names
    pretraining: Names
    decoder: str  # The output layer, whose weights are copies.
    heads: dict[str, HeadNames]  # For each task.
    defaults: dict[str, Any] = field(default_factory=dict)  # Where config.json may leave a key out.
    pairs: str = "nsp"  # What its pair head tells, if it has one.
    counts_from_padding: bool = False  # Whether its first position is one past the padding token's id.

    @property
    def has_pair_head(self) -> bool:
        return "nsp" in self.pretraining

    def names(self, head: Head | None) -> Names:
        def prefixed(theirs: str | list[str]) -> str | list[str]:
            return self.prefix + theirs if isinstance(theirs, str) else [self.prefix + x for x in theirs]

        names = {f"encoder.{ours}": prefixed(theirs) for ours, theirs in self.encoder.items()}
        if head is None:
            return names | self.pretraining
        top = self.heads[head.task]
        return names | {"head.dense": top.dense, "head.norm": top.norm, "head.output": top.output}


def _heads(sentence: HeadNames) -> dict[str, HeadNames]:
    return {
        "classify": sentence,
        "regress": sentence,
        "tag": HeadNames(),
        "qa": HeadNames(output="qa_outputs"),
    }


_SIZES = {
    "vocab_size": "vocab_size",
    "hidden_size": "hidden_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "max_positions": "max_position_embeddings",
    "init_std": "initializer_range",
}
_ONE_WIDTH = {"embedding_size": None}
_POST_NORM = {"positions": "learned", "norm": "post", "bias": True, "local_window": None}
_BERT_BLOCK = _POST_NORM | {"feed_forward": "gelu", "shared_layers": False}
_EMBEDDINGS: Names = {
    "embeddings.tokens": "embeddings.word_embeddings",
    "embeddings.types": "embeddings.token_type_embeddings",
    "embeddings.positions": "embeddings.position_embeddings",
    "embeddings.norm": "embeddings.LayerNorm",
}

BERT = Family(
    "bert",
    "Bert",
    "bert.",
    fixed=_BERT_BLOCK | _ONE_WIDTH,
    keys=_SIZES
    | {
        "type_vocab_size": "type_vocab_size",
        "norm_eps": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
    },
    defaults={"type_vocab_size": 2, "norm_eps": 1e-12, "dropout": 0.1, "attention_dropout": 0.1},
    required={"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False},
    encoder=_EMBEDDINGS
    | {
        "layers.#.attention.qkv": [f"encoder.layer.#.attention.self.{x}" for x in ("query", "key", "value")],
        "layers.#.attention.output": "encoder.layer.#.attention.output.dense",
        "layers.#.attention_norm": "encoder.layer.#.attention.output.LayerNorm",
        "layers.#.feed_forward.input": "encoder.layer.#.intermediate.dense",
        "layers.#.feed_forward.output": "encoder.layer.#.output.dense",
        "layers.#.feed_forward_norm": "encoder.layer.#.output.LayerNorm",
    },
    pretraining={
        "pooler": "bert.pooler.dense",
        "mlm.dense": "cls.predictions.transform.dense",
        "mlm.norm": "cls.predictions.transform.LayerNorm",
        "mlm": "cls.predictions",
        "nsp": "cls.seq_relationship",
    },
    decoder="cls.predictions.decoder",
    heads=_heads(HeadNames("tanh", "bert.pooler.dense")),
)

DISTILBERT = Family(
    "distilbert",
    "DistilBert",
    "distilbert.",
    fixed=_BERT_BLOCK | _ONE_WIDTH | {"type_vocab_size": 0, "norm_eps": 1e-12},
    keys=_SIZES
    | {
        "hidden_size": "dim",
        "num_layers": "n_layers",
        "num_heads": "n_heads",
        "intermediate_size": "hidden_dim",
    }
    | {"dropout": "dropout", "attention_dropout": "attention_dropout"},
    defaults={"dropout": 0.1, "attention_dropout": 0.1},
    required={"activation": "gelu"},
    encoder=_EMBEDDINGS
    | {
        "layers.#.attention.qkv": [f"transformer.layer.#.attention.{x}_lin" for x in "qkv"],
        "layers.#.attention.output": "transformer.layer.#.attention.out_lin",
        "layers.#.attention_norm": "transformer.layer.#.sa_layer_norm",
        "layers.#.feed_forward.input": "transformer.layer.#.ffn.lin1",
        "layers.#.feed_forward.output": "transformer.layer.#.ffn.lin2",
        "layers.#.feed_forward_norm": "transformer.layer.#.output_layer_norm",
    },
    pretraining={"mlm.dense": "vocab_transform", "mlm.norm": "vocab_layer_norm", "mlm": "vocab_projector"},
    decoder="vocab_projector",
    heads=_heads(HeadNames("relu", "pre_classifier")),
)

MODERNBERT = Family(
    "modernbert",
    "ModernBert",
    "model.",
    fixed={
        "positions": "rope",
        "norm": "pre",
        "feed_forward": "geglu",
        "type_vocab_size": 0,
        "shared_layers": False,
    }
    | _ONE_WIDTH,
    keys=_SIZES
    | {"norm_eps": "norm_eps", "dropout": "mlp_dropout", "attention_dropout": "attention_dropout"},
    defaults={"norm_eps": 1e-5, "dropout": 0.0, "attention_dropout": 0.0},
    required={"hidden_activation": "gelu", "classifier_activation": "gelu", "rope_scaling": None},
    encoder={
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
    },
    pretraining={"mlm.dense": "head.dense", "mlm.norm": "head.norm", "mlm": "decoder"},
    decoder="decoder",
    heads=dict.fromkeys(
        ("classify", "regress", "tag", "qa"), HeadNames("gelu_norm", "head.dense", "head.norm")
    ),
)

ROBERTA = replace(
    BERT,
    model_type="roberta",
    class_prefix="Roberta",
    prefix="roberta.",
    pretraining={"mlm.dense": "lm_head.dense", "mlm.norm": "lm_head.layer_norm", "mlm": "lm_head"},
    decoder="lm_head.decoder",
    heads=_heads(HeadNames("tanh", "classifier.dense", output="classifier.out_proj")),
    counts_from_padding=True,
)

XLM_ROBERTA = replace(ROBERTA, model_type="xlm-roberta", class_prefix="XLMRoberta")

_ALBERT_LAYER = "encoder.albert_layer_groups.0.albert_layers.0"
ALBERT = Family(
    "albert",
    "Albert",
    "albert.",
    fixed=_POST_NORM | {"shared_layers": True},
    keys=BERT.keys | {"embedding_size": "embedding_size"},
    defaults=BERT.defaults | {"dropout": 0.0, "attention_dropout": 0.0},
    required={"num_hidden_groups": 1, "inner_group_num": 1, "position_embedding_type": "absolute"},
    encoder=_EMBEDDINGS
    | {
        "projection": "encoder.embedding_hidden_mapping_in",
        "layers.#.attention.qkv": [f"{_ALBERT_LAYER}.attention.{x}" for x in ("query", "key", "value")],
        "layers.#.attention.output": f"{_ALBERT_LAYER}.attention.dense",
        "layers.#.attention_norm": f"{_ALBERT_LAYER}.attention.LayerNorm",
        "layers.#.feed_forward.input": f"{_ALBERT_LAYER}.ffn",
        "layers.#.feed_forward.output": f"{_ALBERT_LAYER}.ffn_output",
        "layers.#.feed_forward_norm": f"{_ALBERT_LAYER}.full_layer_layer_norm",
    },
    pretraining={
        "pooler": "albert.pooler",
        "mlm.dense": "predictions.dense",
        "mlm.norm": "predictions.LayerNorm",
        "mlm": "predictions",
        "nsp": "sop_classifier.classifier",
    },
    decoder="predictions.decoder",
    heads=_heads(HeadNames("tanh", "albert.pooler")),
    pairs="sop",
)

ELECTRA = replace(
    BERT,
    model_type="electra",
    class_prefix="Electra",
    prefix="electra.",
    fixed=_BERT_BLOCK,
    encoder=BERT.encoder | {"projection": "embeddings_project"},
    pretraining={
        "mlm.dense": "generator_predictions.dense",
        "mlm.norm": "generator_predictions.LayerNorm",
        "mlm": "generator_lm_head",
        "rtd.dense": "discriminator_predictions.dense",
        "rtd.output": "discriminator_predictions.dense_prediction",
    },
    decoder="generator_lm_head",
    heads=_heads(HeadNames("gelu", "classifier.dense", output="classifier.out_proj")),
)

FAMILIES = {
    family.model_type: family
    for family in (BERT, DISTILBERT, ROBERTA, XLM_ROBERTA, ALBERT, ELECTRA, MODERNBERT)
}


def exact_family(config: ModelConfig, pairs: str) -> Family:
    """The architecture in transformers that computes this model."""
    family = FAMILIES[config.nearest_family]
    # Sinusoids are exported as a table, which then counts as learned.
    ours = config.model_dump() | ({"positions": "learned"} if config.positions == "sinusoidal" else {})
    needs = [f"model.{k}={json.dumps(v).strip(chr(34))}" for k, v in family.fixed.items() if ours[k] != v]
    lacks = {
        "a model.type_vocab_size above 0": "type_vocab_size" in family.keys and not config.type_vocab_size,
        "a model.embedding_size": family is ALBERT and not config.embedding_size,
        "model.feed_forward=gelu_tanh or gelu": family is ALBERT and config.feed_forward == "geglu",
        "model.embedding_size=null": family is ELECTRA and config.embedding_size == config.hidden_size,
        "a model.global_every": family is MODERNBERT and config.is_local(0),
    }
    needs += [what for what, is_lacking in lacks.items() if is_lacking]
    if pairs != "none" and not family.has_pair_head:
        needs.append("objective.pairs=none")
    if needs:
        raise InputError(
            f"transformers has no architecture for this model: its {family.model_type} needs "
            f"{', '.join(needs)}. `export --format onnx` takes any model."
        )
    return family
