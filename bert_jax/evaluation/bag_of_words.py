"""Ridge regression on word counts: the baseline that a pretrained model has to beat to be worth its cost."""

import itertools
import math
import random
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from bert_jax.data.labelled.examples import Example, Examples
from bert_jax.data.lexical import WORD

_MOST_EXAMPLES, _MOST_WORDS = 100_000, 1000
_MOST_VALUES = 5_000_000  # Of the targets, and of the weights.
_PENALTIES = 1.0, 4.0, 16.0
_FOLDS = 5
_OVERLAP_SCALE = 10.0  # Scaled up, the few features of overlap are barely penalised.


def words_of(text: str) -> list[str]:
    """In lower case. A punctuation mark is a word."""
    found = WORD.finditer(unicodedata.normalize("NFC", text).casefold())
    return [match[0] for match in itertools.islice(found, _MOST_WORDS)]


def inverse_document_frequency(documents: Iterable[Iterable[str]]) -> Callable[[str], float]:
    counts, total = Counter[str](), 0
    for document in documents:
        counts.update(set(document))
        total += 1
    return lambda word: math.log((total + 1) / (counts[word] + 1)) + 1


def linear_outputs(train: Examples, dev: Examples, target: Callable[[Example], Any]) -> np.ndarray:
    """Fits `target`, a vector for each example, on `train`. Returns [dev examples, outputs]."""
    from sklearn.linear_model import Ridge  # It takes a second to import.

    outputs = np.size(target(train[0]))
    train = random.Random(0).sample(train, min(len(train), _MOST_EXAMPLES, _MOST_VALUES // outputs))
    targets = np.array([target(example) for example in train], float).reshape(len(train), outputs)
    features = _features([*train, *dev], len(train), _MOST_VALUES // outputs)
    known, held_out = features[: len(train)], np.arange(len(train)) % _FOLDS == _FOLDS - 1

    def predict(penalty: float, fitted: Any, unseen: Any) -> np.ndarray:
        ridge = Ridge(penalty, solver="lsqr", tol=1e-5).fit(known[fitted], targets[fitted])
        return ridge.predict(unseen).reshape(-1, outputs)

    def error(penalty: float) -> float:
        return float(np.square(predict(penalty, ~held_out, known[held_out]) - targets[held_out]).sum())

    penalty = min(_PENALTIES, key=error) if held_out.any() else _PENALTIES[0]
    return predict(penalty, slice(None), features[len(train) :])


def _features(examples: Examples, known: int, most: int) -> Any:
    """TF-IDF of words and bigrams, and for pairs their overlap. Counts come from the first `known` alone."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer

    def terms(parts: list[list[str]]) -> list[str]:
        return [term for words in parts for term in (*words, *_bigrams(words))]

    texts = [[words_of(part) for part in example.parts] for example in examples]
    tf_idf = TfidfVectorizer(analyzer=terms, min_df=2, max_features=most, sublinear_tf=True)
    try:
        features = tf_idf.fit(texts[:known]).transform(texts)
    except ValueError:  # No term is in two examples.
        features = sparse.csr_array((len(examples), 1))
    if any(len(parts) != 2 for parts in texts):
        return features
    idf = inverse_document_frequency(words for parts in texts[:known] for words in parts)
    overlaps = _OVERLAP_SCALE * np.array([_overlaps(first, second, idf) for first, second in texts])
    return sparse.hstack([features, sparse.csr_array(overlaps)], format="csr")


def _bigrams(words: list[str]) -> list[str]:
    return list(map(" ".join, itertools.pairwise(words)))


def _overlaps(first: list[str], second: list[str], idf: Callable[[str], float]) -> list[float]:
    """The share of each text that the other has and their cosine, with terms weighted in four ways."""
    features = []
    for a, b, weight in (
        (first, second, lambda _: 1.0),
        (first, second, idf),
        (first, second, lambda word: idf(word) ** 2),
        (_bigrams(first), _bigrams(second), lambda _: 1.0),
    ):
        shared, *totals = (math.fsum(map(weight, terms)) for terms in ({*a} & {*b}, {*a}, {*b}))
        shares = [shared / max(total, 1) for total in totals]
        features += [*shares, math.sqrt(math.prod(shares))]
    return features
