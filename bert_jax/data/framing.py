"""The special tokens around the texts of a generative model."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from bert_jax.config import ModelConfig
from bert_jax.tokenization import Tokenizer


class Framing(NamedTuple):
    start: tuple[int, ...]  # [CLS] or the like, or nothing.
    end: int
    decoder_start: int  # What a decoder reads first.

    @classmethod
    def of(cls, model: ModelConfig, tokenizer: Tokenizer) -> Self:
        if model.decoder_layers or model.start_token:
            return cls.of_pairs(tokenizer, start_token=model.start_token)
        return cls(tokenizer.prompt_start, tokenizer.sep_id, tokenizer.sep_id)

    @classmethod
    def of_pairs(cls, tokenizer: Tokenizer, *, start_token: bool) -> Self:
        """BART's decoder starts from the end token, and T5's from padding."""
        if start_token:
            return cls((tokenizer.cls_id,), tokenizer.sep_id, tokenizer.sep_id)
        return cls(tokenizer.prompt_start, tokenizer.sep_id, tokenizer.pad_id)

    def whole(self, ids: Sequence[int]) -> list[int]:
        """A source or a target."""
        return [*self.start, *ids, self.end]

    def prompt(self, ids: Sequence[int]) -> list[int]:
        """An empty prompt is the end token, which preceded each document in GPT-2's training."""
        return [*self.start, *ids] or [self.end]
