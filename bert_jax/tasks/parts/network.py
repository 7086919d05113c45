"""A task's model in JAX: its layers, its compiled forward pass, and where its weights come from."""

from typing import Any

from flax import nnx

from bert_jax.config import ModelConfig
from bert_jax.config.task import HeadKind
from bert_jax.engines.encoding import EncodingEngine
from bert_jax.engines.engine import Engine
from bert_jax.model.attention.multi_head import GlobalTokens
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.encoder import Encoder
from bert_jax.model.task_head import FineTunedModel, TaskHead
from bert_jax.model.weights import Params
from bert_jax.pretrained import EMBEDDER, Pretrained
from bert_jax.tasks.parts.model import TaskModel
from bert_jax.tasks.weights import extend_positions
from bert_jax.tokenization import Tokenizer

_GLOBAL_TOKENS: dict[HeadKind, GlobalTokens] = {"sequence": "first", "span": "question", "token": None}
# By a head's activation, the weights of a pretrained model that it starts from.
_PRETRAINED_PARTS = {"tanh": {"head.dense.": "pooler."}, "gelu_norm": {"head.": "mlm."}}


class TaskNetwork:
    def __init__(self, model: TaskModel) -> None:
        self.model = model

    def module(self, config: ModelConfig, compute: ComputeConfig) -> nnx.Module:
        head = TaskHead(config, self.model.head, self.model.head_kind, self.model.outputs, compute)
        return FineTunedModel(
            Encoder(config, compute, global_tokens=_GLOBAL_TOKENS[self.model.head_kind]), head
        )

    def engine(self, config: ModelConfig, compute: ComputeConfig, tokenizer: Tokenizer) -> Engine:
        return EncodingEngine(ModelDef(self.module(config, compute)), compute, per_token=self.model.per_token)

    def inherited_weights(self, start: Pretrained, model_def: ModelDef[Any]) -> Params:
        """The encoder, and what `start` has of the head: its pooler, part of its MLM head, or an old head."""
        head, old = self.model.head, start.head
        # Longformer's global projections start as copies of the others.
        params = {name.replace(".qkv.", ".global_qkv."): x for name, x in start.params.items()} | start.params
        sources = {"encoder.": "encoder.", EMBEDDER: EMBEDDER}
        if old is None:
            sources |= _PRETRAINED_PARTS.get(head.activation, {})
        elif old.activation == head.activation:
            sources |= {f"head.{part}.": f"head.{part}." for part in ("dense", "norm", "feed_forward")}
        if old and self.model.keeps_output_layer(start):
            sources["head.output."] = "head.output."
            if old.labels != head.labels:
                order = list(map({label: n for n, label in enumerate(old.labels)}.__getitem__, head.labels))
                params |= {n: x[..., order] for n, x in params.items() if n.startswith("head.output.")}
        given = {
            name: params[theirs]
            for name in model_def.weights
            for ours, source in sources.items()
            if name.startswith(ours) and (theirs := source + name.removeprefix(ours)) in params
        }
        return extend_positions(given, model_def)
