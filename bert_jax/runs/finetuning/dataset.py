"""A fine-tuning run's examples: read, checked and split into chunks before anything is written."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bert_jax.config import Config, TaskConfig
from bert_jax.config.loading import settings_of
from bert_jax.config.task import LEAST_DEV_EXAMPLES, TASK_NAMES, DevSet
from bert_jax.data.labelled.examples import Chunk, Example, report_truncation
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.reading import Data, Reader
from bert_jax.data.readers.earlier_rules import earlier_rules, under_earlier_rules
from bert_jax.errors import InputError
from bert_jax.inference.scoring import with_class_names, without_blanks
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder.folder import DATA_VERSION, CorpusMetadata, RunFolder
from bert_jax.runs.finetuning.classes import class_ids, show_classes
from bert_jax.runs.finetuning.holdout import RARE_CLASS, hold_out
from bert_jax.runs.finetuning.lost_text import check_text
from bert_jax.runs.finetuning.mining import Mined
from bert_jax.runs.finetuning.recipe import choose_head
from bert_jax.runs.finetuning.search_data import read_search_data
from bert_jax.tasks.finetuning import spec_class
from bert_jax.tasks.search_spec import RANKING, SearchSpec
from bert_jax.tasks.task_spec import Examples, Metrics, Prediction, TaskSpec
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

_SAMPLES = 6
_LEAKED_SHARE = 0.05
_LEAST_HELD_OUT = 2


@dataclass(frozen=True)
class Split:
    examples: list[Example]
    chunks: list[list[Chunk]]

    @property
    def all_chunks(self) -> list[Chunk]:
        return [chunk for own in self.chunks for chunk in own]

    def metadata(self) -> CorpusMetadata:
        content = hashlib.sha256()
        for example in self.examples:
            content.update(ascii((example.parts, example.label)).encode())
        fingerprint = content.hexdigest()[:32]
        tokens = sum(len(chunk.ids) for chunk in self.all_chunks)
        return CorpusMetadata(fingerprint=fingerprint, documents=len(self.examples), tokens=tokens)

    def samples(self) -> list[dict[str, Any]]:
        labelled = [example for example in self.examples if example.label is not None]
        spread = labelled[:: max(len(labelled) // _SAMPLES, 1)][:_SAMPLES]
        return [{"parts": example.parts, "label": example.label} for example in spread]


@dataclass(frozen=True)
class Dataset:
    spec: TaskSpec
    train: Split
    dev: Split
    metric: str
    settings: TaskConfig
    tokenizer: Tokenizer
    dev_set: DevSet
    mined: Mined = field(default_factory=list)
    unlabelled: bool = False  # Whether it trains on a plain corpus.
    data_version: int = DATA_VERSION

    @property
    def epoch_size(self) -> int:
        return self.spec.epoch_size(self.train.chunks)

    def dev_scores(self, predictions: Sequence[Prediction]) -> tuple[Metrics, dict[str, Any]]:
        """With the fields of the head that were fitted to get them, if the dev set may choose any."""
        if self.dev_set.chooses:
            return self.spec.tune(self.dev.examples, predictions, self.settings)
        scores = self.spec.score(self.dev.examples, predictions)
        return {name: score for name, score in scores.items() if not name.startswith("best_")}, {}

    @cached_property
    def bag_of_words(self) -> dict[str, float]:
        """The dev scores of word counts alone. Empty for a task that has no such baseline."""
        if isinstance(self.spec, SearchSpec):
            return self.spec.baseline(self.dev.examples)
        if (predictions := self.spec.bag_of_words(self.train.examples, self.dev.examples)) is None:
            return {}
        scores = self.dev_scores(predictions)[0]
        return {name: score for name, score in scores.items() if not name.startswith("baseline_")}


def read_dataset(
    config: Config, start: Pretrained, train: Data, dev: Data | None = None, run: RunFolder | None = None
) -> Dataset:
    """With no `dev`, a tenth of `train` is held out. A `run` that is resumed keeps what it began with."""
    task = spec_class(str(config.task.name))
    _refuse_unused(config, task)
    stored = run.metadata() if run and run.exists() and run.metadata().head else None
    head = stored.head if stored and stored.head and stored.head.task == config.task.name else None
    version = stored.data_version if stored else DATA_VERSION
    spec: TaskSpec
    with earlier_rules() if version == 1 else nullcontext():
        if issubclass(task, SearchSpec):
            mined = run.mined() if run and head else []
            spec, training, held_out, mined, unlabelled = read_search_data(
                task, config, start, train, dev, mined
            )
        else:
            classes, mined, unlabelled = head.labels if head else (), [], False
            spec, training, held_out = _read_labelled(task, config, start, train, dev, classes)
    if not stored:  # A run that has begun must be able to finish.
        check_text(spec, start, config, training, held_out)

    def split(examples: list[Example], what: str) -> Split:
        chunks = spec.chunks(examples, start.tokenizer, config.data.seq_len)
        truncated = sum(any(chunk.truncated for chunk in own) for own in chunks)
        report_truncation(truncated, len(examples), what, config.data.seq_len)
        return Split(examples, chunks)

    metric = _metric(config.task, spec)
    splits = split(training, "training examples"), split(held_out, "dev examples")
    size, earlier = _dev_size(spec, held_out), run.dev_set() if run and stored else None
    chooses = earlier.chooses if earlier else size >= LEAST_DEV_EXAMPLES and not config.task.keep_last
    dev_set = DevSet(held_out=dev is None, size=size, chooses=chooses)
    dataset = Dataset(
        spec, *splits, metric, config.task, start.tokenizer, dev_set, mined, unlabelled, version
    )
    if config.task.class_weights:
        spec.class_weights = spec.balanced_weights(dataset.train.all_chunks)
    if spec.head.labels:
        show_classes(spec, training, held_out)
    return dataset


def _dev_size(spec: TaskSpec, examples: Examples) -> int:
    """A ranking's score is a mean over its queries, however many passages each has."""
    if spec.metrics == RANKING:
        return len({example.parts[0] for example in examples if example.label is not None})
    return len(examples)


