"""Reads, checks and tokenizes a fine-tuning run's examples, before anything is written."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from bert_jax.config import Head, TaskConfig
from bert_jax.config.task import LEAST_DEV_EXAMPLES, DevSet
from bert_jax.data.labelled.examples import Example, report_truncation
from bert_jax.data.readers.earlier_rules import earlier_rules
from bert_jax.errors import InputError
from bert_jax.evaluation.seen_data import role_of
from bert_jax.run_folder.folder import DATA_VERSION, RunFolder
from bert_jax.tasks.parts.data import Sources, Split
from bert_jax.tasks.parts.dataset import Dataset
from bert_jax.tasks.task import refuse_unused, task_named, teacher_head


def read_dataset(sources: Sources, run: RunFolder | None = None) -> Dataset:
    """A `run` that has begun reads its examples as it did then, and its dev set keeps its role."""
    config, start, task = sources.config, sources.start, task_named(sources.config.task.name)
    version, earlier_dev_set = DATA_VERSION, None
    if run is None:
        refuse_unused(config, str(config.task.name))
    else:
        stored, earlier_dev_set = run.metadata(), run.dev_set()
        version = stored.data_version
        if began := stored.head:
            sources = replace(sources, classes=began.labels, mined=run.mined(), embedder=began.embedder)
        sources = replace(sources, cross_validates=bool(earlier_dev_set and earlier_dev_set.folds))
    teacher = sources.teacher and teacher_head(sources.teacher, str(config.task.name))
    if teacher:
        sources = replace(sources, classes=teacher.labels, cross_validates=False)
    with earlier_rules() if version == 1 else nullcontext():
        loaded = task.data.load(sources, task.model)
    if config.task.teacher:
        loaded = loaded._replace(head=_student_head(loaded.head, sources, run))
    data = task.data(loaded.head, config, start.tokenizer)
    if not run:  # A run that has begun must be able to finish.
        data.check_text(start, loaded.train, loaded.dev)

    def split(examples: list[Example], what: str) -> Split:
        chunks = data.chunks(examples)
        truncated = sum(any(chunk.truncated for chunk in of_example) for of_example in chunks)
        report_truncation(truncated, len(examples), what, config.data.seq_len)
        return Split(examples, chunks)

    train, dev = split(loaded.train, "training examples"), split(loaded.dev, "dev examples")
    if len(folds := np.array(loaded.folds, int)):
        dev = train.rows(np.flatnonzero(folds >= 0))
    head = loaded.head
    if head.long_texts == "whole":
        head = head.model_copy(update={"long_share": _share_past(train, config.data.seq_len)})
    evaluator = task.evaluator.for_head(head, dev.examples, data.label_ids)
    may_choose = evaluator.size >= LEAST_DEV_EXAMPLES and not config.task.keep_last and not len(folds)
    chooses = earlier_dev_set.chooses if earlier_dev_set else may_choose
    is_seen = earlier_dev_set.seen_by_teacher if earlier_dev_set else _teacher_saw(sources, train, dev)
    transfer = None
    if task.transfer and config.task.teacher:
        transfer = task.transfer(data, train, dev.examples, loaded.pool, sources.extra_text)
        if not run:
            data.screen(start, "extra texts").check(transfer.extra)
    dataset = Dataset(
        data,
        task.model(head),
        evaluator,
        train,
        dev,
        DevSet(
            held_out=sources.dev is None,
            size=evaluator.size,
            chooses=chooses,
            folds=len({*loaded.folds} - {-1}),
            seen_by_teacher=is_seen,
        ),
        (run and run.metric(evaluator.metrics)) or _metric(config.task, evaluator.metrics),
        data.class_weights(data.labelled_chunks(train)) if config.task.class_weights else None,
        loaded.mined,
        loaded.unlabelled,
        version,
        folds,
        transfer,
    )
    if loaded.head.labels:
        dataset.show_classes()
    return dataset


def _student_head(head: Head, sources: Sources, run: RunFolder | None) -> Head:
    transfer, teacher = task_named(head.task).transfer, sources.teacher
    if not (teacher and transfer):
        return (run and run.metadata().head) or head
    theirs = teacher_head(teacher, head.task)
    if head.columns and theirs.columns and len(head.columns) != len(theirs.columns):
        ours, wanted = (("one text", "a pair of texts")[len(x.columns) - 1] for x in (head, theirs))
        raise InputError(
            f"--train has {ours} in each record, and {teacher.name} takes {wanted}. Check its columns."
        )
    widths = sources.start.config.hidden_size, teacher.config.hidden_size
    return transfer.student_head(head, theirs, widths)


def _teacher_saw(sources: Sources, train: Split, dev: Split) -> bool:
    """Whether the teacher was trained on the dev examples. It may have held out the same ones."""
    if not (teacher := sources.teacher) or not teacher.history.get("dev_set"):
        return False
    if sources.dev is not None:
        return role_of(teacher, sources.config.data.eval_paths) == "train"
    theirs = teacher.history["corpora"][0]
    if theirs["fingerprint"] == train.metadata().fingerprint:
        return False
    has_all = theirs["documents"] == len(train.examples) + len(dev.examples)  # A table in memory has no file.
    return has_all or role_of(teacher, sources.config.data.paths) == "train"


def _share_past(split: Split, seq_len: int) -> float:
    lengths = np.array([sum(len(chunk.ids) for chunk in chunks) for chunks in split.chunks])
    return round(float(np.maximum(lengths - seq_len, 0).sum() / lengths.sum()), 4)


def _metric(settings: TaskConfig, metrics: Sequence[str]) -> str:
    """With class weights the default is macro F1, as accuracy would pick the epoch that ignores them."""
    balances = settings.class_weights and "macro_f1" in metrics
    if (metric := settings.metric or ("macro_f1" if balances else metrics[0])) not in metrics:
        raise InputError(f"task.metric is {metric}, but this task has: {', '.join(metrics)}.")
    return metric
