"""The examples of a search task: read, held out by query, and given hard negatives."""

import hashlib
import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from bert_jax.config import Config
from bert_jax.data.labelled.beir import find_collection
from bert_jax.data.labelled.examples import Example, text_capacity
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.matches import Matches, read_matches
from bert_jax.data.labelled.passages import passages
from bert_jax.data.labelled.reading import Data
from bert_jax.data.readers.earlier_rules import under_earlier_rules
from bert_jax.data.readers.memory import paths_in
from bert_jax.errors import InputError
from bert_jax.pretrained import Pretrained
from bert_jax.runs.finetuning.mining import Mined, mine
from bert_jax.runs.finetuning.recipe import choose_head
from bert_jax.tasks.search_spec import CORRELATION, RANKING, SearchSpec
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

_LEAST_HELD_OUT = 2
_DEV_SPLITS = "dev", "validation", "valid", "val"
_MOST_DEV_DOCUMENTS = 200  # These are the documents that will be searched, so few are spared.


class SearchData(NamedTuple):
    spec: SearchSpec
    train: list[Example]
    dev: list[Example]
    mined: Mined
    unlabelled: bool


def read_search_data(
    task: type[SearchSpec],
    config: Config,
    start: Pretrained,
    train: Data,
    dev: Data | None,
    mined: Mined,
) -> SearchData:
    """`mined` are those of a run that is being resumed: on other hardware, a model may rank otherwise."""
    whole = _in_passages(read_matches(config, train, "--train", "train"), start.tokenizer, config)
    if whole.mismatches and (under_earlier_rules() or not task.learns_from_mismatches):
        log.info(
            f"Left out {len(whole.mismatches):,} pairs that do not match, as their query has no positive."
        )
        whole = replace(whole, mismatches=())
    head = choose_head(config, start, task.model_fields(config, start, whole), in_order=False)
    split = _dev_split(train, dev)
    if dev is None and split is None:
        training, held_out = _hold_out(whole, task.most_dev_queries)
    else:
        held_out = read_matches(config, train if dev is None else dev, "--dev", split or "dev")
        training, held_out = whole, _in_passages(held_out, start.tokenizer, config)
        _warn_of_leaks(training, held_out)
    count = config.task.hard_negatives
    count = task.usual_negatives(training) if count is None else count
    if config.task.miner and not count:
        raise InputError("task.miner has nothing to mine. Set task.hard_negatives to a number for each pair.")
    if count:
        mined = mined if _fit(mined, training) else mine(training, count, config)
        training = _with_negatives(training, mined)
    spec = task(head)
    examples = spec.training_examples(training)
    spec = spec.adapted(config.task, examples)
    spec.metrics = CORRELATION if held_out.kind == "scored" else RANKING
    dev_examples = spec.dev_examples(held_out, training.passages)
    return SearchData(spec, examples, dev_examples, mined if count else [], training.kind == "corpus")


def _dev_split(train: Data, dev: Data | None) -> str | None:
    """The qrels that choose the epoch, if a BEIR folder has them. They are never its test split."""
    if not (
        collection := find_collection(paths_in(train if dev is None else dev, strings_are_paths=True)[0])
    ):
        return None
    names = (("dev",) if dev is None else ("dev", "test")) if under_earlier_rules() else _DEV_SPLITS
    if (split := next(filter(collection.has, names), None)) is None and dev is not None:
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
        spans = passages(text, tokenizer, room)
        examples += [replace(example, parts=(title, text[start:stop])) for start, stop in spans]
    log.info(
        f"The {len(matches.examples):,} documents have no queries, so crops of their {len(examples):,} "
        "passages stand in for those, with any titles."
    )
    return replace(matches, examples=examples)


def _key(matches: Matches, example: Example) -> str:
    """Examples that share it stay on one side."""
    texts = {"pairs": example.parts[:1], "scored": example.parts, "corpus": example.parts[1:]}[matches.kind]
    return _digest(map(folded, texts))


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256(ascii(sorted(texts)).encode()).hexdigest()


def _links(matches: Matches) -> set[tuple[str, str]]:
    """Each query with each passage that it is labelled with, folded."""
    examples = (*matches.examples, *matches.mismatches) if matches.kind == "pairs" else ()
    return {(folded(x.parts[0]), folded(text)) for x in examples for text in x.parts[1:]}


def _groups(keys: set[str], links: set[tuple[str, str]]) -> list[list[str]]:
    """The keys, in sorted groups. `(a, b)` and `(b, a)` are one pair, so their queries are in one group."""
    mirrored = [(_digest([a]), _digest([b])) for a, b in links if (b, a) in links]
    joined = DisjointSet(keys.union(*mirrored))
    for one, other in mirrored:
        joined.merge(one, other)
    return sorted(sorted(group) for group in joined.subsets() if not group.isdisjoint(keys))


def _hold_out(whole: Matches, most: int) -> tuple[Matches, Matches]:
    keys = {_key(whole, example) for example in whole.examples}
    what = {"pairs": "queries", "scored": "pairs", "corpus": "passages"}[whole.kind]
    wanted, held = min(len(keys) // 10, _MOST_DEV_DOCUMENTS if whole.kind == "corpus" else most), set[str]()
    for group in _groups(keys, set() if under_earlier_rules() else _links(whole)):
        # A group may overshoot, so that a small file with every pair in both orders has a dev set too.
        if len(held) < wanted and len(held) + len(group) <= 2 * wanted:
            held.update(group)
    if (count := len(held & keys)) < _LEAST_HELD_OUT:
        raise InputError(
            f"--train has too few {what} to hold out a tenth: {len(keys):,}, of which those that are paired "
            "in both orders stay together. Add more, or give --dev."
        )
    log.info(f"There is no --dev, so {count:,} of the {len(keys):,} {what} are held out.")

    def side(is_held: bool) -> Matches:
        examples, mismatches = (
            [x for x in some if (_key(whole, x) in held) is is_held]
            for some in (whole.examples, whole.mismatches)
        )
        return replace(whole, examples=examples, mismatches=mismatches)

    return side(False), side(True)


def _warn_of_leaks(training: Matches, held_out: Matches) -> None:
    seen, links = {_key(training, example) for example in training.examples}, _links(training)
    leaked = sum(
        _key(held_out, x) in seen or (folded(x.parts[1]), folded(x.parts[0])) in links
        for x in held_out.examples
    )
    if 20 * leaked > len(held_out.examples):
        log.warning(
            f"{leaked:,} of the {len(held_out.examples):,} dev examples have a query or a pair that is in "
            "the training data too, so the scores will flatter the model."
        )


def _fit(mined: Mined, training: Matches) -> bool:
    """Data that has changed in any other way is refused by its fingerprint."""
    highest = max((index for own in mined for index in own), default=0)
    return len(mined) == len(training.examples) and highest < len(training.passages)


def _with_negatives(training: Matches, mined: Mined) -> Matches:
    pool = training.passages
    examples = [
        replace(example, parts=(*example.parts, *(pool[index] for index in own)))
        for example, own in zip(training.examples, mined, strict=True)
    ]
    return replace(training, examples=examples)
