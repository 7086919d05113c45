"""An embedding model in JAX."""

from bert_jax.config import ModelConfig
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.embedder import EmbeddingModel
from bert_jax.tasks.parts.network import TaskNetwork


class VectorNetwork(TaskNetwork):
    def module(self, config: ModelConfig, compute: ComputeConfig) -> EmbeddingModel:
        return EmbeddingModel(config, self.model.head.embedder or EmbedderConfig(), compute)
