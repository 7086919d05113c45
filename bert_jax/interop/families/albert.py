"""ALBERT (Lan et al. 2019): narrow embeddings, one shared layer, and sentence-order prediction."""

from bert_jax.interop.families import HeadNames
from bert_jax.interop.families.bert import POST_NORM, Bert

_LAYER = "encoder.albert_layer_groups.0.albert_layers.0"


class Albert(Bert):
    name, class_prefix, prefix = "albert", "Albert", "albert."
    fixed = POST_NORM | {"shared_layers": True}
    keys = Bert.keys | {"embedding_size": "embedding_size"}
    activation = "hidden_act", "gelu_new"
    activations = "gelu", "gelu_tanh"  # Its MLM head would use any other too, and ours does not.
    defaults = Bert.defaults | {"dropout": 0.0, "attention_dropout": 0.0}
    required = {"num_hidden_groups": 1, "inner_group_num": 1, "position_embedding_type": "absolute"}
    encoder = Bert.encoder | {
        "projection": "encoder.embedding_hidden_mapping_in",
        "layers.#.attention.qkv": [f"{_LAYER}.attention.{x}" for x in ("query", "key", "value")],
        "layers.#.attention.output": f"{_LAYER}.attention.dense",
        "layers.#.attention_norm": f"{_LAYER}.attention.LayerNorm",
        "layers.#.feed_forward.input": f"{_LAYER}.ffn",
        "layers.#.feed_forward.output": f"{_LAYER}.ffn_output",
        "layers.#.feed_forward_norm": f"{_LAYER}.full_layer_layer_norm",
    }
    pretraining = {
        "pooler": "albert.pooler",
        "mlm.dense": "predictions.dense",
        "mlm.norm": "predictions.LayerNorm",
        "mlm": "predictions",
        "nsp": "sop_classifier.classifier",
    }
    decoder = "predictions.decoder"
    heads = Bert.heads | {"sequence": HeadNames("tanh", "albert.pooler")}
    token_keys = {"pad_token_id": "pad", "bos_token_id": "cls", "eos_token_id": "sep"}
    pairs = "sop"
