"""The data of a task that trains a model for search: matching texts, held out by query, with negatives."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from bert_jax.config import Config
from bert_jax.data.labelled.beir import find_collection
from bert_jax.data.labelled.examples import Example, Examples, text_capacity
from bert_jax.data.labelled.matches import Matches, read_matches
from bert_jax.data.labelled.passages import PASSAGE_TOKENS, passages
from bert_jax.data.labelled.splits import hold_out_matches, warn_of_leaked_matches
from bert_jax.data.readers import Data
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.memory import paths_in
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained
from bert_jax.tasks.parts.data import Loaded, Sources, TaskData
from bert_jax.tasks.parts.mining import mine
from bert_jax.tasks.parts.model import TaskModel
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

_DEV_SPLITS = "dev", "validation", "valid", "val"


class SearchData(TaskData, ABC):
    needs_every_part = True
    independent_examples = False
    most_dev_queries: ClassVar[int] = 1000  # The most that are held out, if there is no --dev.
    learns_from_mismatches: ClassVar[bool] = False  # Whether it trains on a query that has only negatives.

    @classmethod
    def read(cls, config: Config, data: Data) -> Examples:
        return read_matches(config, data, "--probe", "train").examples

    @classmethod
    def load(cls, sources: Sources, model: type[TaskModel]) -> Loaded:
        config, start = sources.config, sources.start
        train = _in_passages(read_matches(config, sources.train, "--train", "train"), start.tokenizer, config)
        if (count := len(train.mismatches)) and (under_earlier_rules() or not cls.learns_from_mismatches):
            log.info(f"Left out {count:,} pairs that do not match, as their query has no positive.")
            train = replace(train, mismatches=())
        fields = {"embedder": sources.embedder} if sources.embedder else cls.fields_from(train, config, start)
        head = model.new_head(config, start, sources.family, fields)
        dev_data = sources.train if sources.dev is None else sources.dev
        if (split := _dev_split(dev_data, is_given=sources.dev is not None)) is None:
            train, dev = hold_out_matches(train, cls.most_dev_queries)
        else:
            dev = _in_passages(read_matches(config, dev_data, "--dev", split), start.tokenizer, config)
            warn_of_leaked_matches(train, dev)
        asked = config.task.hard_negatives
        train, mined = _with_negatives(train, cls.usual_negatives(train) if asked is None else asked, sources)
        return Loaded(head, *cls.examples_of(train, dev), mined, train.kind == "corpus", pool=train.passages)

    @staticmethod
    @abstractmethod
    def fields_from(train: Matches, config: Config, start: Pretrained) -> dict[str, Any]:
        """The fields of `Head` that follow from the data and the model. It refuses what it cannot use."""

    @staticmethod
    @abstractmethod
    def examples_of(train: Matches, dev: Matches) -> tuple[list[Example], list[Example]]:
        """The training and dev examples. The dev set may take some training passages as negatives."""

    @staticmethod
    def usual_negatives(train: Matches) -> int:
        """How many are mined for each pair, unless task.hard_negatives is set."""
        return 0


def _dev_split(data: Data, *, is_given: bool) -> str | None:
    """The split of `data` that chooses the epoch, or None to hold one out. `is_given` says it is --dev."""
    if not (collection := find_collection(paths_in(data, strings_are_paths=True)[0])):
        return "dev" if is_given else None
    names = (("dev", "test") if is_given else ("dev",)) if under_earlier_rules() else _DEV_SPLITS
    if (split := next(filter(collection.has, names), None)) is None and is_given:
        raise InputError(
            f"--dev is {collection.folder}, which has no qrels/dev.tsv, and a test split that chose the "
            "epoch would flatter the model. Leave --dev out, so that a tenth of the training queries is "
            "held out, and score the test split afterwards with `bert-jax evaluate`."
        )
    return split


def _in_passages(matches: Matches, tokenizer: Tokenizer, config: Config) -> Matches:
    """A long document is cut as `search` cuts it, so that all of it is learned from."""
    if matches.kind != "corpus":
        return matches
    capacity, examples = text_capacity(tokenizer, config.data.seq_len, 1), []
    for example in matches.examples:
        title, text = example.parts if example.parts[1].strip() else example.parts[::-1]
        room = max(capacity - len(tokenizer.encode_inputs([title])[0]), capacity // 2)
        # A linear layer is fitted to a limited number of passages, and longer ones hold more of the text.
        spans = passages(text, tokenizer, room, room if config.task.method == "linear" else PASSAGE_TOKENS)
        examples += [replace(example, parts=(title, text[start:stop])) for start, stop in spans]
    log.info(
        f"The {len(matches.examples):,} documents have no queries, so crops of their {len(examples):,} "
        "passages stand in for those, with any titles."
    )
    return replace(matches, examples=examples)


def _with_negatives(train: Matches, count: int, sources: Sources) -> tuple[Matches, Sequence[Sequence[int]]]:
    """The pairs with `count` mined negatives each, and the indices of those among the passages."""
    if not count:
        if sources.config.task.miner:
            raise InputError(
                "task.miner has nothing to mine. Set task.hard_negatives to a number for each pair."
            )
        return train, ()
    mined, pool = sources.mined, train.passages
    # A resumed run's negatives are kept if they fit. Any other change to its data shows in the fingerprint.
    if len(mined) != len(train.examples) or any(row >= len(pool) for rows in mined for row in rows):
        mined = mine(train, count, sources.config, sources.search)
    examples = [
        replace(example, parts=(*example.parts, *(pool[row] for row in rows)))
        for example, rows in zip(train.examples, mined, strict=True)
    ]
    return replace(train, examples=examples), mined
