"""Runs a teacher: over its student's transfer set, and beside that student on the dev set."""

import logging
import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_jax.config import Config
from bert_jax.config.task import Profile, SideBySide
from bert_jax.data.labelled.examples import Examples
from bert_jax.errors import InputError
from bert_jax.inference.loaded import Results, run_over
from bert_jax.inference.models import load_model
from bert_jax.pretrained import Pretrained
from bert_jax.progress import progress_bar, quietly
from bert_jax.runs.precision import training_precision
from bert_jax.tasks.parts.dataset import Dataset
from bert_jax.tasks.parts.transfer_set import TransferSet
from bert_jax.tasks.task import default_length, task_named, teacher_head

log = logging.getLogger(__name__)

_MOST_TARGETS = 2**29  # 2 GiB of them.
_TIMED_INPUTS = 40


class _Runner:
    """A trained model, which reads a run's examples with its own tokenizer, prompts and length."""

    def __init__(
        self, model: Pretrained, run: Config, precision: str = "auto", *, is_timed: bool = False
    ) -> None:
        name, loaded = str(run.task.name), load_model(model)
        shared = {"task.labels": list(run.task.labels), "text.allow_unknown": run.text.allow_unknown}
        config = loaded.settings(
            shared | {"speed.precision": precision}, "finetune", default_length(model, name)
        )
        task, head = task_named(name), teacher_head(model, name)
        with quietly():  # The run has said how it names the classes.
            self.model = task.model(head).configured(config.task)
        self.data = task.data(self.model.head, config, model.tokenizer)
        if is_timed:
            loaded.backend.enter_service(config.data.seq_len)
        self._program = loaded.backend.head(self.model, config.speed)

    def __call__(self, examples: Examples) -> Results:
        width, seq_len, split = self.model.outputs, self.data.config.data.seq_len, quietly()(self.data.chunks)
        return run_over(self._program, examples, split, seq_len, width, per_token=self.model.per_token)

    def seconds(self, examples: Examples) -> float:
        start = time.perf_counter()
        list(self(examples))
        return time.perf_counter() - start


def label(teacher: Pretrained, dataset: Dataset, config: Config, devices: Sequence[Any]) -> TransferSet:
    """The teacher runs in the precision in which the student trains."""
    transfer, form = dataset.transfer, dataset.data.label_format
    assert transfer
    inputs, chunks = transfer.inputs, transfer.inputs.all_chunks
    run = _Runner(teacher, config, training_precision(config, devices[0]))
    with quietly():
        run.data.screen(teacher, "texts for the teacher").check([*dataset.train.examples, *transfer.extra])
        width = next(run(inputs.examples[:1]))[2][0].shape[-1]
    if (size := width * (sum(len(x.ids) for x in chunks) if form.per_token else len(chunks))) > _MOST_TARGETS:
        raise InputError(
            f"The teacher's labels would take {size / 2**28:.1f} GiB, and the limit is "
            f"{_MOST_TARGETS / 2**28:g}. Give less text as --extra-text or --train."
        )
    log.info(
        f"The teacher labels {len(inputs.examples):,} inputs, made from {len(dataset.train.examples):,} "
        f"training examples and {len(transfer.extra):,} extra texts."
    )
    targets: list[np.ndarray] = []
    with progress_bar("teacher", len(inputs.examples), iterable=run(inputs.examples), unit=" inputs") as bar:
        for (_, theirs, outputs), ours in zip(bar, inputs.chunks, strict=True):
            if not all(np.isfinite(x).all() for x in outputs):
                raise InputError(f"{teacher.name} gives outputs that are not finite. Give another --teacher.")
            targets += transfer.targets(theirs, outputs, ours)
    transfer.check_teacher(chunks, targets, teacher.name)
    return TransferSet.of(chunks, targets, form)


def side_by_side(teacher: Pretrained, student: Pretrained, score: float, dataset: Dataset) -> SideBySide:
    """`score` is the student's. Both models answer the same dev examples one by one, in turns."""
    runs = [_Runner(model, dataset.data.config, is_timed=True) for model in (teacher, student)]
    examples = [example for example in dataset.dev.examples if example.label is not None]
    timed = [[example] for example in examples[:: max(len(examples) // _TIMED_INPUTS, 1)][:_TIMED_INPUTS]]
    with quietly():
        predictions = [runs[0].model.predict_for_scoring(*x) for x in runs[0](dataset.dev.examples)]
        theirs = dataset.evaluator.score(predictions)[dataset.metric]
        # The first round compiles.
        *_, rounds = ([[run.seconds(x) for run in runs] for x in timed] for _ in range(2))

    def profile(model: Pretrained, score: float, seconds: Sequence[float]) -> Profile:
        milliseconds = round(1000 * statistics.median(seconds), 2)
        layers = model.config.num_layers
        return Profile(score=score, layers=layers, parameters=model.parameters, milliseconds=milliseconds)

    of_teacher, of_student = zip(*rounds, strict=True)
    return SideBySide(
        teacher=profile(teacher, theirs, of_teacher),
        student=profile(student, score, of_student),
        recorded=teacher.history.get("scores", {}).get(f"eval_{dataset.metric}"),
    )
