"""Keeps fine-tuning from inputs that the model cannot read, and from targets that it cannot write."""

import logging
from dataclasses import replace

import numpy as np

from bert_jax.config import Config
from bert_jax.data.labelled.examples import references
from bert_jax.data.labelled.reading import Data
from bert_jax.inference.screening import Screen
from bert_jax.model.definition import TOKENS
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.run_folder.folder import RunFolder
from bert_jax.tasks.finetuning import spec_class
from bert_jax.tasks.search_spec import SearchSpec
from bert_jax.tasks.task_spec import Examples, TaskSpec
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.round_trip import check_targets, missing_characters, with_characters
from bert_jax.tokenization.unknown import name_characters

log = logging.getLogger(__name__)

_ONE_ROW_FOR_EACH_PIECE = TOKENS, "lm.table", "lm.bias", "mlm.bias"


def check_text(spec: TaskSpec, start: Pretrained, config: Config, train: Examples, dev: Examples) -> None:
    """Dev targets need no check, since the scores compare with them as they were typed."""
    vectors, words = isinstance(spec, SearchSpec), spec.head_kind == "token"
    for examples, what in ((train, "training examples"), (dev, "dev examples")):
        Screen(start, config, what, vectors=vectors, words=words).check(examples)
    if spec.generates:
        targets = [(x.location, text) for x in train for text in references(x.label)]
        check_targets(start.tokenizer, targets, start.name, allowed=config.text.allow_unknown)


def with_target_characters(start: Pretrained, config: Config, train: Data, run: RunFolder) -> Pretrained:
    """The model, with a piece for each character of the training targets that it could not write."""
    if not (task := spec_class(str(config.task.name))).generates:
        return start
    stored = run.metadata().tokenizer_fingerprint if run.exists() and run.metadata().started else None
    if stored == start.tokenizer.fingerprint:  # A run keeps the vocabulary that it began with.
        return start
    with quietly():
        targets = [text for x in task.reader(config, labelled=True)(train) for text in references(x.label)]
    if not (missing := missing_characters(start.tokenizer, targets)):
        return start
    log.info(f"The targets need {name_characters(missing)}, which join the vocabulary of {start.name}.")
    return _with_rows_for(start, with_characters(start.tokenizer, sorted(missing)))


def _with_rows_for(model: Pretrained, tokenizer: Tokenizer) -> Pretrained:
    """New rows are drawn like those of the other single characters.

    Fine-tuning moves T5's large embeddings very little, so rows that began equal would never be told apart.
    """
    old, size = model.tokenizer.vocab_size, max(model.config.vocab_size or 0, tokenizer.vocab_size)
    alike = [id_ for id_ in range(old) if len(tokenizer.token(id_)) == 1]
    rng, params = np.random.default_rng(0), dict(model.params)
    for name in (name for name in _ONE_ROW_FOR_EACH_PIECE if name in params):
        table = params[name]
        shape = (tokenizer.vocab_size - old, *table.shape[1:])
        new = rng.normal(table[alike].mean(0), table[alike].std(0), shape).astype(table.dtype)
        params[name] = np.concatenate([table[:old], new, table[tokenizer.vocab_size :]])
    config = model.config.model_copy(update={"vocab_size": size})
    return replace(model, config=config, params=params, tokenizer=tokenizer)
