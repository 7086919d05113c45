"""Fine-tuning with no model to start from: a preset's architecture, and a new tokenizer."""

import os
from typing import Any

from bert_jax.config import Config, load_config, preset_names
from bert_jax.data.labelled.examples import references
from bert_jax.data.labelled.reading import Data
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs.resolve import with_vocab_size
from bert_jax.storage.files import PathLike
from bert_jax.tasks.finetuning import spec_class
from bert_jax.tokenization import load_tokenizer
from bert_jax.tokenization.training import train_tokenizer

_MOST_EXAMPLES = 200_000  # For the tokenizer.


def untrained_model(settings: dict[str, Any], train: Data, folder: RunFolder) -> Pretrained:
    """It has no weights, so all are drawn. A run that has started keeps its tokenizer."""
    config = load_config(Config(), settings)
    if not (task := spec_class(str(config.task.name))).generates:
        raise InputError(f"--task {config.task.name} needs a pretrained model. Give it as --init.")
    if folder.exists() and folder.metadata().started:
        tokenizer = load_tokenizer(folder.tokenizer)
    elif config.tokenizer.source:
        tokenizer = load_tokenizer(config.tokenizer.source)
    else:
        with quietly():
            examples = list(task.reader(config, labelled=True)(train))
        sample = examples[:: len(examples) // _MOST_EXAMPLES + 1]
        tokenizer = train_tokenizer(
            (text for x in sample for text in (*x.parts, *references(x.label))), config.tokenizer
        )
    return Pretrained("the new model", with_vocab_size(config, tokenizer.vocab_size).model, {}, tokenizer)


def preset_as_it_was(preset: str | None, folder: RunFolder) -> Config | None:
    """The settings of the run in `folder`, if it began from this preset, which may have changed since."""
    is_its_own = preset and folder.exists() and folder.metadata().setup.get("preset") == preset
    return folder.config() if is_its_own else None


def preset_name(config: Config | PathLike | None) -> str | None:
    name = os.fspath(config) if isinstance(config, str | os.PathLike) else None
    return name if name in preset_names() else None
