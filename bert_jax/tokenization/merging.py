"""Adds pieces for the words that a tokenizer shatters, by running BPE on top of its own pieces."""

import json
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import groupby

import tokenizers

from bert_jax.tokenization.pieces import inner_prefix, with_pieces
from bert_jax.tokenization.tokenizer import Tokenizer, build_backend
from bert_jax.tokenization.trimming import piece_counts, with_only

_MOST_MERGES = 16_000
_FIRST_SYMBOL = 0x10000  # The trainer reads characters, so each id stands in as one from here on.
_BONUS = 0.1  # In nats. With it, a Unigram piece beats its two parts and changes little else.

Merge = tuple[tuple[int, ...], tuple[int, ...]]  # The old ids of its two parts.


def with_merges(tokenizer: Tokenizer, words: Mapping[str, int], least_count: int) -> Tokenizer:
    """Each new piece joins old ones within a word, and occurs about `least_count` times or more."""
    spec, known = tokenizer.spec(), tokenizer.get_vocab()
    model, prefix = spec["model"], inner_prefix(spec)
    if model["type"] == "WordLevel" or model.get("end_of_word_suffix"):
        return tokenizer

    def piece_of(ids: Sequence[int]) -> str:
        return tokenizer.token(ids[0]) + "".join(tokenizer.token(id_).removeprefix(prefix) for id_ in ids[1:])

    merges = _learn(_runs_of_letters(tokenizer, words), least_count)
    new = {piece: left + right for left, right in merges if (piece := piece_of(left + right)) not in known}
    if model["type"] == "BPE":
        model["merges"] += [[piece_of(left), piece_of(right)] for left, right in merges]
    extended = with_pieces(tokenizer, spec, new, lambda scores: sum(scores) + _BONUS * (len(scores) - 1))
    # A piece that was only a step to a longer one would hardly be trained.
    counts, first = piece_counts(extended, words), tokenizer.vocab_size
    learnable = (id_ for id_ in range(first, extended.vocab_size) if 2 * counts[id_] >= least_count)
    return with_only(extended, [*known.values(), *learnable])


def _runs_of_letters(tokenizer: Tokenizer, words: Mapping[str, int]) -> Counter[tuple[int, ...]]:
    """Digits and punctuation end a run, since a tagger has to label them apart from the word."""

    @cache
    def is_letters(id_: int) -> bool:
        text = tokenizer.decode([id_]).removeprefix("##").replace("\ufffd", "")  # A part of a character.
        return id_ not in tokenizer.special_ids and all(unicodedata.category(c)[0] in "LMZ" for c in text)

    model, runs = build_backend(tokenizer.spec()).model, Counter[tuple[int, ...]]()
    for word, count in words.items():
        for part in tokenizer.pre_tokenize(word):
            for keep, run in groupby((token.id for token in model.tokenize(part)), is_letters):
                if keep and len(ids := tuple(run)) > 1:
                    runs[ids] += count
    return runs


def _learn(runs: Counter[tuple[int, ...]], least_count: int) -> list[Merge]:
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    size = len({id_ for run in runs for id_ in run}) + _MOST_MERGES
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=size, min_frequency=least_count, show_progress=False)
    words = ("".join(chr(_FIRST_SYMBOL + id_) for id_ in run) + " " for run in runs)
    learner.train_from_iterator((word * n for word, n in zip(words, runs.values(), strict=True)), trainer)

    def ids_of(symbols: str) -> tuple[int, ...]:
        return tuple(ord(symbol) - _FIRST_SYMBOL for symbol in symbols)

    return [(ids_of(left), ids_of(right)) for left, right in json.loads(learner.to_str())["model"]["merges"]]
