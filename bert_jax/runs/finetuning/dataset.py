"""A fine-tuning run's examples: read, checked and cut into windows before anything is written."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bert_jax.config import Config
from bert_jax.downstream import PROBLEMS, problem_for
from bert_jax.downstream.examples import Example, Window
from bert_jax.downstream.problem import Problem
from bert_jax.downstream.reading import Data
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder import CorpusFacts
from bert_jax.runs.finetuning.recipe import choose_head

log = logging.getLogger(__name__)

_SAMPLES = 6
_LEAKED_SHARE = 0.05


@dataclass(frozen=True)
class Split:
    examples: list[Example]
    windows: list[list[Window]]

    @property
    def all_windows(self) -> list[Window]:
        return [window for own in self.windows for window in own]

    def facts(self) -> CorpusFacts:
        content = hashlib.sha256()
        for example in self.examples:
            content.update(ascii((example.parts, example.label)).encode())
        tokens = sum(len(window.ids) for window in self.all_windows)
        return CorpusFacts(fingerprint=content.hexdigest()[:32], documents=len(self.examples), tokens=tokens)

    def samples(self) -> list[dict[str, Any]]:
        spread = self.examples[:: max(len(self.examples) // _SAMPLES, 1)][:_SAMPLES]
        return [{"parts": example.parts, "label": example.label} for example in spread]


@dataclass(frozen=True)
class Dataset:
    problem: Problem
    train: Split
    dev: Split
    metric: str


def read_dataset(config: Config, start: Pretrained, train: Data, dev: Data) -> Dataset:
    kind = PROBLEMS[str(config.task.name)]
    reader = kind.read(config.task, None, labelled=True)
    training = _some(list(reader(train, config.text)), "--train")
    head = choose_head(
        config, start, kind.describe(training, start.tokenizer) | {"columns": reader.text_columns}
    )
    held_out = _some(list(kind.read(config.task, head, labelled=True)(dev, config.text)), "--dev")
    problem = problem_for(head, start.tokenizer, config.data.seq_len)
    metric = config.task.metric or problem.metrics[0]
    if metric not in problem.metrics:
        raise InputError(f"task.metric is {metric}, but this task has: {', '.join(problem.metrics)}.")
    _warn_of_leaks(training, held_out)
    splits = []
    for examples, what in ((training, "training examples"), (held_out, "dev examples")):
        _warn_of_blanks(examples, what)
        splits.append(Split(examples, problem.cut(examples)))
        problem.report_truncation(len(examples), what)
    return Dataset(problem, splits[0], splits[1], metric)


def _some(examples: list[Example], flag: str) -> list[Example]:
    if not examples:
        raise InputError(f"{flag} has no examples that can be used. Check its records.")
    return examples


def _warn_of_blanks(examples: Sequence[Example], what: str) -> None:
    """Such as a spreadsheet's row of totals, or a column that was saved empty."""
    if blank := [example for example in examples if not all(part.strip() for part in example.parts)]:
        log.warning(
            f"{len(blank):,} of the {len(examples):,} {what} have an empty text. The first: {blank[0].place}."
        )


def _warn_of_leaks(training: Sequence[Example], held_out: Sequence[Example]) -> None:
    seen = {example.parts for example in training}
    if (leaked := sum(example.parts in seen for example in held_out)) > _LEAKED_SHARE * len(held_out):
        log.warning(
            f"{leaked:,} of the {len(held_out):,} dev examples are in the training data too, "
            "so the scores will flatter the model."
        )