def _refuse_unused(config: Config, task: type[TaskSpec]) -> None:
    usual, given = settings_of(Config()), settings_of(config)
    for key in (key for name in TASK_NAMES for key in spec_class(name).own_settings):
        if key not in task.own_settings and given[key] != usual[key]:
            raise InputError(f"{key} has no effect on `finetune --task {config.task.name}`. Leave it out.")


def _read_labelled(
    task: type[TaskSpec],
    config: Config,
    start: Pretrained,
    train: Data,
    dev: Data | None,
    classes: Sequence[str],
) -> tuple[TaskSpec, list[Example], list[Example]]:
    reader = task.reader(config, labelled=True, labels=tuple(classes))
    training = _read(reader, train, "--train")
    fields = task.head_fields(training, start.tokenizer) | {"columns": reader.text_columns}
    if config.task.labels and not fields.get("labels"):
        raise InputError(f"task.labels is set, but {config.task.name} has no classes. Leave it out.")
    if names := fields.get("labels") and (tuple(classes) or with_class_names(config, reader).task.labels):
        fields["labels"] = names
    spec = task(choose_head(config, start, fields, in_order=bool(names))).adapted(config.task, training)
    if dev is None:
        training, held_out = _hold_out(spec, training)
    else:
        held_out = _read(spec.read(config, labelled=True), dev, "--dev")
        _warn_of_leaks(training, held_out)
    _warn_of_blanks(training, "training examples")
    _warn_of_blanks(held_out, "dev examples")
    return spec, training, held_out


def _metric(settings: TaskConfig, spec: TaskSpec) -> str:
    """Accuracy would choose the epoch that follows class weights the least."""
    balances = settings.class_weights and "macro_f1" in spec.metrics
    if (metric := settings.metric or ("macro_f1" if balances else spec.metrics[0])) not in spec.metrics:
        raise InputError(f"task.metric is {metric}, but this task has: {', '.join(spec.metrics)}.")
    return metric


def _hold_out(spec: TaskSpec, examples: Examples) -> tuple[list[Example], list[Example]]:
    training, held_out = hold_out(spec, examples, [class_ids(spec, x) for x in examples])
    if len(held_out) < _LEAST_HELD_OUT:
        raise InputError(
            f"--train has too few examples to hold out a tenth: {len(examples):,}, of which duplicates stay "
            f"together and classes with fewer than {RARE_CLASS} stay in training. Add more, or give --dev."
        )
    log.info(f"There is no --dev, so {len(held_out):,} of the {len(examples):,} examples are held out.")
    return training, held_out


def _read(reader: Reader, data: Data, flag: str) -> list[Example]:
    if not (examples := list(reader(data))):
        raise InputError(f"{flag} has no examples that can be used. Check its records.")
    return examples if under_earlier_rules() else without_blanks(examples, any_part=False)[0]


def _warn_of_blanks(examples: Examples, what: str) -> None:
    """Such as a pair with one text, or a second column that was saved empty."""
    if blank := [example for example in examples if not all(part.strip() for part in example.parts)]:
        first = blank[0].location
        log.warning(f"{len(blank):,} of the {len(examples):,} {what} have an empty text. The first: {first}.")


def _warn_of_leaks(training: Examples, held_out: Examples) -> None:
    def key(example: Example) -> tuple[str, ...]:
        texts = tuple(map(folded, example.parts))
        return min(texts, texts[::-1])

    seen = set(map(key, training))
    if (leaked := sum(key(example) in seen for example in held_out)) > _LEAKED_SHARE * len(held_out):
        log.warning(
            f"{leaked:,} of the {len(held_out):,} dev examples are in the training data too, "
            "so the scores will flatter the model."
        )
