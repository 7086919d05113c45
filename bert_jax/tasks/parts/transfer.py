"""The inputs that a teacher labels for its student: the training examples, extra text, and variants of both.

Hinton et al. (2015) call them the transfer set. The defaults here suit one output for a text or a pair.
"""

import itertools
import logging
import random
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from bert_jax.config import Head
from bert_jax.data.labelled.columns import Columns
from bert_jax.data.labelled.examples import Chunks, Example, Examples, Outputs, in_groups, text_capacity
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.passages import PassageReader, passages
from bert_jax.data.labelled.reading import Reader, Records
from bert_jax.data.labelled.word_units import joined
from bert_jax.data.lexical import UNSPACED
from bert_jax.data.readers import Data
from bert_jax.data.readers.context import TableHints
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained
from bert_jax.progress import quietly
from bert_jax.run_folder.folder import CorpusMetadata
from bert_jax.tasks.parts.data import Split, TaskData
from bert_jax.tasks.screening import has_no_text

log = logging.getLogger(__name__)

_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_SHORTEST_PASSAGE = 32  # In tokens.
_QUERY_WORDS = 4, 28


class ExtraReader(Reader):
    """Reads tables and documents. A column that was named for --train counts only in a file that has it."""

    hints = TableHints(reads_pages=True)
    also_suffixes = PassageReader.also_suffixes

    def open(self, columns: Columns, records: Records) -> Records:
        named = tuple(filter(None, (columns.settings.text_column, columns.settings.second_column)))
        if not columns.remembered(named):
            columns.settings = columns.settings.model_copy(
                update={"text_column": None, "second_column": None}
            )
        return super().open(columns, records)


