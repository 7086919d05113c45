"""The interface of a fine-tuning task. Its defaults suit a label for each text or pair."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from scipy.special import log_softmax

from bert_jax.arrays.batch import Tokens, segment_slots
from bert_jax.config import Config, Head, ModelConfig, TaskConfig
from bert_jax.config.task import HeadKind
from bert_jax.data.labelled.epochs import BaseEpochs, Epochs, LabelFormat, LabelledBatch
from bert_jax.data.labelled.examples import UNLABELLED, Chunk, Chunks, Example, truncated_chunks
from bert_jax.data.labelled.labels import LabelIds
from bert_jax.data.labelled.reading import Reader
from bert_jax.errors import InputError
from bert_jax.model.attention.multi_head import GlobalTokens
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef, Params
from bert_jax.model.dropout import DropoutKeys
from bert_jax.model.encoder import Encoder
from bert_jax.model.task_head import FineTunedModel, TaskHead
from bert_jax.pretrained import Pretrained
from bert_jax.sizing.workload import multiplications
from bert_jax.tasks.task import Sums, Task
from bert_jax.tokenization import Tokenizer

Examples = Sequence[Example]
Outputs = Sequence[np.ndarray]  # The model's, for each chunk.
Prediction = dict[str, Any]
Metrics = dict[str, float]
Outcome = tuple[str | None, str | None]  # A true class and the predicted one. None is no class.

_GLOBAL_TOKENS: dict[HeadKind, GlobalTokens] = {"sequence": "first", "span": "question", "token": None}


class TaskSpec(ABC):
    reader: ClassVar[type[Reader]] = Reader
    default_seq_len: ClassVar[int] = 512
    label_format = LabelFormat()
    metrics: tuple[str, ...]  # Those that can choose the best epoch. The first is the default.

    head_kind: ClassVar[HeadKind] = "sequence"
    fixed_outputs: ClassVar[int | None] = None  # Otherwise the head has one output for each label.
    skips_unlabelled: ClassVar[bool] = False  # Whether its reader follows task.unlabelled.
    own_settings: tuple[str, ...] = ()  # Those that only some tasks read.
    baseline_method: ClassVar[str] = "ignoring the input"  # How its `baseline_*` come about, for messages.
    lexical_baseline: ClassVar[bool] = False  # Whether its `baseline_*` match words, and so read the input.
    usual_batch: ClassVar[int] = 32
    generates: ClassVar[bool] = False  # Whether its model is an encoder-decoder, whose outputs are token ids.

    # What transformers, the Hub and an ONNX file call things.
    hf_class: ClassVar[str] = "ForSequenceClassification"
    problem_type: ClassVar[str | None] = None
    pipeline_tag: ClassVar[str] = "text-classification"
    output_names: ClassVar[tuple[str, ...]] = ("logits",)  # With several, one for each of the outputs.

    def __init__(self, head: Head) -> None:
        self.head = head
        self.label_ids = LabelIds(head.labels)
        self.outputs = self.fixed_outputs or len(head.labels)
        self.per_token = self.head_kind != "sequence"
        self.class_weights: np.ndarray | None = None

    @staticmethod
    @abstractmethod
    def head_fields(examples: Examples, tokenizer: Tokenizer) -> dict[str, Any]:
        """The fields of `Head` that follow from the training examples."""

    @classmethod
    def default_length(cls, model: Pretrained) -> int:
        """Positions past those of its training may be untrained, so they are used only when asked for."""
        return (
            model.trained_length if model.config.is_sparse else min(model.trained_length, cls.default_seq_len)
        )

    @staticmethod
    def epoch_size(chunks: Sequence[Chunks]) -> int:
        """How many of the things that train.batch_size counts are in the examples with these chunks."""
        return sum(map(len, chunks))

    @staticmethod
    def is_evident(examples: Examples) -> bool:
        """Whether examples that its reader accepts are plainly for this task, so --probe need not ask."""
        return False

    @staticmethod
    def duplicate_key(example: Example) -> Sequence[str]:
        """Examples that share these texts stay on one side when a dev set is held out."""
        return sorted(example.parts)

    def adapted(self, settings: TaskConfig, labelled: Examples = ()) -> Self:
        """This task under the user's settings, ready to train on or score the `labelled` examples."""
        if settings.unlabelled and not self.skips_unlabelled:
            raise InputError(f"task.unlabelled has no effect on {self.head.task}. Remove those rows instead.")
        spec = copy.copy(self)
        spec.label_ids = LabelIds(self.head.labels, settings.labels)
        return spec

    def balanced_weights(self, chunks: Chunks) -> np.ndarray:
        """The `class_weights` under which every class of these chunks weighs the same, as in scikit-learn."""
        if not self.head.labels:
            raise InputError(f"task.class_weights is set, but {self.head.task} has no classes. Leave it out.")
        labels = np.hstack([chunk.label for chunk in chunks])
        counts = np.bincount(labels[labels != UNLABELLED], minlength=self.outputs)
        return (counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)

    def read(self, config: Config, *, labelled: bool) -> Reader:
        return self.reader(config, labelled, self.head.columns, self.head.labels)

    def chunks(self, examples: Examples, tokenizer: Tokenizer, seq_len: int) -> list[list[Chunk]]:
        """The chunks of each example."""
        chunks = truncated_chunks(examples, tokenizer, seq_len)
        for (chunk,), example in zip(chunks, examples, strict=True):
            chunk.label = None if example.label is None else self.target(example)
        return chunks

    def target(self, example: Example) -> Any:
        """Its label as numbers."""
        return example.label

    def model(self, config: ModelConfig, compute: ComputeConfig) -> nnx.Module:
        head = TaskHead(config, self.head, self.head_kind, self.outputs, compute)
        return FineTunedModel(Encoder(config, compute, global_tokens=_GLOBAL_TOKENS[self.head_kind]), head)

    def new_weights(self, chunks: Chunks) -> Params:
        """Weights of a new head that start from the training data, and not at random."""
        return {}

    def keeps_output_layer(self, start: Pretrained) -> bool:
        old = start.head
        return old is not None and (old.task, set(old.labels)) == (self.head.task, set(self.head.labels))

    def as_model(self, model: Pretrained) -> Pretrained:
        """The model of a run, with whatever else it declares."""
        return model

    def epochs(self, examples: Examples, chunks: Sequence[Chunks], config: Config) -> BaseEpochs:
        flat = [chunk for own in chunks for chunk in own]
        return Epochs(flat, config.train.batch_size, config.seed, self.label_format)

    def training_task(
        self, config: ModelConfig, compute: ComputeConfig, epochs: BaseEpochs | None = None
    ) -> Task:
        """What the train step is given. A task whose loss is not one term for each slot has its own."""
        return _SlotLosses(self, config, compute)

    def losses(self, outputs: jax.Array, batch: LabelledBatch) -> jax.Array:
        """The loss of each slot."""
        losses = optax.softmax_cross_entropy_with_integer_labels(outputs, batch.labels)
        return (
            losses if self.class_weights is None else losses * jnp.asarray(self.class_weights)[batch.labels]
        )

    def dev_loss(self, chunks: Chunks, outputs: Outputs) -> float:
        """The mean of `losses` without class weights, computed on the host."""

        def of_chunk(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
            known = np.flatnonzero(labels != UNLABELLED)
            return -log_softmax(logits, axis=1)[known, labels[known]]

        pairs = zip(chunks, outputs, strict=True)
        return float(np.hstack([of_chunk(np.atleast_1d(c.label), np.atleast_2d(x)) for c, x in pairs]).mean())

    @abstractmethod
    def predict(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction: ...

    def predict_for_scoring(self, example: Example, chunks: Chunks, outputs: Outputs) -> Prediction:
        """Scoring holds all predictions in memory, so a task may leave out what it does not need there."""
        return self.predict(example, chunks, outputs)

    @abstractmethod
    def score(self, examples: Examples, predictions: Sequence[Prediction]) -> Metrics:
        """Each metric, and as `baseline_*` what a model that ignores its input gets."""

    def tune(
        self, examples: Examples, predictions: Sequence[Prediction], settings: TaskConfig
    ) -> tuple[Metrics, dict[str, Any]]:
        """An epoch's dev scores, and any fields of `Head` that were fitted to the dev set to get them."""
        return self.score(examples, predictions), {}

    def bag_of_words(self, train: Examples, dev: Examples) -> list[Prediction] | None:
        """What word counts alone, fitted to `train`, predict for `dev`."""
        return None

    def outcomes(self, example: Example, prediction: Prediction) -> Iterable[Outcome]:
        """What the confusion matrix counts for one example. Their micro F1 is the first of `metrics`."""
        return ()

    def error(self, example: Example, prediction: Prediction) -> float | None:
        """None if the prediction is right. Otherwise how confident it was, by which errors are ranked."""
        return None

    @abstractmethod
    def in_words(self, parts: list[str], label: Any, prediction: Prediction) -> tuple[list[str], str, str]:
        """The input's texts, the label and the prediction, as the report shows them."""

    @classmethod
    def accepts(cls, problem_type: str | None, labels: int) -> bool:
        """Whether a published `hf_class` with this many labels is a model for this task."""
        return problem_type in (None, "single_label_classification")

    def to_hf(self) -> dict[str, Any]:
        """Its fields of config.json."""
        stored = hf_labels(self.head.labels) if self.head.labels else {}
        return stored | ({"problem_type": self.problem_type} if self.problem_type else {})

    def card(self) -> dict[str, str | tuple[str, ...]]:
        """Its rows of the model card."""
        return {"Labels": self.head.labels} if self.head.labels else {}


class _SlotLosses(Task):
    def __init__(self, spec: TaskSpec, config: ModelConfig, compute: ComputeConfig) -> None:
        self.spec, self.config, self.compute = spec, config, compute
        self.model_def = ModelDef(model := cast(FineTunedModel, spec.model(config, compute)))
        self._reads_cls = model.head.reads_cls

    def batch_shapes(self, rows: int, seq_len: int) -> LabelledBatch:
        labels = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self.spec.label_format.zeros(rows, seq_len))
        return LabelledBatch(Tokens(*[jax.ShapeDtypeStruct((rows, seq_len), "int32")] * 4), *labels)

    def counts(self, batch: LabelledBatch) -> Sums:
        return {self.spec.head.task: batch.weights.sum()}

    def losses(self, params: Params, batch: LabelledBatch, rng: DropoutKeys) -> Sums:
        outputs = self.model_def.bind(params)(batch.tokens, rng)
        return {self.spec.head.task: (self.spec.losses(outputs, batch) * batch.weights).sum()}

    def flops_per_row(self, seq_len: int) -> float:
        frozen = sum(name.startswith("encoder.layers.") for name in self.frozen) / self.config.distinct_layers
        share = segment_slots(seq_len) / seq_len if self._reads_cls else 1
        return (6 - 4 * frozen) * seq_len * multiplications(self.config, seq_len, share)


def hf_labels(labels: Sequence[str]) -> dict[str, Any]:
    return {"id2label": dict(enumerate(labels)), "label2id": {label: n for n, label in enumerate(labels)}}


def with_baseline(scores: Metrics, baseline: Metrics) -> Metrics:
    return scores | {f"baseline_{name}": score for name, score in baseline.items()}


def ratio(part: float, whole: float) -> float:
    """A score that is undefined counts as 0."""
    return float(part / whole) if whole else 0.0
