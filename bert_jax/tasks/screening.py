"""Finds the inputs that a model cannot read, so that they are refused together or marked one by one."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

from bert_jax.config import Config
from bert_jax.data.labelled.examples import Example, in_groups
from bert_jax.data.labelled.reading import Data
from bert_jax.data.labelled.text_lists import Read
from bert_jax.data.readers.memory import paths_in
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.tokenization.unknown import MOST, MUCH, MULTILINGUAL, UnknownText, is_blank

log = logging.getLogger(__name__)

# Models that read more scripts, for messages to suggest.
BYTE_LEVEL_DECODER, BYTE_LEVEL_SEQ2SEQ = "gpt2", "facebook/bart-base"
MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MULTILINGUAL_RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
_MASK = re.compile(r"\[MASK\]|<mask>")


class Screen:
    def __init__(
        self,
        model: Pretrained,
        config: Config,
        what: str,
        wider_model: str = MULTILINGUAL,
        *,
        words: bool = False,
        repeats: bool = False,
        otherwise: str = "",
    ) -> None:
        """`what` names the inputs in messages, and `words` says that each is a list of words.

        `repeats` says that one text is in many of the inputs, as when passages are reranked. `otherwise`
        is what a refusal offers besides another model.
        """
        self._count = UnknownText(model.tokenizer, model.name, what)
        self._allowed, self._words, self._repeats = config.text.allow_unknown, words, repeats
        self._advice = _advice(model, wider_model) + (otherwise and f", or {otherwise}")
        self._blank = 0

    def __call__(self, examples: Iterable[Example]) -> Iterator[Example]:
        """The measured examples. A refusal may follow the last, so this suits output that appears whole."""
        for number, group in enumerate(in_groups(examples)):
            measured = self._measure(group)
            if not number:
                self._refuse_if_much()
            yield from measured
        self._refuse_if_much()
        self._report()

    def check(self, examples: Iterable[Example]) -> int:
        """Judges the examples together, and returns how many lose much of their text."""
        for group in in_groups(examples):
            self._measure(group)
        self._refuse_if_much()
        self._count.report()
        return self._count.marked

    def ahead(self, reader: Read, data: Data, check: Callable[[list[Example]], object]) -> Iterator[Example]:
        """The examples, measured, for output that streams. Any refusal, also by `check`, precedes them all.

        Data of more than one group is read twice for that. An iterator may be endless, and so is judged by
        its first group.
        """
        paths, data = paths_in(data, strings_are_paths=False)
        groups = map(self._measure, in_groups(reader(data)))
        check(first := next(groups, []))
        if not paths and not _can_be_read_twice(data):
            self._refuse_if_much()
            yield from itertools.chain(first, itertools.chain.from_iterable(groups))
            self._report()
            return
        count, shares = len(first), dict[int, float]()
        for group in groups:
            check(group)
            shares |= {n: x.unknown for n, x in enumerate(group, count) if x.unknown and x.unknown > MUCH}
            count += len(group)
        self._refuse_if_much()
        self._report()
        yield from first
        if count > len(first):
            rest = itertools.islice(enumerate(_read_again(reader, data)), len(first), None)
            yield from (dataclasses.replace(x, unknown=shares[n]) if n in shares else x for n, x in rest)

    def _measure(self, examples: Sequence[Example]) -> list[Example]:
        """Sets `unknown`. An example that was measured before is not counted again."""
        new = [example for example in examples if example.unknown is None]
        # Any further parts are negative passages, which are the positives of other examples.
        inputs = ([" ".join(x.parts)] if self._words else x.parts[:2] for x in new)
        unmasked = [[_MASK.sub(" ", text) for text in parts] for parts in inputs]
        shares = iter(self._count.add(unmasked, [example.location for example in new]))
        self._blank += sum(map(has_no_text, new))
        return [dataclasses.replace(x, unknown=next(shares)) if x.unknown is None else x for x in examples]

    def _refuse_if_much(self) -> None:
        if not self._allowed:
            self._count.refuse_if_much(self._advice, repeats=self._repeats)

    def _report(self) -> None:
        self._count.report()
        if self._blank:
            log.warning(f"{self._blank:,} of the {self._count.what} are blank, and have no text to read.")


def has_no_text(example: Example, *, any_part: bool = False) -> bool:
    return (any if any_part else all)(map(is_blank, example.parts))


def without_blanks(examples: Sequence[Example], *, any_part: bool) -> tuple[list[Example], dict[str, int]]:
    """The examples that have a text to score, and as `blank_examples` how many others there are, if any."""
    blank = [example for example in examples if has_no_text(example, any_part=any_part)]
    if not blank:
        return list(examples), {}
    found = f"{len(blank):,} of the {len(examples):,} examples have no text"
    if 2 * len(blank) > len(examples):
        raise InputError(
            f"{found}. The first: {blank[0].location}. Remove them, or name the column that has the text as "
            "task.text_column."
        )
    log.warning(f"{found}, and are left out. The first: {blank[0].location}.")
    return [x for x in examples if not has_no_text(x, any_part=any_part)], {"blank_examples": len(blank)}


def marks(example: Example) -> dict[str, Any]:
    """What the output for a measured example says about its input. It is empty for an ordinary one."""
    if has_no_text(example):
        return {"blank": True}
    return {"unknown": round(example.unknown, 2)} if example.unknown and example.unknown > MUCH else {}


def is_unreadable(example: Example, config: Config) -> bool:
    """Whether a measured example is blank, or mostly unknown and the user has not accepted that."""
    is_unknown = (example.unknown or 0) > MOST and not config.text.allow_unknown
    return is_unknown or has_no_text(example)


def _can_be_read_twice(data: Data) -> bool:
    columns = data.values() if isinstance(data, Mapping) else ()
    return isinstance(data, Sized) and not any(isinstance(x, Iterator) for x in (data, *columns))


def _read_again(reader: Read, data: Data) -> Iterator[Example]:
    """Reads quietly, since the first reading gave every message."""
    groups = in_groups(reader(data))
    while True:
        with quietly():
            group = next(groups, None)
        if group is None:
            return
        yield from group


def _advice(model: Pretrained, wider_model: str) -> str:
    if wider_model in (BYTE_LEVEL_DECODER, BYTE_LEVEL_SEQ2SEQ):
        return f"Use a model trained on this language, or fine-tune a byte-level one such as {wider_model}"
    if model.name.endswith(wider_model.partition("/")[2]):
        return "Give it a tokenizer for this text with `bert-jax vocabulary`, and pretrain it further"
    verb = "Fine-tune" if model.head and wider_model == MULTILINGUAL else "Use"
    return f"{verb} a multilingual model, such as {wider_model}"
