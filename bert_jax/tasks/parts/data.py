"""A task's data: from files to examples, from examples to chunks of tokens, and from chunks to batches."""

import hashlib
import logging
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from bert_jax.config import Config, Head, load_config
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.config.task import are_few
from bert_jax.data.labelled.examples import UNLABELLED, Chunk, Chunks, Example, Examples, truncated_chunks
from bert_jax.data.labelled.labels import LabelIds, folded
from bert_jax.data.labelled.reading import Reader
from bert_jax.data.labelled.splits import Key, deal_folds, hold_out, warn_of_leaks
from bert_jax.data.readers import Data
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.run_folder.folder import CorpusMetadata
from bert_jax.tasks.parts.epochs import BaseEpochs, Epochs, LabelFormat
from bert_jax.tasks.parts.mining import Search
from bert_jax.tasks.parts.model import TaskModel
from bert_jax.tasks.screening import Screen, without_blanks
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.unknown import MULTILINGUAL

if TYPE_CHECKING:
    from bert_jax.interop.families import Family

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sources:
    """What a run's examples are read from."""

    config: Config
    start: Pretrained
    family: "Family"  # The family of the run's architecture, which shapes its head.
    train: Data
    dev: Data | None = None
    search: Search | None = None  # Searches with the model of `task.miner`.
    # A resumed run keeps its classes, and its negatives too, as a miner may rank otherwise on other hardware.
    classes: tuple[str, ...] = ()
    mined: Sequence[Sequence[int]] = ()
    cross_validates: bool | None = None  # Likewise. For a new run, it follows from the examples.
    embedder: EmbedderConfig | None = None  # Likewise, as its start may be its own checkpoint.
    teacher: Pretrained | None = None  # Of a new run. One that has begun has stored what it needs of it.
    extra_text: Data | None = None


class Loaded(NamedTuple):
    head: Head
    train: list[Example]
    dev: list[Example]
    mined: Sequence[Sequence[int]] = ()  # For each training pair, the passages mined as its negatives.
    unlabelled: bool = False  # Whether the training examples were made from plain text.
    folds: Sequence[int] = ()  # With cross-validation, that of each training example, or -1.
    pool: Sequence[str] = ()  # For search, all the passages that may be trained on.


@dataclass(frozen=True)
class Split:
    examples: list[Example]
    chunks: list[list[Chunk]]

    @property
    def all_chunks(self) -> list[Chunk]:
        return [chunk for of_example in self.chunks for chunk in of_example]

    @property
    def all_rows(self) -> np.ndarray:
        return np.arange(len(self.examples))

    def metadata(self) -> CorpusMetadata:
        content = hashlib.sha256()
        for example in self.examples:
            content.update(ascii((example.parts, example.label)).encode())
        fingerprint = content.hexdigest()[:32]
        tokens = sum(len(chunk.ids) for chunk in self.all_chunks)
        return CorpusMetadata(fingerprint=fingerprint, documents=len(self.examples), tokens=tokens)

    def some_rows(self, most: int) -> np.ndarray:
        return np.sort(random.Random(0).sample(range(len(self.examples)), min(most, len(self.examples))))

    def some(self, most: int) -> "Split":
        return self.rows(self.some_rows(most))

    def rows(self, kept: np.ndarray) -> "Split":
        return Split([self.examples[n] for n in kept], [self.chunks[n] for n in kept])

    def weighing_only(self, kept: np.ndarray) -> "Split":
        """The other examples stay, with no weight, so that the batches keep their shapes."""
        weights = np.isin(self.all_rows, kept).tolist()
        chunks = [[replace(x, weight=w) for x in some] for some, w in zip(self.chunks, weights, strict=True)]
        return Split(self.examples, chunks)


