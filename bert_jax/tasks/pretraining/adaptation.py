"""What `adapt` does before it trains: it fits a tokenizer to the text, and the model to that tokenizer."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from bert_jax.config import Config
from bert_jax.data.preparation.fitting import fitted_to
from bert_jax.pretrained import Pretrained
from bert_jax.tokenization import Tokenizer
from bert_jax.transforms.layers import with_layers
from bert_jax.transforms.vocabulary import with_fitted_tokenizer

log = logging.getLogger(__name__)

_FOR_PAIRS = "pooler.", "nsp."


def fitted_tokenizer(config: Config, start: Pretrained, passages: Sequence[str], steps: int) -> Tokenizer:
    """The more `steps` the run has, the more new pieces it can teach."""
    old, tokens = start.tokenizer, steps * config.train.batch_size * config.data.seq_len
    old.require(*config.objective.special_tokens)
    new = fitted_to(old, passages, tokens if config.adapt.vocabulary == "extend" else 0)
    added = len(new.get_vocab().keys() - old.get_vocab().keys())
    log.info(
        f"The vocabulary keeps {new.vocab_size - added:,} of {old.vocab_size:,} pieces, and adds {added:,}."
    )
    return new


def adapted_start(start: Pretrained, config: Config, tokenizer: Tokenizer) -> Pretrained:
    """The model at step 0. It follows from the stored tokenizer, so every host makes the same one."""
    if config.objective.pairs == "none":
        params = {name: x for name, x in start.params.items() if not name.startswith(_FOR_PAIRS)}
        start = replace(start, params=params, generator=None)
    start = with_layers(start, config.model.num_layers)
    return with_fitted_tokenizer(start, tokenizer) if config.adapt.changes_vocabulary else start
