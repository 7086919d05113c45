"""An encoder-decoder in JAX."""

from typing import Any

from bert_jax.config import ModelConfig
from bert_jax.engines.engine import Engine
from bert_jax.engines.generation import GenerationEngine
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.language_model import LanguageModel
from bert_jax.model.weights import Params
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.finetuning.seq2seq import EncoderDecoder
from bert_jax.tasks.parts.network import TaskNetwork
from bert_jax.tasks.weights import extend_positions
from bert_jax.tokenization import Tokenizer


class EncoderDecoderNetwork(TaskNetwork):
    model: EncoderDecoder

    def module(self, config: ModelConfig, compute: ComputeConfig) -> LanguageModel:
        return LanguageModel(config, compute)

    def engine(self, config: ModelConfig, compute: ComputeConfig, tokenizer: Tokenizer) -> Engine:
        return GenerationEngine(config, compute, tokenizer, self.model.rules)

    def inherited_weights(self, start: Pretrained, model_def: ModelDef[Any]) -> Params:
        return extend_positions(start.params, model_def)
