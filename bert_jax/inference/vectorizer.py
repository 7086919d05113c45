"""Turns examples into vectors, as a model's `Embedder` describes."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from bert_jax.config import Config
from bert_jax.config.embedder import Embedder
from bert_jax.config.loading import Overrides, parse_overrides
from bert_jax.data.labelled.examples import Chunks, Example, truncated_chunks
from bert_jax.errors import InputError
from bert_jax.inference.screening import Screen
from bert_jax.inference.session import Vectors, run_over, settings_for
from bert_jax.pretrained import Pretrained
from bert_jax.progress import progress_bar
from bert_jax.tokenization import Tokenizer

Part = tuple[list[Example], np.ndarray]  # Some examples, and a row for each.

_ROWS_IN_A_PART = 256
_PROMPT_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)


@dataclass(frozen=True)
class Vectorizer:
    model: Pretrained
    embedder: Embedder  # Its `seq_len` is that of `config`.
    config: Config

    @classmethod
    def of(
        cls, model: Pretrained, overrides: Overrides, command: str, embedder: Embedder | None = None
    ) -> Self:
        """With the model's own `embedder`, unless one is given."""
        model.require_encoder(command)
        if embedder is None and model.unsupported and not model.head:
            raise InputError(
                f"{model.unsupported} For the vectors of its encoder alone, use `embed --pooling mean`."
            )
        embedder = embedder or model.embedder or Embedder()
        declared = {"data.seq_len": embedder.seq_len} if embedder.seq_len else {}
        config = settings_for(model, declared | parse_overrides(overrides), command)
        return cls(model, embedder.model_copy(update={"seq_len": config.data.seq_len}), config)

    @property
    def width(self) -> int:
        return self.embedder.width(self.model.config.hidden_size)

    def prompt(self, given: str | None, otherwise: str | None = None) -> str:
        """The text of a prompt that is `given` by name or as itself; else `otherwise`, or the default."""
        prompts, default = self.embedder.prompts, self.embedder.default_prompt
        if given is None:
            return otherwise if otherwise is not None else prompts[default] if default else ""
        # A mistyped name would otherwise be joined to each text's first word.
        if given not in prompts and _PROMPT_NAME.fullmatch(given):
            declared = f"only {', '.join(prompts)}" if prompts else "none"
            raise InputError(
                f"{self.model.name} has no prompt named `{given}`: it declares {declared}. To give the "
                f'text itself, include what parts it from the input, as in "{given}: ".'
            )
        text = prompts.get(given, given)
        if self.prompt_tokens(text) >= self.config.data.seq_len - 2:
            raise InputError(
                f"The prompt leaves no room for text in {self.config.data.seq_len} tokens. Shorten it."
            )
        return text

    def prompt_tokens(self, prompt: str) -> int:
        return len(self.model.tokenizer.encode_inputs([self.embedder.cased(prompt)])[0])

    def screened(self, examples: Iterable[Example], what: str) -> Iterator[Example]:
        """Refuses text that the model cannot read. Callers use it to name the inputs, or refuse early."""
        return Screen(self.model, self.config, what, vectors=True)(examples)

    def __call__(self, examples: Iterable[Example], prompt: str) -> Iterator[Part]:
        """Input of any size streams through. The examples come back measured, for `screening.marks`."""
        computed = self.embedder.model_copy(update={"seq_len": None})  # Any length shares one engine.
        skipped = 1 + self.prompt_tokens(prompt) if prompt and not computed.pool_prompt else 0
        output, split = Vectors(computed, skipped), partial(self._chunks, prompt)
        measured = self.screened(examples, "inputs")
        results = (
            (x, vector) for x, _, (vector,) in run_over(self.model, output, self.config, measured, split)
        )
        with progress_bar("embedding", None, unit=" texts") as bar:
            while some := list(itertools.islice(results, _ROWS_IN_A_PART)):
                yield [example for example, _ in some], np.stack([vector for _, vector in some])
                bar.update(len(some))

    def array(self, examples: Iterable[Example], prompt: str) -> np.ndarray:
        parts = (vectors for _, vectors in self(examples, prompt))
        return np.concatenate([np.zeros((0, self.width), np.float32), *parts])

    def _chunks(
        self, prompt: str, examples: Sequence[Example], tokenizer: Tokenizer, seq_len: int
    ) -> Sequence[Chunks]:
        prompted = [
            dataclasses.replace(x, parts=tuple(map(self.embedder.cased, (prompt + x.parts[0], *x.parts[1:]))))
            for x in examples
        ]
        return truncated_chunks(prompted, tokenizer, seq_len)


def normalized(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
