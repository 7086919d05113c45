"""Every split of training examples from a dev set. Each depends on the examples' content alone."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from bert_jax.data.labelled.examples import Example, Examples
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.matches import Matches
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.errors import InputError

log = logging.getLogger(__name__)

T = TypeVar("T")
Key = tuple[str, ...]  # Examples that share a key stay on one side.

_PARTS = 10
_FOLDS = 3  # Each costs a training run.
_LEAST_HELD_OUT = 2
_RARE_CLASS = 5  # A class with fewer examples stays in training.
_LEAKED_SHARE = 0.05
_MOST_DEV_DOCUMENTS = 200  # Users will search these very documents, so few are kept from training.


def hold_out(
    examples: Examples, keys: Sequence[Key], classes: Sequence[Sequence[int]]
) -> tuple[list[Example], list[Example]]:
    """Nine tenths and a stratified tenth, in the file's order. Each example has a key and any classes."""
    duplicates = defaultdict(list)
    for index, key in enumerate(keys):
        duplicates[_digest(key)].append(index)
    counts = Counter(n for of_example in classes for n in set(of_example))
    # At most half of a class may be held out.
    spare = Counter({n: count // 2 for n, count in counts.items() if count >= _RARE_CLASS})
    deciles = _deciles([example.label for example in examples])
    strata = defaultdict(list)
    for _, group in sorted(duplicates.items()):
        taken = Counter(n for index in group for n in set(classes[index]))
        if all(taken[n] <= spare[n] for n in taken):
            # A group with several classes goes by its rarest, which is the easiest to miss.
            rarest = min(((counts[n], n) for n in taken), default=(len(examples), -1))
            strata[rarest, min(deciles[group])].append((group, taken))
    held, owed = set(), 0.0  # What rounding leaves of one stratum's share goes to the next.
    for _, groups in sorted(strata.items()):
        owed += sum(len(group) for group, _ in groups) / _PARTS
        for group, taken in groups:
            if len(group) <= 2 * owed and all(taken[n] <= spare[n] for n in taken):
                held.update(group)
                spare.subtract(taken)
                owed -= len(group)
    rule = f"duplicates stay together and classes with fewer than {_RARE_CLASS} stay in training"
    _report(len(held), len(examples), "examples", rule)
    return [x for n, x in enumerate(examples) if n not in held], [examples[n] for n in sorted(held)]


def deal_folds(keys: Sequence[Key], classes: Sequence[Sequence[int]]) -> np.ndarray:
    """Each example's fold, stratified by its rarest class. A class's only example always trains, as -1."""
    duplicates = defaultdict(list)
    for index, key in enumerate(keys):
        duplicates[_digest(key)].append(index)
    of_groups = {key: {n for index in group for n in classes[index]} for key, group in duplicates.items()}
    counts = Counter(n for of_group in of_groups.values() for n in of_group)
    rarest = {key: min(((counts[n], n) for n in x), default=(len(keys), -1)) for key, x in of_groups.items()}
    scored = sorted((rarest[key], key) for key in duplicates if rarest[key][0] > 1)
    if len(scored) < _LEAST_HELD_OUT:
        raise InputError(
            f"--train has too few examples to score a model: {len(keys):,}, and no class has two different "
            "texts. Add more, or give --dev."
        )
    folds = np.full(len(keys), -1)
    for turn, (_, digest) in enumerate(scored):
        folds[duplicates[digest]] = turn % _FOLDS
    log.info(f"There is no --dev, and all {len(keys):,} examples train. Cross-validation gives the score.")
    return folds


def hold_out_matches(whole: Matches, most: int) -> tuple[Matches, Matches]:
    """A tenth of the queries, scored pairs or passages, but only about `most`."""
    keys = {_match_key(whole, example) for example in whole.examples}
    links = [] if under_earlier_rules() else [(_digest([a]), _digest([b])) for a, b in mutual(_links(whole))]
    wanted = min(len(keys) // _PARTS, _MOST_DEV_DOCUMENTS if whole.kind == "corpus" else most)
    held = set[str]()
    for group in linked_groups(keys, links):
        # A group may overshoot, so that a small file with every pair in both orders has a dev set too.
        if len(held) < wanted and len(held) + len(group) <= 2 * wanted:
            held.update(group)
    what = {"pairs": "queries", "scored": "pairs", "corpus": "passages"}[whole.kind]
    _report(len(held & keys), len(keys), what, "those that are paired in both orders stay together")

    def side(is_held: bool) -> Matches:
        examples, mismatches = (
            [x for x in some if (_match_key(whole, x) in held) is is_held]
            for some in (whole.examples, whole.mismatches)
        )
        return replace(whole, examples=examples, mismatches=mismatches)

    return side(False), side(True)


def mutual(links: set[tuple[T, T]]) -> list[tuple[T, T]]:
    """The links that go both ways, as those of paraphrases do."""
    return [(a, b) for a, b in links if (b, a) in links]


def linked_groups(keys: set[Any], links: Sequence[tuple[Any, Any]]) -> list[list[Any]]:
    """The keys in sorted groups. Two that are linked share a group."""
    from scipy.cluster.hierarchy import DisjointSet  # It is slow to import, and `predict` has no use for it.

    joined = DisjointSet(keys.union(*links))
    for one, other in links:
        joined.merge(one, other)
    return sorted(sorted(group) for group in joined.subsets() if not group.isdisjoint(keys))


def warn_of_leaks(train: Examples, dev: Examples) -> None:
    def key(example: Example) -> Key:
        texts = tuple(map(folded, example.parts))
        return min(texts, texts[::-1])

    seen = set(map(key, train))
    _warn([key(example) in seen for example in dev], "are")


def warn_of_leaked_matches(train: Matches, dev: Matches) -> None:
    seen, links = {_match_key(train, example) for example in train.examples}, _links(train)
    leaked = [
        _match_key(dev, x) in seen or (folded(x.parts[1]), folded(x.parts[0])) in links for x in dev.examples
    ]
    _warn(leaked, "have a query or a pair that is")


def _warn(leaked: list[bool], verb: str) -> None:
    if sum(leaked) > _LEAKED_SHARE * len(leaked):
        log.warning(
            f"{sum(leaked):,} of the {len(leaked):,} dev examples {verb} in the training data too, "
            "so the scores will flatter the model."
        )


def _report(held: int, total: int, what: str, rule: str) -> None:
    if held < _LEAST_HELD_OUT:
        raise InputError(
            f"--train has too few {what} to hold out a tenth: {total:,}, of which {rule}. "
            "Add more, or give --dev."
        )
    log.info(f"There is no --dev, so {held:,} of the {total:,} {what} are held out.")


def _deciles(labels: list[Any]) -> np.ndarray:
    if not all(isinstance(label, float) for label in labels):
        return np.zeros(len(labels), int)
    return np.searchsorted(np.quantile(labels, np.arange(1, _PARTS) / _PARTS), labels)


def _match_key(matches: Matches, example: Example) -> str:
    texts = {"pairs": example.parts[:1], "scored": example.parts, "corpus": example.parts[1:]}[matches.kind]
    return _digest(map(folded, texts))


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256(ascii(sorted(texts)).encode()).hexdigest()


def _links(matches: Matches) -> set[tuple[str, str]]:
    """Each query with each passage that it is labelled with, folded."""
    examples = (*matches.examples, *matches.mismatches) if matches.kind == "pairs" else ()
    return {(folded(x.parts[0]), folded(text)) for x in examples for text in x.parts[1:]}
