"""A fine-tuning task's parts and datasets, without a run."""

from bert_jax.config import Config, load_config
from bert_jax.runs.finetuning import dataset_for
from bert_jax.runs.recipe import finetuning_config
from bert_jax.runs.request import finetuning_request
from bert_jax.tasks.task import task_named


def data_of(head, tokenizer=None, seq_len=64, **settings):
    config = load_config(Config(), {"data.seq_len": seq_len, "task": settings})
    return task_named(head.task).data(head, config, tokenizer)


def evaluator_of(head, examples):
    return task_named(head.task).evaluator.for_head(head, examples)


def config_of(model, task="classify", overrides=(), dataset=None):
    return finetuning_config(finetuning_request(task, "model", None, overrides), model, dataset)


def dataset_of(model, train, dev=None, task="classify", run=None, **settings):
    return dataset_for(config_of(model, task, {"task": settings}), model, train, dev, run)
