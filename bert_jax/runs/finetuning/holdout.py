"""Holds out a stratified tenth of the training examples, by their content alone."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from bert_jax.data.labelled.examples import Example, references
from bert_jax.data.labelled.labels import folded
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.tasks.task_spec import Examples, TaskSpec

Key = tuple[str, ...]

_PARTS = 10
RARE_CLASS = 5  # A class with fewer examples stays in training.


def hold_out(
    spec: TaskSpec, examples: Examples, classes: Sequence[Sequence[int]]
) -> tuple[list[Example], list[Example]]:
    """Training and dev examples, in the file's order. `classes` are those of each example, if it has any."""
    keys = [tuple(sorted(map(folded, spec.duplicate_key(example)))) for example in examples]
    if spec.generates and not under_earlier_rules():
        keys = _with_reverses(keys, examples)
    duplicates = defaultdict(list)
    for index, key in enumerate(keys):
        duplicates[hashlib.sha256(ascii(list(key)).encode()).digest()].append(index)
    counts = Counter(n for own in classes for n in set(own))
    spare = Counter({n: count // 2 for n, count in counts.items() if count >= RARE_CLASS})
    deciles = _deciles([example.label for example in examples])
    strata = defaultdict(list)
    for _, group in sorted(duplicates.items()):
        taken = Counter(n for index in group for n in set(classes[index]))
        if all(taken[n] <= spare[n] for n in taken):
            # With several classes, the rarest has the most need of its share.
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
    return [x for n, x in enumerate(examples) if n not in held], [examples[n] for n in sorted(held)]


def _with_reverses(sources: list[Key], examples: Examples) -> list[Key]:
    """One key for sources that are each other's targets, as in paraphrases or translations both ways."""
    pairs = {
        (source, (folded(target),))
        for source, example in zip(sources, examples, strict=True)
        for target in references(example.label)
    }
    joined = DisjointSet(sources)
    for source, target in pairs:
        if (target, source) in pairs:
            joined.merge(source, target)
    least = {joined[key]: key for key in sorted(set(sources), reverse=True)}
    return [least[joined[source]] for source in sources]


def _deciles(labels: list[Any]) -> np.ndarray:
    if not all(isinstance(label, float) for label in labels):
        return np.zeros(len(labels), int)
    return np.searchsorted(np.quantile(labels, np.arange(1, _PARTS) / _PARTS), labels)
