"""Matching texts by their words alone: BM25 (Robertson and Zaragoza 2009), and word overlap."""

import re
import string
import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Self

import numpy as np

# Thai, Lao, Burmese, Khmer, kana and Han have no spaces, so each character counts as a word. The dev sets of
# stored runs were cut at these words, and so depend on this very list.
_ONE_WORD_EACH = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# With Tibetan, Yi, Javanese, half-width kana, the marks of repetition and the rarer Han characters.
UNSPACED = _ONE_WORD_EACH + (
    "\u0f00-\u0fff\ua000-\ua4cf\ua980-\ua9df\uff66-\uff9f\u3005-\u3007\uf900-\ufaff\U00020000-\U000323af"
)
UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")
_PUNCTUATION = re.escape(string.punctuation) + "¡«»¿،؟।\u2010-\u205e\u3001-\u303f\uff01-\uff0f\uff1a-\uff1f"
WORD = re.compile(rf"[^\s{_ONE_WORD_EACH}{_PUNCTUATION}]+|\S")  # `\w` would cut words at their vowel signs.
_K1, _B = 1.5, 0.75

Terms = Callable[[str], list[str]]


def words(text: str) -> list[str]:
    """In lower case, and without punctuation."""
    found = WORD.findall(unicodedata.normalize("NFC", text).casefold())
    return [word for word in found if any(map(str.isalnum, word))]


def word_overlap(first: str, second: str) -> float:
    """The cosine between their sets of words."""
    one, other = set(words(first)), set(words(second))
    return len(one & other) / max(len(one) * len(other), 1) ** 0.5


class BM25:
    """With Lucene's formula. `postings` is where each term's entries start, and their rows and weights."""

    def __init__(
        self, terms_of: Terms, terms: Iterable[str], postings: tuple[np.ndarray, ...], count: int
    ) -> None:
        self._terms_of = terms_of
        self.terms, self.postings, self.count = {x: n for n, x in enumerate(terms)}, postings, count

    @classmethod
    def of(cls, documents: Iterable[str], terms_of: Terms = words) -> Self:
        """By default with no stemming and no stop words, so that it treats all languages alike."""
        vocabulary, terms, counts, sizes, lengths = {"": 0}, array("i"), array("i"), [], []
        for document in documents:
            found = Counter(terms_of(document))
            terms.extend(vocabulary.setdefault(term, len(vocabulary)) for term in found)
            counts.extend(found.values())
            sizes.append(len(found))
            lengths.append(found.total())
        count, holders = len(lengths), np.bincount(terms, minlength=len(vocabulary))
        order = np.argsort(terms, kind="stable")
        rows, frequencies = np.arange(count, dtype=np.int32).repeat(sizes)[order], np.asarray(counts)[order]
        rarity = np.log(1 + (count - holders + 0.5) / (holders + 0.5)).astype(np.float32)
        saturation = _K1 * (1 - _B + _B * np.array(lengths) / (np.mean(lengths) if terms else 1))
        weights = rarity.repeat(holders) * (frequencies / (saturation[rows] + frequencies))
        postings = np.append(0, holders.cumsum()), rows, weights.astype(np.float32)
        return cls(terms_of, vocabulary, postings, count)

    def scores(self, query: str) -> np.ndarray:
        (starts, rows, weights), scores = self.postings, np.zeros(self.count, np.float32)
        for term in (self.terms[term] for term in self._terms_of(query) if term in self.terms):
            entries = slice(starts[term], starts[term + 1])
            scores[rows[entries]] += weights[entries]
        return scores

    def top(self, query: str, count: int) -> np.ndarray:
        return best_matches(self.scores(query), count)


def best_matches(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the best documents that share a term with the query."""
    found = highest(scores, count)
    return found[scores[found] > 0]


def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` highest scores, the highest first, and of equal ones the earlier."""
    least = -np.partition(-scores, count - 1)[count - 1] if count < len(scores) else -np.inf
    found = np.concatenate([np.flatnonzero(scores > least), np.flatnonzero(scores == least)[:count]])
    return found[np.argsort(-scores[found], kind="stable")[:count]]
