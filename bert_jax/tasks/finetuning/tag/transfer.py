"""A tagger's student learns the teacher's logits for each word, so the two may have different tokenizers."""

import random
from dataclasses import replace
from functools import cached_property
from itertools import starmap, zip_longest

import numpy as np

from bert_jax.data.labelled.examples import Chunks, Example, Outputs
from bert_jax.data.labelled.tag_schemes import Scheme
from bert_jax.tasks.finetuning.tag.chunks import word_logits, words_of
from bert_jax.tasks.finetuning.tag.reading import RawText, TaggedReader
from bert_jax.tasks.parts.transfer import ExtraReader, Transfer, varied

_REPLACING, _IN_AN_ENTITY, _ELSEWHERE = 2 / 3, 0.7, 0.1  # Shares of the variants, and of their words.


class ExtraWords(ExtraReader, TaggedReader):
    hints = replace(TaggedReader.hints, reads_pages=True)


class WordTransfer(Transfer):
    reader = ExtraWords
    keeps_top_layers = False
    wanted_tokens, most_variants = 800_000, 9

    def pieces(self, example: Example, longest: int | None = None, usual: int | None = None) -> list[Example]:
        """Raw text becomes words here, since each model would split it in its own way."""
        if not isinstance(example.parts, RawText):
            return [example] if example.parts else []
        texts = [Example("", RawText(x.parts)) for x in super().pieces(example, longest, usual)]
        found = words_of(texts, self.data.head.word_unit, self.data.tokenizer)
        return [Example("", tuple(words)) for words, _ in found if words]

    def variant(self, example: Example, other: Example, rng: random.Random) -> Example:
        """Mostly with other words, above all in its entities, so that the student meets many more names."""
        if rng.random() > _REPLACING:
            return Example("", tuple(varied(example.parts, other.parts, rng)))

        def replaced(word: str, tag: str | None) -> str:
            is_kept = rng.random() > (_IN_AN_ENTITY if tag in self._entity_tags else _ELSEWHERE)
            return word if is_kept else rng.choice(rng.choice(self._new_words))

        return Example("", tuple(starmap(replaced, zip_longest(example.parts, example.label or ()))))

    @cached_property
    def _entity_tags(self) -> set[str]:
        scheme = Scheme(self.data.head.labels)
        return {tag for tag in self.data.head.labels if scheme.split(tag)[1] in scheme.types}

    @cached_property
    def _new_words(self) -> list[list[str]]:
        """Those of the training set's entities, and the vocabulary's whole words in the same alphabet."""
        tagged = [pair for x in self.train.examples for pair in zip(x.parts, x.label, strict=True)]
        words, tokenizer = [word for word, _ in tagged], self.data.tokenizer
        names = [word for word, tag in tagged if tag in self._entity_tags] or words
        letters = {letter for word in set(words) for letter in word if letter.isalpha()}
        starts = (
            np.flatnonzero(~tokenizer.continues_word).tolist() if self.data.head.word_unit == "word" else []
        )
        known = [
            word for n in starts if len(word := tokenizer.decode([n]).strip()) > 2 and letters >= set(word)
        ]
        return [names, known or words]

    def targets(self, theirs: Chunks, outputs: Outputs, ours: Chunks) -> list[np.ndarray]:
        logits = word_logits(theirs, outputs)
        targets = [np.full((len(chunk.ids), logits.shape[1]), np.nan, np.float32) for chunk in ours]
        for chunk, of_tokens in zip(ours, targets, strict=True):
            first_pieces = chunk.alignment.first_pieces
            of_tokens[first_pieces], logits = np.split(logits, [len(first_pieces)])
        return targets

    def key(self, example: Example) -> str:
        """Without spaces, as raw text has none before its punctuation."""
        return super().key(example).replace(" ", "")
