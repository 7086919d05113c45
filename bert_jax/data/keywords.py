"""Keyword search: BM25 over the stems and the exact forms of words, in any script."""

import itertools
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import IO, Self

import numpy as np
import regex
import Stemmer

from bert_jax.data.lexical import BM25, UNSPACED, Terms

# Korean has spaces, but joins particles to its words and has no stemmer, so it is matched in the same way.
_BY_CHARACTERS = rf"[[{UNSPACED}\uac00-\ud7a3]&&[\p{{L}}\p{{M}}]]"
_IN_A_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{_BY_CHARACTERS}]"
_RUN = regex.compile(f"{_BY_CHARACTERS}+", regex.V1)
_COMPOUND = regex.compile(rf"{_IN_A_WORD}+(?:[-./:_]{_IN_A_WORD}+)*", regex.V1)
_JOINER = regex.compile(r"[-./:_]")
_ACCENTS = dict.fromkeys(range(0x300, 0x370))
# Typeset text has several kinds of hyphen, and invisible marks inside words.
_AS_TYPED = str.maketrans("\u2010\u2011\u2212", "---", "\u00ad\u200d\u0640")
_TEXTS_SAMPLED, _CHARACTERS_SAMPLED = 100, 300
_NATS_OF_DOUBT = 10


class Keywords:
    def __init__(self, bm25: BM25, language: str) -> None:
        self._bm25, self.language = bm25, language

    @classmethod
    def of(cls, texts: Callable[[], Iterable[str]], count: int) -> Self:
        """`texts` gives the `count` texts anew at each call, so that they need not all be in memory."""
        language = _language(itertools.islice(texts(), 0, None, max(count // _TEXTS_SAMPLED, 1)))
        return cls(BM25.of(texts(), terms_in(language)), language)

    def scores(self, query: str) -> np.ndarray:
        return self._bm25.scores(query)

    def save(self, file: IO[bytes]) -> None:
        terms = np.frombuffer("\n".join(self._bm25.terms).encode(), np.uint8)
        starts, rows, weights = self._bm25.postings
        count, language = self._bm25.count, self.language
        np.savez(file, terms=terms, starts=starts, rows=rows, weights=weights, count=count, language=language)

    @classmethod
    def load(cls, file: IO[bytes]) -> Self:
        with np.load(file) as stored:
            terms = stored["terms"].tobytes().decode().split("\n")
            postings = stored["starts"], stored["rows"], stored["weights"]
            language, count = str(stored["language"]), int(stored["count"])
        return cls(BM25(terms_in(language), terms, postings, count), language)


def terms_in(language: str) -> Terms:
    """Each word is a loose term and an exact one, so that any form of it matches and the typed form best.

    The loose term is its stem, without accents. A code such as `ERR-42.7` is also a term as a whole. Where
    there are no spaces, characters are the loose terms and pairs of them the exact ones.
    """
    stem = _stemmer(language) or str

    @lru_cache(maxsize=2**18)
    def of_compound(compound: str) -> list[str]:
        words = _JOINER.split(compound)
        loose = [unicodedata.normalize("NFD", stem(word)).translate(_ACCENTS) for word in words]
        is_code = len(words) > 1 and ("_" in compound or any(map(str.isdigit, compound)))
        return [*loose, *(f"={word}" for word in words), *([compound] if is_code else [])]

    def terms(text: str) -> list[str]:
        text = unicodedata.normalize("NFKC", text).translate(_AS_TYPED).casefold()
        found = [term for compound in _COMPOUND.findall(text) for term in of_compound(compound)]
        for run in () if text.isascii() else _RUN.findall(text):
            found += [*run, *map("".join, itertools.pairwise(run))]
        return found

    return terms


@cache
def _stemmer(language: str) -> Callable[[str], str] | None:
    try:
        return Stemmer.Stemmer(language, maxCacheSize=0).stemWord
    except KeyError:
        return None


def _language(texts: Iterable[str]) -> str:
    """The ISO 639 code of the text's language. Where little text leaves doubt, one that has a stemmer."""
    import py3langid  # Its model takes a second to load, which a stored index spares.

    ranked = py3langid.rank(" ".join(text[:_CHARACTERS_SAMPLED] for text in texts))
    likely: list[str] = [language for language, score in ranked if score >= ranked[0][1] - _NATS_OF_DOUBT]
    return "en" if "en" in likely else next(filter(_stemmer, likely), likely[0])
