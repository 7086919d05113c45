"""Greedy decoding, sampling and beam search, each as one loop on the device. The rules are transformers'."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from bert_jax.arrays.batch import Tokens
from bert_jax.arrays.hashing import fold
from bert_jax.config.generation import Generation
from bert_jax.model.cached_model import Cache, CachedModel
from bert_jax.model.language_model import LanguageModel
from bert_jax.model.sampling import GROUP, draw, in_groups

NOTHING = -1  # Pads a history and an output.

History = Int[Array, "batch beams tokens"]  # The decoder's prompt, followed by its output.
Logits = Float[Array, "batch beams vocab"]


class Prompts(NamedTuple):
    tokens: Tokens  # As `CachedModel` takes them.
    given: Int[Any, "batch tokens"]  # What the decoder starts from, padded on the left.
    limits: Int[Any, " batch"]  # The most new tokens. A row that only fills the batch has 0.
    keys: UInt32[Any, " batch"]  # For sampling.


class _Search(NamedTuple):
    step: jax.Array
    cache: Cache
    history: History
    done: Bool[Array, " batch"]
    # The rest is for beam search. Its scores are log-probabilities, and minus infinity for no hypothesis.
    running: Float[Array, "batch beams"]
    finished: Float[Array, "batch beams"]
    best: Int[Array, "batch tokens"]


def decode(model: LanguageModel, prompts: Prompts, rules: Generation) -> Int[Array, "batch steps"]:
    """The tokens generated for each prompt, with the end token if it was reached."""
    steps, beams = rules.max_new_tokens, rules.beams
    cached = CachedModel(model, prompts.tokens, beams, steps)
    history = jnp.pad(prompts.given, ((0, 0), (rules.no_repeat_ngram, steps)), constant_values=NOTHING)
    start = history.shape[1] - steps

    def advance(search: _Search) -> _Search:
        at = start + search.step
        last = jnp.maximum(search.history[..., at - 1], 0)
        logits, cache = cached(last, search.step, search.cache)
        scores = jax.nn.log_softmax(logits) if beams > 1 else logits
        is_last = search.step + 1 >= prompts.limits
        scores = _constrained(scores, search.history, at, search.step, is_last, rules)
        extend = _extend_beams if beams > 1 else _extend_one
        search = extend(search._replace(cache=cache), scores, at, prompts, rules)
        return search._replace(step=search.step + 1, done=search.done | is_last)

    none = jnp.full((len(history), beams), -jnp.inf)
    first = _Search(
        jnp.int32(0),
        cached.first_cache,
        history[:, None].repeat(beams, axis=1),
        prompts.limits == 0,
        none.at[:, 0].set(0),
        none,
        history,
    )
    search = jax.lax.while_loop(lambda search: ~search.done.all(), advance, first)
    return (search.best if beams > 1 else search.history[:, 0])[:, start:]


def _extend_one(
    search: _Search, scores: Logits, at: jax.Array, prompts: Prompts, rules: Generation
) -> _Search:
    if rules.temperature:
        keys = fold(prompts.keys, search.step.astype(jnp.uint32))
        ids = draw(_top_k_top_p(scores[:, 0] / rules.temperature, rules), keys)
    else:
        ids = _top_k(scores[:, 0], 1)[1][:, 0]
    history = search.history.at[:, 0, at].set(jnp.where(search.done, NOTHING, ids))
    return search._replace(history=history, done=search.done | (ids == rules.end_token))


def _extend_beams(
    search: _Search, scores: Logits, at: jax.Array, prompts: Prompts, rules: Generation
) -> _Search:
    """Takes twice as many candidates as beams, so that enough remain. Only the better half may finish."""
    beams, length = rules.beams, search.step + 1
    totals, indices = _top_k(jax.lax.collapse(search.running[..., None] + scores, 1), 2 * beams)
    parents, ids = jnp.divmod(indices, scores.shape[-1])
    candidates = jnp.take_along_axis(search.history, parents[..., None], axis=1).at[..., at].set(ids)
    ends = (ids == rules.end_token) | (length >= prompts.limits)[:, None]

    is_new = ends[:, :beams] & ~search.done[:, None]
    new = jnp.where(is_new, totals[:, :beams] / length**rules.length_penalty, -jnp.inf)
    newest = jnp.take_along_axis(candidates, new.argmax(1)[:, None, None], axis=1)[:, 0]
    best = jnp.where((new.max(1) > search.finished[:, 0])[:, None], newest, search.best)
    finished = _top_k(jnp.concatenate([search.finished, new], axis=1), beams)[0]

    running, kept = _top_k(jnp.where(ends, -jnp.inf, totals), beams)
    may_grow = rules.early_stopping == "never" and rules.length_penalty > 0
    best_possible_score = running[:, 0] / (prompts.limits if may_grow else length) ** rules.length_penalty
    worst = finished[:, -1]
    is_over = worst > -jnp.inf if rules.early_stopping is True else best_possible_score <= worst
    cache = search.cache.reordered(jnp.take_along_axis(parents, kept, axis=1))
    history = jnp.take_along_axis(candidates, kept[..., None], axis=1)
    return _Search(search.step, cache, history, search.done | is_over, running, finished, best)


def _constrained(
    scores: Logits, history: History, at: jax.Array, step: jax.Array, is_last: jax.Array, rules: Generation
) -> Logits:
    vocabulary = jnp.arange(scores.shape[-1])

    def among(ids: History) -> Bool[Array, "batch beams vocab"]:
        ids = jnp.where(ids == NOTHING, len(vocabulary), ids)
        mark = jax.vmap(jax.vmap(lambda row: jnp.zeros(len(vocabulary), bool).at[row].set(True, mode="drop")))
        return mark(ids)

    if (penalty := rules.repetition_penalty) != 1:
        scores = jnp.where(among(history), jnp.where(scores < 0, scores * penalty, scores / penalty), scores)
    if size := rules.no_repeat_ngram:
        following, count = history[..., size - 1 :], history.shape[-1] - size + 1
        for n in range(size - 1):
            is_same = history[..., n : n + count] == history[..., at - size + 1 + n, None]
            following = jnp.where(is_same, following, NOTHING)
        scores = jnp.where(among(following), -jnp.inf, scores)
    if rules.banned_tokens:
        scores = scores.at[..., jnp.array(rules.banned_tokens)].set(-jnp.inf, mode="drop")
    if rules.min_new_tokens:
        scores = jnp.where((vocabulary == rules.end_token) & (step < rules.min_new_tokens), -jnp.inf, scores)
    for forced, when in ((rules.first_token, step == 0), (rules.last_token, is_last[:, None, None])):
        if forced is not None:
            scores = jnp.where(when, jnp.where(vocabulary == forced, 0, -jnp.inf), scores)
    return jax.nn.log_softmax(scores) if rules.renormalize else scores


def _top_k_top_p(logits: Float[Array, "batch vocab"], rules: Generation) -> Float[Array, "batch vocab"]:
    """Keeps the `top_k` entries, and of those the fewest whose probabilities add up to `top_p`."""
    if not rules.top_k and rules.top_p == 1:
        return logits
    ranked = _top_k(logits, min(rules.top_k or logits.shape[-1], logits.shape[-1]))[0]
    shares = jax.nn.softmax(ranked)
    is_kept = (shares.cumsum(-1) - shares < rules.top_p) | (rules.top_p == 1)
    return jnp.where(logits >= jnp.where(is_kept, ranked, jnp.inf).min(-1, keepdims=True), logits, -jnp.inf)


def _top_k(x: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """`lax.top_k` in two stages: the largest entries of a row are in the groups with the largest maxima."""
    if x.shape[1] <= 2 * count * GROUP:
        values, indices = jax.lax.top_k(x, count)
        # Without the barriers, XLA merges later slices into it, and then sorts the whole row.
        return jax.lax.optimization_barrier(values), jax.lax.optimization_barrier(indices)
    groups = in_groups(x)
    chosen = _top_k(groups.max(-1), count)[1]
    members = jnp.take_along_axis(groups, chosen[..., None], axis=1)
    values, places = _top_k(jax.lax.collapse(members, 1), count)
    return values, jnp.take_along_axis(chosen, places // GROUP, axis=1) * GROUP + places % GROUP
