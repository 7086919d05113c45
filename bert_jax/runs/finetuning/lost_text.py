"""Refuses to fine-tune on inputs that the model cannot read, or on targets that it cannot write."""

from bert_jax.config import Config
from bert_jax.inference.screening import Screen
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.search_spec import SearchSpec
from bert_jax.tasks.task_spec import Examples, TaskSpec


def check_text(spec: TaskSpec, start: Pretrained, config: Config, train: Examples, dev: Examples) -> None:
    vectors, words = isinstance(spec, SearchSpec), spec.head_kind == "token"
    for examples, what in ((train, "training examples"), (dev, "dev examples")):
        Screen(start, config, what, vectors=vectors, words=words).check(examples)