class TaskData:
    reader: ClassVar[type[Reader]] = Reader
    label_format = LabelFormat()
    has_classes: ClassVar[bool] = False  # Whether it gives whole texts their classes.
    # A question needs its context, and a query its passage. A classifier's title may well be empty.
    needs_every_part: ClassVar[bool] = False
    # Whether each dev example is scored alone, so that any sample of them, or any dev file, is scored alike.
    independent_examples: ClassVar[bool] = True
    wider_model: ClassVar[str] = MULTILINGUAL  # Suggested for text that a model cannot read.

    def __init__(self, head: Head, config: Config, tokenizer: Tokenizer) -> None:
        self.head, self.config, self.tokenizer = head, config, tokenizer
        self.label_ids = LabelIds(head.labels, config.task.labels)

    @classmethod
    def untrained_tokenizer(cls, config: Config, train: Data) -> Tokenizer:
        """The tokenizer of a run from random weights."""
        raise InputError(f"--task {config.task.name} needs a pretrained model. Give it as --init.")

    @classmethod
    def fitted_start(cls, start: Pretrained, config: Config, train: Data) -> Pretrained:
        """The starting model, with any change that the training data calls for."""
        return start

    @classmethod
    def read(cls, config: Config, data: Data) -> Examples:
        """The labelled examples of some files, before there is a head."""
        return list(cls.reader(config, labelled=True)(data))

    @classmethod
    def load(cls, sources: Sources, model: type[TaskModel]) -> Loaded:
        """With no dev files, a tenth of the training examples is held out, or all are dealt into folds."""
        config, tokenizer = sources.config, sources.start.tokenizer
        reader = cls.reader(config, labelled=True, labels=sources.classes)
        train = _usable(reader(sources.train), "--train")
        fields = cls.head_fields(train, tokenizer) | {"columns": reader.text_columns}
        if config.task.labels and not fields.get("labels"):
            raise InputError(f"task.labels is set, but {config.task.name} has no classes. Leave it out.")
        names = sources.classes or with_class_names(config, reader).task.labels
        named = {"labels": names} if names and fields.get("labels") else {}
        head = model.new_head(config, sources.start, sources.family, fields | named)
        head = head.model_copy(update=named)  # The order of named classes outranks that of an old head.
        data = cls(model(head).configured(config.task, train).head, config, tokenizer)
        if sources.dev is None:
            with quietly():  # How class numbers are read is reported once, when the chunks are made.
                classes = [data.classes_of(example) for example in train]
            if data.cross_validates(sources, train):
                folds = deal_folds(cls.split_keys(train), classes).tolist()
                _warn_of_blanks(train, "training examples")
                return Loaded(data.head, train, [], folds=folds)
            train, dev = hold_out(train, cls.split_keys(train), classes)
        else:
            dev = _usable(data.new_reader(labelled=True)(sources.dev), "--dev")
            warn_of_leaks(train, dev)
        _warn_of_blanks(train, "training examples")
        _warn_of_blanks(dev, "dev examples")
        return Loaded(data.head, train, dev)

    @staticmethod
    def head_fields(examples: Examples, tokenizer: Tokenizer) -> dict[str, Any]:
        """The fields of `Head` that follow from the training examples."""
        return {}

    @staticmethod
    def is_evident(examples: Examples) -> bool:
        """Whether examples that its reader accepts are plainly for this task, so --probe need not ask."""
        return False

    @staticmethod
    def split_keys(examples: Examples) -> list[Key]:
        """Examples with the same key stay on one side when a dev set is held out."""
        return [tuple(sorted(map(folded, example.parts))) for example in examples]

    def cross_validates(self, sources: Sources, train: Examples) -> bool:
        """Scores during the run, which the user may ask for, need examples that do not train."""
        if sources.cross_validates is not None:
            return sources.cross_validates
        wants_scores = self.config.task.patience or "every_steps" in self.config.eval.model_fields_set
        return self.has_classes and not wants_scores and are_few(len(train), len(self.head.labels))

    def new_reader(self, *, labelled: bool) -> Reader:
        return self.reader(self.config, labelled, self.head.columns, self.head.labels)

    def screen(self, model: Pretrained, what: str) -> Screen:
        return Screen(model, self.config, what, self.wider_model, words=self.label_format.per_token)

    def check_text(self, start: Pretrained, train: Examples, dev: Examples) -> None:
        """Refuses to train on text that the model cannot read."""
        self.screen(start, "training examples").check(train)
        self.screen(start, "dev examples").check(dev)

    def target(self, example: Example) -> Any:
        """The label of an example, as numbers."""
        return example.label

    def classes_of(self, example: Example) -> list[int]:
        """The class of an example's label, or of each of its labels or tags."""
        if not self.head.labels:
            return []
        self.target(example)  # Refuses an unknown label.
        return [self.label_ids[label] for label in labels_of(example) if label in self.label_ids]

    def class_weights(self, chunks: Chunks) -> np.ndarray:
        """The weights under which every class of these chunks weighs the same, as in scikit-learn."""
        if not self.head.labels:
            raise InputError(f"task.class_weights is set, but {self.head.task} has no classes. Leave it out.")
        labels = np.hstack([chunk.label for chunk in chunks])
        counts = np.bincount(labels[labels != UNLABELLED], minlength=len(self.head.labels))
        return (counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)

    def chunks(self, examples: Examples) -> list[list[Chunk]]:
        """The chunks of each example."""
        chunks = self.cut(examples)
        for of_example, example in zip(chunks, examples, strict=True):
            for chunk in of_example:
                chunk.label = None if example.label is None else self.target(example)
        return chunks

    def cut(self, examples: Examples) -> list[list[Chunk]]:
        return truncated_chunks(examples, self.tokenizer, self.config.data.seq_len)

    def labelled_chunks(self, split: Split) -> list[Chunk]:
        """Those that each add a term to the loss. The chunks of one long text share theirs."""
        return [chunks[0] for chunks in split.chunks] if self.has_classes else split.all_chunks

    def epoch_size(self, split: Split) -> int:
        """How many of the things that train.batch_size counts are in the split."""
        return len(split.all_chunks)

    def epochs(self, split: Split, config: Config) -> BaseEpochs:
        return Epochs(split.all_chunks, config.train.batch_size, config.seed, self.label_format)


def labels_of(example: Example) -> list[str]:
    return [example.label] if isinstance(example.label, str) else list(example.label)


def with_class_names(config: Config, reader: Reader) -> Config:
    """Unless task.labels is set, it is the names that the file just read stores for its class numbers."""
    if config.task.labels or len(reader.stored_labels) < 2:
        return config
    return load_config(config, {"task.labels": list(reader.stored_labels)})


def _usable(found: Iterable[Example], flag: str) -> list[Example]:
    if not (examples := list(found)):
        raise InputError(f"{flag} has no examples that can be used. Check its records.")
    return examples if under_earlier_rules() else without_blanks(examples, any_part=False)[0]


def _warn_of_blanks(examples: Examples, what: str) -> None:
    """Warns of pairs that have only one text, as when a second column was saved empty."""
    if blank := [example for example in examples if not all(part.strip() for part in example.parts)]:
        first = blank[0].location
        log.warning(f"{len(blank):,} of the {len(examples):,} {what} have an empty text. The first: {first}.")
