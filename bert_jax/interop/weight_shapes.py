"""The weights that a file of each kind of model may hold, as the model's own layers declare them."""

from bert_jax.config import ModelConfig
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.encoder import EncoderAlone
from bert_jax.model.heads import Discriminator, PretrainingModel
from bert_jax.model.language_model import LanguageModel
from bert_jax.model.weights import Weight
from bert_jax.tasks.parts.model import TaskModel


def with_pretraining_heads(config: ModelConfig) -> dict[str, Weight]:
    weights = _of_global_tokens(config)
    weights |= ModelDef(PretrainingModel(config, ComputeConfig(), pairs=True)).weights
    return weights | ModelDef(Discriminator(config, ComputeConfig())).weights


def with_task_head(config: ModelConfig, task: TaskModel) -> dict[str, Weight]:
    return _of_global_tokens(config) | ModelDef(task.network.module(config, ComputeConfig())).weights


def of_language_model(config: ModelConfig) -> dict[str, Weight]:
    return ModelDef(LanguageModel(config, ComputeConfig())).weights


def _of_global_tokens(config: ModelConfig) -> dict[str, Weight]:
    """Longformer's files have them whatever their head."""
    return ModelDef(EncoderAlone(config, ComputeConfig(), "first")).weights if config.global_tokens else {}