class Transfer:
    reader: ClassVar[type[Reader]] = ExtraReader
    # The top layers make a whole text's vector, so its student drops those in the middle. A word's tag is
    # better served by the lowest.
    keeps_top_layers: ClassVar[bool] = True
    # In the whole set, and for each token of real text. A whole text's class says little, so it takes many.
    wanted_tokens: ClassVar[int] = 1_600_000
    most_variants: ClassVar[int] = 29

    def __init__(
        self, data: TaskData, train: Split, dev: Examples, pool: Sequence[str], extra_text: Data | None
    ) -> None:
        """`pool` has the passages of a search task. Nothing of `dev` is taken from `extra_text`."""
        self.data, self.train, self.pool = data, train, pool
        self.extra = [] if extra_text is None else self._read(extra_text, dev)

    @classmethod
    def head_of(cls, model: Pretrained, task: str) -> Head | None:
        """The head under which a model does this task, if it was trained for it."""
        return model.head if model.head and model.head.task == task else None

    @classmethod
    def student_head(cls, head: Head, teacher: Head, widths: tuple[int, int]) -> Head:
        """The student learns the teacher's calibrated outputs. `widths` are the two models' hidden sizes."""
        return head.model_copy(update=teacher.model_dump(include={"mean", "spread", "thresholds"}))

    @cached_property
    def inputs(self) -> Split:
        """With the student's chunks. Only training examples that stay whole keep their labels."""
        with quietly():
            real = self.real_inputs()
            chunks = self.data.chunks(real)
            tokens = sum(len(chunk.ids) for of_example in chunks for chunk in of_example)
            # Little text needs many variants. Much still gains from some, as from queries for its passages.
            wanted = max(self.wanted_tokens - tokens, min(tokens // 2, self.wanted_tokens))
            variants = list(self._variants(real, min(wanted / tokens, self.most_variants)))
            return Split([*real, *variants], [*chunks, *self.data.chunks(variants)])

    @property
    def extra_columns(self) -> tuple[str, ...]:
        """Extra text has as many texts in a record as these, if there are any."""
        return self.data.head.columns

    def extra_corpora(self) -> list[CorpusMetadata]:
        """What a run stores of the extra text, to know it again."""
        if not self.extra:
            return []
        encode, groups = self.data.tokenizer.encode_inputs, in_groups(self.extra)
        tokens = sum(len(ids) for group in groups for ids in encode(" ".join(x.parts) for x in group))
        return [Split(self.extra, []).metadata().model_copy(update={"tokens": tokens})]

    def real_inputs(self) -> list[Example]:
        """Extra text is cut to the length of the training texts, which is what the student will meet."""
        lengths = [sum(len(chunk.ids) for chunk in chunks) for chunks in self.train.chunks]
        longest, usual = (max(int(x), _SHORTEST_PASSAGE) for x in np.percentile(lengths, [100, 90]))
        train = (piece for x in self.train.examples for piece in self.pieces(x))
        return [*train, *(piece for x in self.extra for piece in self.pieces(x, longest, usual))]

    def pieces(self, example: Example, longest: int | None = None, usual: int | None = None) -> list[Example]:
        """A text of over `longest` tokens, in passages of `usual` at most. Both default to a whole row."""
        capacity = text_capacity(self.data.tokenizer, self.data.config.data.seq_len, 1)
        (text, *second), longest = example.parts, min(longest or capacity, capacity)
        if second or len(text) <= longest:
            return [example]
        spans = list(passages(text, self.data.tokenizer, longest, usual or capacity))
        return [example] if len(spans) == 1 else [Example("", (text[start:stop],)) for start, stop in spans]

    def variant(self, example: Example, other: Example, rng: random.Random) -> Example:
        """A new input. Of a pair, only one text changes."""
        parts, n = list(example.parts), rng.randrange(len(example.parts))
        parts[n] = joined(varied(words_in(parts[n]), words_in(other.parts[n]), rng), "word")
        return Example("", tuple(parts))

    def targets(self, theirs: Chunks, outputs: Outputs, ours: Chunks) -> list[np.ndarray]:
        """What each of the student's chunks of one input should give, from the teacher's chunks of it."""
        return [np.mean(outputs, 0)] * len(ours)

    def check_teacher(self, chunks: Chunks, targets: Outputs, teacher: str) -> None:
        """Refuses a teacher whose outputs cannot be learned together with the labels of the same chunks."""

    def key(self, example: Example) -> str:
        """By this, a dev example is recognised in the extra text."""
        return folded(" ".join(example.parts))

    def _read(self, extra_text: Data, dev: Examples) -> list[Example]:
        reader = self.reader(self.data.config, False, self.extra_columns, self.data.head.labels)
        extra = [x for x in reader(extra_text) if not has_no_text(x, any_part=self.data.needs_every_part)]
        if not extra:
            raise InputError("--extra-text holds no text. Check its files, or leave it out.")
        scored = {self.key(example) for example in dev if example.label is not None}
        kept = [example for example in extra if self.key(example) not in scored]
        if len(kept) < len(extra):
            log.info(f"Left out {len(extra) - len(kept):,} texts of --extra-text that are in the dev set.")
        return kept

    def _variants(self, real: Examples, share: float) -> Iterator[Example]:
        """They add up to this share of the real inputs' text."""
        rng, left = random.Random(0), share * sum(map(_characters, real))
        for example in itertools.cycle(rng.sample(real, len(real))):
            if left <= 0:
                return
            variant = self.variant(example, rng.choice(real), rng)
            left -= max(_characters(variant), 1)
            yield variant


class SearchTransfer(Transfer):
    """Its extra text may be queries, passages or pairs. A dev set's passages may be learned from."""

    wanted_tokens, most_variants = 800_000, 9

    @property
    def extra_columns(self) -> tuple[str, ...]:
        return ()

    def key(self, example: Example) -> str:
        return folded(example.parts[0])


def words_in(text: str) -> list[str]:
    """In a script without spaces, each character is a word."""
    return _WORD.findall(text)


def varied(words: Sequence[str], others: Sequence[str], rng: random.Random) -> list[str]:
    """Half of the time a run of the words, and otherwise their start joined to the end of the others."""
    if rng.random() < 0.5:
        return _run_of(words, round(len(words) * rng.uniform(0.2, 1)), rng)
    start, end = (round(len(x) * rng.uniform(0.2, 0.8)) for x in (words, others))
    return [*words[: max(start, 1)], *others[end:]]


def is_query(text: str) -> bool:
    """Whether a text of no stated role is short enough for one."""
    return len(words_in(text)) <= _QUERY_WORDS[1]


def query_from(passage: str, rng: random.Random) -> str:
    return joined(_run_of(words_in(passage), rng.randint(*_QUERY_WORDS), rng), "word")


def _run_of(words: Sequence[str], count: int, rng: random.Random) -> list[str]:
    start = rng.randint(0, max(len(words) - max(count, 1), 0))
    return list(words[start : start + max(count, 1)])


def _characters(example: Example) -> int:
    return sum(map(len, example.parts))
