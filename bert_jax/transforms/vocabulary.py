"""Gives a model another tokenizer."""

from dataclasses import replace

import numpy as np

from bert_jax.model.weights import ONE_ROW_FOR_EACH_PIECE
from bert_jax.pretrained import Pretrained
from bert_jax.tokenization import Tokenizer
from bert_jax.tokenization.pieces import inner_prefix, spell_in
from bert_jax.transforms.characters import with_new_characters


def with_fitted_tokenizer(model: Pretrained, tokenizer: Tokenizer) -> Pretrained:
    """For a tokenizer that was made from the model's, by adding characters and merges and dropping pieces."""
    prefix, known = inner_prefix(tokenizer.spec()), model.tokenizer.get_vocab()
    pieces = (tokenizer.token(id_) for id_ in range(tokenizer.vocab_size))
    new = dict.fromkeys(piece.removeprefix(prefix) for piece in pieces if piece not in known)
    # Their rows would all start as that of the unknown token, and so would those of any word with one.
    if characters := [text for text in new if len(text) == 1]:
        model = with_new_characters(model, characters)
    return with_tokenizer(model, tokenizer, spell_in(model.tokenizer, tokenizer))


def with_tokenizer(model: Pretrained, tokenizer: Tokenizer, spellings: list[list[int]]) -> Pretrained:
    """`spellings` has the old ids for each new piece, as `spell_in` gives them. Its row is their mean."""
    tables = {
        name: np.stack([model.params[name][ids].mean(0) for ids in spellings])
        for name in ONE_ROW_FOR_EACH_PIECE
        if name in model.params
    }
    config = model.config.model_copy(update={"vocab_size": tokenizer.vocab_size})
    history = model.history and model.history | {"scores": {}}  # They were for the old vocabulary.
    return replace(model, config=config, params=model.params | tables, tokenizer=tokenizer, history=history)
