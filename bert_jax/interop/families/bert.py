"""BERT (Devlin et al. 2018). Most other families are written as their differences from it."""

from bert_jax.config import ModelConfig
from bert_jax.interop.families import Family, HeadNames, Names, Settings

SIZES = {
    "vocab_size": "vocab_size",
    "hidden_size": "hidden_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "max_positions": "max_position_embeddings",
    "init_std": "initializer_range",
}
POST_NORM: Settings = {"positions": "learned", "norm": "post", "bias": True, "local_window": None}


class Bert(Family):
    name, class_prefix, prefix = "bert", "Bert", "bert."
    fixed = POST_NORM | {"feed_forward": "gelu", "shared_layers": False, "embedding_size": None}
    keys = SIZES | {
        "type_vocab_size": "type_vocab_size",
        "norm_eps": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
    }
    defaults = {"type_vocab_size": 2, "norm_eps": 1e-12, "dropout": 0.1, "attention_dropout": 0.1}
    required = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
    encoder: Names = {
        "embeddings.tokens": "embeddings.word_embeddings",
        "embeddings.types": "embeddings.token_type_embeddings",
        "embeddings.positions": "embeddings.position_embeddings",
        "embeddings.norm": "embeddings.LayerNorm",
        "layers.#.attention.qkv": [f"encoder.layer.#.attention.self.{x}" for x in ("query", "key", "value")],
        "layers.#.attention.output": "encoder.layer.#.attention.output.dense",
        "layers.#.attention_norm": "encoder.layer.#.attention.output.LayerNorm",
        "layers.#.feed_forward.input": "encoder.layer.#.intermediate.dense",
        "layers.#.feed_forward.output": "encoder.layer.#.output.dense",
        "layers.#.feed_forward_norm": "encoder.layer.#.output.LayerNorm",
    }
    pretraining = {
        "pooler": "bert.pooler.dense",
        "mlm.dense": "cls.predictions.transform.dense",
        "mlm.norm": "cls.predictions.transform.LayerNorm",
        "mlm": "cls.predictions",
        "nsp": "cls.seq_relationship",
    }
    decoder = "cls.predictions.decoder"
    heads = {
        "sequence": HeadNames("tanh", "bert.pooler.dense"),
        "token": HeadNames(),
        "span": HeadNames(output="qa_outputs"),
    }

    def exported_config(self, config: ModelConfig) -> ModelConfig:
        """Sinusoids are exported as a learned table."""
        return (
            config.model_copy(update={"positions": "learned"}) if config.positions == "sinusoidal" else config
        )

    def student_settings(self, teacher: ModelConfig) -> Settings:
        """BERT's usual student is DistilBERT, whose epsilon is fixed."""
        is_distilbert = self.name == "bert" and teacher.norm_eps == 1e-12
        return {"family": "distilbert", "type_vocab_size": 0} if is_distilbert else {}
