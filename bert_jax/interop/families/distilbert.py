"""DistilBERT (Sanh et al. 2019): BERT's block, with no segment embeddings and no pooler."""

from bert_jax.interop.families import HeadNames
from bert_jax.interop.families.bert import SIZES, Bert


class DistilBert(Bert):
    name, class_prefix, prefix = "distilbert", "DistilBert", "distilbert."
    fixed = Bert.fixed | {"type_vocab_size": 0, "norm_eps": 1e-12}
    keys = SIZES | {
        "hidden_size": "dim",
        "num_layers": "n_layers",
        "num_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
    }
    required = {"activation": "gelu"}
    aliases = {"hidden_size": "dim", "num_attention_heads": "n_heads", "num_hidden_layers": "n_layers"}
    other_keys = "hidden_act", "intermediate_size", "layer_norm_eps"  # Copied from a teacher, and not read.
    encoder = Bert.encoder | {
        "layers.#.attention.qkv": [f"transformer.layer.#.attention.{x}_lin" for x in "qkv"],
        "layers.#.attention.output": "transformer.layer.#.attention.out_lin",
        "layers.#.attention_norm": "transformer.layer.#.sa_layer_norm",
        "layers.#.feed_forward.input": "transformer.layer.#.ffn.lin1",
        "layers.#.feed_forward.output": "transformer.layer.#.ffn.lin2",
        "layers.#.feed_forward_norm": "transformer.layer.#.output_layer_norm",
    }
    pretraining = {"mlm.dense": "vocab_transform", "mlm.norm": "vocab_layer_norm", "mlm": "vocab_projector"}
    decoder = "vocab_projector"
    heads = Bert.heads | {"sequence": HeadNames("relu", "pre_classifier")}
    segment_types = 0
