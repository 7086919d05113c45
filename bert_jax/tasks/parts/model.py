"""A task's model: its head, and how its outputs become predictions. Its layers are in `network.py`."""

import pkgutil
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from bert_jax.config import Config, Head, TaskConfig
from bert_jax.config.task import HeadKind
from bert_jax.data.labelled.examples import Chunks, Example, Examples, Outputs, Prediction
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.kinds import require_encoder

if TYPE_CHECKING:
    from bert_jax.interop.families import Family
    from bert_jax.tasks.parts.network import TaskNetwork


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
    network_name: ClassVar[str] = "bert_jax.tasks.parts.network:TaskNetwork"

    def __init__(self, head: Head) -> None:
        self.head, self.per_token = head, self.head_kind != "sequence"
        self.outputs = len(head.labels) if self.fixed_outputs is None else self.fixed_outputs

    @property
    def network(self) -> "TaskNetwork":
        """It is imported on first use, since an ONNX export predicts without JAX."""
        return pkgutil.resolve_name(self.network_name)(self)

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
