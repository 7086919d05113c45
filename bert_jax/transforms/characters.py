"""Gives a model a piece for each of some characters."""

from dataclasses import replace

import numpy as np

from bert_jax.model.weights import ONE_ROW_FOR_EACH_PIECE
from bert_jax.pretrained import Pretrained
from bert_jax.tokenization.round_trip import with_characters


def with_new_characters(model: Pretrained, characters: list[str]) -> Pretrained:
    """New rows are drawn like those of the other single characters.

    Fine-tuning moves T5's large embeddings very little, so rows that began equal would never be told apart.
    """
    tokenizer = with_characters(model.tokenizer, characters)
    old, size = model.tokenizer.vocab_size, max(model.config.vocab_size or 0, tokenizer.vocab_size)
    alike = [id_ for id_ in range(old) if len(tokenizer.token(id_)) == 1]
    rng, params = np.random.default_rng(0), dict(model.params)
    for name in (name for name in ONE_ROW_FOR_EACH_PIECE if name in params):
        table = params[name]
        shape = (tokenizer.vocab_size - old, *table.shape[1:])
        new = rng.normal(table[alike].mean(0), table[alike].std(0), shape).astype(table.dtype)
        params[name] = np.concatenate([table[:old], new, table[tokenizer.vocab_size :]])
    config = model.config.model_copy(update={"vocab_size": size})
    return replace(model, config=config, params=params, tokenizer=tokenizer)
