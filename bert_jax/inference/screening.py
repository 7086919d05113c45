"""Finds the inputs that a model cannot read, so that they are refused together or marked one by one."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bert_jax.config import Config
from bert_jax.data.labelled.examples import Example, in_groups
from bert_jax.pretrained import Pretrained
from bert_jax.tokenization.unknown import MOST, MUCH, UnknownText, is_blank

_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
_ENCODER = "FacebookAI/xlm-roberta-base"


class Screen:
    """Measures the inputs of one command. `vectors` and `words` say how the model is used on them."""

    def __init__(
        self, model: Pretrained, config: Config, what: str, *, vectors: bool = False, words: bool = False
    ) -> None:
        self._count = UnknownText(model.tokenizer, model.name, what)
        self._allowed, self._words = config.text.allow_unknown, words
        self._advice = _advice(model, vectors)

    def __call__(self, examples: Iterable[Example]) -> Iterator[Example]:
        """The examples with `unknown` set. It refuses before giving any, or else after the last."""
        for number, group in enumerate(in_groups(examples)):
            measured = self.measure(group)
            if not number:
                self.refuse_if_much()
            yield from measured
        self.refuse_if_much()
        self.report()

    def check(self, examples: Iterable[Example]) -> None:
        """Judges all of the examples together."""
        for group in in_groups(examples):
            self.measure(group)
        self.refuse_if_much()
        self.report()

    def measure(self, examples: Sequence[Example]) -> list[Example]:
        """An example that was measured before is not counted again."""
        new = [example for example in examples if example.unknown is None]
        # Any further parts are negative passages, which are the positives of other examples.
        inputs = [[" ".join(x.parts)] if self._words else x.parts[:2] for x in new]
        shares = iter(self._count.add(inputs, [example.location for example in new]))
        return [dataclasses.replace(x, unknown=next(shares)) if x.unknown is None else x for x in examples]

    def refuse_if_much(self) -> None:
        if not self._allowed:
            self._count.refuse_if_much(self._advice)

    def report(self) -> None:
        self._count.report()


def marks(example: Example) -> dict[str, Any]:
    """What the output for a measured example says about its input. It is empty for an ordinary one."""
    if all(map(is_blank, example.parts)):
        return {"blank": True}
    return {"unknown": round(example.unknown, 2)} if example.unknown and example.unknown > MUCH else {}


def is_unreadable(example: Example, config: Config) -> bool:
    """Whether a measured example is blank, or mostly unknown and the user has not accepted that."""
    is_unknown = (example.unknown or 0) > MOST and not config.text.allow_unknown
    return is_unknown or all(map(is_blank, example.parts))


def _advice(model: Pretrained, vectors: bool) -> str:
    if model.config.generates:
        example = "gpt2" if model.config.causal else "facebook/bart-base"
        return (
            f"Use a model that was trained on this language, or fine-tune a byte-level one such as {example}"
        )
    example = _EMBEDDER if vectors else _RERANKER if model.reranker else _ENCODER
    if model.name.endswith(example.partition("/")[2]):
        return "Give it a tokenizer for this text with `bert-jax vocabulary`, and pretrain it further"
    verb = "Fine-tune" if model.head and example == _ENCODER else "Use"
    return f"{verb} a multilingual model, such as {example}"
