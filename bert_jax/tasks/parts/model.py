"""A task's model: its head, where its weights come from, and how its outputs become predictions."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from flax import nnx

from bert_jax.config import Config, Head, ModelConfig, TaskConfig
from bert_jax.config.task import HeadKind
from bert_jax.data.labelled.examples import Chunks, Example, Examples, Outputs, Prediction
from bert_jax.engines.encoding import EncodingEngine
from bert_jax.engines.engine import Engine
from bert_jax.errors import InputError
from bert_jax.model.attention.multi_head import GlobalTokens
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef, Params
from bert_jax.model.encoder import Encoder
from bert_jax.model.task_head import FineTunedModel, TaskHead
from bert_jax.pretrained import EMBEDDER, Pretrained
from bert_jax.tasks.kinds import require_encoder
from bert_jax.tasks.weights import extend_positions
from bert_jax.tokenization import Tokenizer

if TYPE_CHECKING:
    from bert_jax.interop.families import Family

_GLOBAL_TOKENS: dict[HeadKind, GlobalTokens] = {"sequence": "first", "span": "question", "token": None}
# By a head's activation, the weights of a pretrained model that it starts from.
_PRETRAINED_PARTS = {"tanh": {"head.dense.": "pooler."}, "gelu_norm": {"head.": "mlm."}}


class HubNames(NamedTuple):
    """What transformers, the Hub and an ONNX file call a task's model."""

    architecture: str = "ForSequenceClassification"
    pipeline_tag: str = "text-classification"
    problem_type: str | None = None
    outputs: tuple[str, ...] = ("logits",)  # With several names, each is for one of the head's outputs.
    label: str | None = None  # The name of a head's only output.


class TaskModel(ABC):
    """An encoder with a head. It holds no weights."""

    head_kind: ClassVar[HeadKind] = "sequence"
    fixed_outputs: ClassVar[int | None] = None  # Otherwise the head has one output for each label.
    hub: ClassVar[HubNames] = HubNames()

    def __init__(self, head: Head) -> None:
        self.head, self.per_token = head, self.head_kind != "sequence"
        self.outputs = len(head.labels) if self.fixed_outputs is None else self.fixed_outputs

    @classmethod
    def check_start(cls, start: Pretrained, task: str) -> None:
        """Refuses a model that cannot be fine-tuned for this task."""
        if start.config.causal:
            other = ", or make one of it with `bert-jax pretrain --init MODEL --set objective.kind=mlm`"
            fix = f"Give a model such as BERT{other if 'mask' in start.tokenizer.roles else ''}."
            raise InputError(f"{start.name} is a decoder, and {task} needs an encoder. {fix}")
        require_encoder(start, f"finetune --task {task}")

    @classmethod
    def declared_length(cls, start: Pretrained) -> int | None:
        """The longest input for this task, if the starting model says so."""
        return None

    @classmethod
    def new_head(cls, config: Config, start: Pretrained, family: "Family", fields: dict[str, Any]) -> Head:
        """A head with the layers that transformers gives it. `fields` are those that follow from the data."""
        task, old = str(config.task.name), start.head
        fields = {"activation": family.heads[cls.head_kind].activation, "pooling": family.pooling} | fields
        if old and old.task == task and set(old.labels) == set(fields.get("labels", ())):
            fields |= {"pooling": old.pooling, "labels": old.labels}
        return Head(task=task, seq_len=config.data.seq_len, **fields)

    def configured(self, settings: TaskConfig, labelled: Examples = ()) -> Self:
        """This model under the user's settings, ready to train on or score the `labelled` examples."""
        return self

    def module(self, config: ModelConfig, compute: ComputeConfig) -> nnx.Module:
        head = TaskHead(config, self.head, self.head_kind, self.outputs, compute)
        return FineTunedModel(Encoder(config, compute, global_tokens=_GLOBAL_TOKENS[self.head_kind]), head)

    def engine(self, config: ModelConfig, compute: ComputeConfig, tokenizer: Tokenizer) -> Engine:
        return EncodingEngine(ModelDef(self.module(config, compute)), compute, per_token=self.per_token)

    def inherited_weights(self, start: Pretrained, model_def: ModelDef[Any]) -> Params:
        """The encoder, and what `start` has of the head: its pooler, part of its MLM head, or an old head."""
        head, old = self.head, start.head
        # Longformer's global projections start as copies of the others.
        params = {name.replace(".qkv.", ".global_qkv."): x for name, x in start.params.items()} | start.params
        sources = {"encoder.": "encoder.", EMBEDDER: EMBEDDER}
        if old is None:
            sources |= _PRETRAINED_PARTS.get(head.activation, {})
        elif old.activation == head.activation:
            sources |= {f"head.{part}.": f"head.{part}." for part in ("dense", "norm", "feed_forward")}
        if old and self.keeps_output_layer(start):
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

    def keeps_output_layer(self, start: Pretrained) -> bool:
        old = start.head
        return old is not None and (old.task, set(old.labels)) == (self.head.task, set(self.head.labels))

    @abstractmethod
    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction: ...

    def predict_for_scoring(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        """Scoring holds all predictions in memory, so a task may leave out what it does not need there."""
        return self.predict(example, chunks, outputs)

    def doubt(self, prediction: Prediction) -> float | None:
        """From 0 to 1, how near a result of `predict` is to being another. None if the task cannot tell."""
        return None

    def declare(self, model: Pretrained) -> Pretrained:
        """The model of a run, with whatever else it declares to other libraries."""
        return model

    @classmethod
    def accepts(cls, problem_type: str | None, labels: int) -> bool:
        """Whether a published model of this architecture, with this many labels, is for this task.

        Several tasks share the default architecture, so each must say what tells its models apart.
        """
        is_shared = cls.hub.architecture == HubNames().architecture
        return not is_shared and problem_type in (None, "single_label_classification")

    def to_hf(self) -> dict[str, Any]:
        """The task's fields of config.json."""
        labels = [self.hub.label] if self.hub.label else self.head.labels
        names = {"id2label": dict(enumerate(labels)), "label2id": {x: n for n, x in enumerate(labels)}}
        problem = {"problem_type": self.hub.problem_type} if self.hub.problem_type else {}
        return (names if labels else {}) | problem

    def card(self) -> dict[str, str | tuple[str, ...]]:
        """The task's rows of the model card."""
        return {"Labels": self.head.labels} if self.head.labels else {}
