"""Duplicate-token detection: each token says whether it occurs again in its segment.

Comparing two texts, or finding a question's words in a passage, starts from matching tokens. MLM alone
teaches that late, so a model with a good MLM loss can fine-tune worse than counting shared words. This is a
binary form of the term-frequency loss of Aroca-Ouellette and Rudzicz (2020).

Where segments are split in two, a token also says which text it is in, and whether it occurs in the other.
A block with no segment embeddings has to work that out from the place of [SEP].
"""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from bert_jax.arrays.batch import Tokens
from bert_jax.model.layers import Hidden

_LOGIT_SCALE = 2.0  # A normalised feature is about 1 in size, which alone would be a timid logit.


def duplicate_loss(hidden: Hidden, tokens: Tokens, *, split: bool) -> jax.Array:
    losses = optax.sigmoid_binary_cross_entropy(*_logits_and_labels(hidden, tokens, split))
    return jnp.where(tokens.segment_ids > 0, losses.sum(-1), 0).sum()


def duplicates_correct(hidden: Hidden, tokens: Tokens, *, split: bool) -> jax.Array:
    """The number of tokens with every answer right."""
    logits, labels = _logits_and_labels(hidden, tokens, split)
    return (((logits > 0) == labels).all(-1) & (tokens.segment_ids > 0)).sum(dtype=jnp.float32)


def duplicate_labels(tokens: Tokens) -> Bool[Array, "batch seq 3"]:
    """Whether a token occurs again, whether it occurs in the other text, and whether it is in the second.

    Sorting puts equal tokens side by side, with no array of every pair of tokens.
    """
    columns = jax.lax.broadcasted_iota(jnp.int32, tokens.ids.shape, 1)
    keys = tokens.segment_ids, tokens.ids, tokens.type_ids
    segments, ids, types, order = jax.lax.sort((*keys, columns), num_keys=3)
    equal = (segments[:, 1:] == segments[:, :-1]) & (ids[:, 1:] == ids[:, :-1])
    is_first, is_last = ~jnp.pad(equal, ((0, 0), (1, 0))), ~jnp.pad(equal, ((0, 0), (0, 1)))
    # Each run of equal tokens has those of the first text first, so its two ends say which texts it is in.
    marked = 2 * columns + types
    first = jax.lax.cummax(jnp.where(is_first, marked, 0), axis=1)
    last = jax.lax.cummin(jnp.where(is_last, marked, marked[:, -1:]), axis=1, reverse=True)
    _, again, in_both = jax.lax.sort((order, first != last, first % 2 != last % 2), num_keys=1)
    return jnp.stack([again, in_both, tokens.type_ids > 0], axis=-1)


def _logits_and_labels(
    hidden: Hidden, tokens: Tokens, split: bool
) -> tuple[Float[Array, "batch seq answers"], Bool[Array, "batch seq answers"]]:
    """The first features are the answers, so there is no head that an export would have to leave out."""
    answers = 3 if split else 1
    return _LOGIT_SCALE * hidden[..., :answers].astype(jnp.float32), duplicate_labels(tokens)[..., :answers]
