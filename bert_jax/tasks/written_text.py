"""From the ids that a generative model wrote to its text."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bert_jax.config.generation import Generation
from bert_jax.tokenization import Tokenizer


class Written(NamedTuple):
    text: str
    finished: bool  # False if a limit cut it short.


def written_text(tokenizer: Tokenizer, rules: Generation, ids: np.ndarray, prompt: ArrayLike = ()) -> Written:
    """`prompt` has the ids that a decoder continued."""
    end = rules.end_token_or(tokenizer.sep_id)
    is_forced = rules.last_token is not None and len(ids) == rules.max_new_tokens
    given, own = np.asarray(prompt, int), ids[ids != end]
    # Decoded alone, the first piece would lose the space before it, or keep its ##.
    before, whole = tokenizer.text(given), tokenizer.text([*given, *own])
    text = whole.removeprefix(before) if whole.startswith(before) else tokenizer.text(own)
    return Written(text, end in ids[-1:] and not is_forced)
