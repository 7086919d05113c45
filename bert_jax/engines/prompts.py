"""What goes into generation, and the text that comes out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bert_jax.config.generation import Generation
from bert_jax.data.labelled.examples import Chunk
from bert_jax.tokenization import Tokenizer


@dataclass(slots=True)
class Prompt(Chunk):
    key: int = 0  # The random key for sampling, so that a text does not depend on its batch.


class Generated(NamedTuple):
    text: str
    finished: bool  # False if a limit cut it short.


def generated_text(
    tokenizer: Tokenizer, rules: Generation, ids: np.ndarray, prompt: ArrayLike = ()
) -> Generated:
    """`prompt` has the ids that a decoder continued."""
    end = rules.end_token_or(tokenizer.sep_id)
    is_forced = rules.last_token is not None and len(ids) == rules.max_new_tokens
    given, new = np.asarray(prompt, int), ids[ids != end]
    # Decoded alone, the first piece would lose the space before it, or keep its ##.
    before, whole = tokenizer.text(given), tokenizer.text([*given, *new])
    text = whole.removeprefix(before) if whole.startswith(before) else tokenizer.text(new)
    return Generated(text, end in ids[-1:] and not is_forced)
