"""Gives a model another tokenizer."""

from dataclasses import replace

import numpy as np

from bert_jax.model.definition import TOKENS
from bert_jax.pretrained import Pretrained
from bert_jax.tokenization import Tokenizer


def with_tokenizer(model: Pretrained, tokenizer: Tokenizer, spellings: list[list[int]]) -> Pretrained:
    """`spellings` has the old ids for each new piece, as `spell_in` gives them. Its row is their mean."""
    tables = {
        name: np.stack([model.params[name][ids].mean(0) for ids in spellings])
        for name in (TOKENS, "mlm.bias")
        if name in model.params
    }
    config = model.config.model_copy(update={"vocab_size": tokenizer.vocab_size})
    history = model.history and model.history | {"scores": {}}  # They were for the old vocabulary.
    return replace(model, config=config, params=model.params | tables, tokenizer=tokenizer, history=history)
