"""ELECTRA (Clark et al. 2020), discriminator or generator: BERT's block, whose embeddings may be narrower."""

from bert_jax.config import ModelConfig
from bert_jax.interop.families import HeadNames, Settings
from bert_jax.interop.families.bert import POST_NORM, Bert
from bert_jax.pretrained import Pretrained


class Electra(Bert):
    name, class_prefix, prefix = "electra", "Electra", "electra."
    fixed = POST_NORM | {"feed_forward": "gelu", "shared_layers": False}
    varies = ("embedding_size",)
    encoder = Bert.encoder | {"projection": "embeddings_project"}
    pretraining = {
        "mlm.dense": "generator_predictions.dense",
        "mlm.norm": "generator_predictions.LayerNorm",
        "mlm": "generator_lm_head",
        "rtd.dense": "discriminator_predictions.dense",
        "rtd.output": "discriminator_predictions.dense_prediction",
    }
    decoder = "generator_lm_head"
    heads = Bert.heads | {"sequence": HeadNames("gelu", "classifier.dense", output="classifier.out_proj")}

    def from_hf(self, stored: Settings, name: str) -> Settings:
        fields, width = super().from_hf(stored, name), stored.get("embedding_size", 128)
        return fields | {"embedding_size": None if width == fields["hidden_size"] else width}

    def to_hf(self, model: Pretrained) -> Settings:
        return super().to_hf(model) | {"embedding_size": model.config.embedding_width}

    def unmet(self, config: ModelConfig) -> list[str]:
        same_width = config.embedding_size == config.hidden_size  # transformers then has no projection.
        return super().unmet(config) + (["model.embedding_size=null"] if same_width else [])
