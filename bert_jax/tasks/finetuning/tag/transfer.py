"""A tagger's student learns the teacher's logits for each word, so the two may have different tokenizers."""

import random
from dataclasses import replace

import numpy as np

from bert_jax.data.labelled.examples import Chunks, Example, Outputs
from bert_jax.tasks.finetuning.tag.chunks import words_of
from bert_jax.tasks.finetuning.tag.reading import RawText, TaggedReader
from bert_jax.tasks.parts.transfer import ExtraReader, Transfer, varied


class ExtraWords(ExtraReader, TaggedReader):
    hints = replace(TaggedReader.hints, reads_pages=True)


class WordTransfer(Transfer):
    reader = ExtraWords

    def pieces(self, example: Example, longest: int | None = None, usual: int | None = None) -> list[Example]:
        """Raw text becomes words here, since each model would split it in its own way."""
        if not isinstance(example.parts, RawText):
            return [example] if example.parts else []
        texts = [Example("", RawText(x.parts)) for x in super().pieces(example, longest, usual)]
        found = words_of(texts, self.data.head.word_unit, self.data.tokenizer)
        return [Example("", tuple(words)) for words, _ in found if words]

    def variant(self, example: Example, other: Example, rng: random.Random) -> Example:
        return Example("", tuple(varied(example.parts, other.parts, rng)))

    def targets(self, theirs: Chunks, outputs: Outputs, ours: Chunks) -> list[np.ndarray]:
        pairs = zip(theirs, outputs, strict=True)
        logits = np.vstack([of_tokens[chunk.alignment.first_pieces] for chunk, of_tokens in pairs])
        targets = [np.full((len(chunk.ids), logits.shape[1]), np.nan, np.float32) for chunk in ours]
        for chunk, of_tokens in zip(ours, targets, strict=True):
            first_pieces = chunk.alignment.first_pieces
            of_tokens[first_pieces], logits = np.split(logits, [len(first_pieces)])
        return targets

    def key(self, example: Example) -> str:
        """Without spaces, as raw text has none before its punctuation."""
        return super().key(example).replace(" ", "")
