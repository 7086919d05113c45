"""Hard negatives: the best hits for each query that are not known to match it."""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bert_jax.config import Config
from bert_jax.data.labelled.labels import folded
from bert_jax.data.labelled.matches import Matches
from bert_jax.data.lexical import BM25, highest
from bert_jax.errors import InputError
from bert_jax.progress import progress_bar

log = logging.getLogger(__name__)

# From queries and passages to each query's score for each passage.
Search = Callable[[Sequence[str], Sequence[str]], Iterator[np.ndarray]]

# Scoring every query against every passage would take quadratic time. Where both outnumber this, they are
# dealt into shards, and a query searches only the passages of its shard.
SHARD_SIZE = 15_000


def mine(training: Matches, count: int, config: Config, search: Search | None = None) -> list[list[int]]:
    """For each pair, `count` negatives beside any that it has, as indices into the passages.

    A query is searched once for all its pairs.
    """
    if training.kind != "pairs":
        what = "documents" if training.kind == "corpus" else "scored pairs"
        raise InputError(
            f"Negatives are mined for queries, and --train has {what}. Unset task.hard_negatives."
        )
    pool, examples = training.passages, training.examples
    rows, pairs_of = {folded(text): row for row, text in enumerate(pool)}, defaultdict(list)
    for index, example in enumerate(examples):
        pairs_of[folded(example.parts[0])].append(index)
    queries, search = list(pairs_of), search or _search_by_words
    shards = math.ceil(min(len(queries), len(pool)) / SHARD_SIZE)
    mined: list[list[int]] = [[] for _ in examples]
    with progress_bar("mining", len(queries), unit=" queries") as bar:
        for shard in range(shards):
            asked = queries[shard::shards]
            texts = [examples[pairs_of[query][0]].parts[0] for query in asked]
            for query, scores in zip(asked, search(texts, pool[shard::shards]), strict=True):
                known = {rows[text] for text in training.known[query] if text in rows}
                depth = count + len(known) + max(len(examples[n].parts) - 2 for n in pairs_of[query])
                hits = [row for row in (highest(scores, depth) * shards + shard).tolist() if row not in known]
                for index in pairs_of[query]:
                    given = {rows[folded(text)] for text in examples[index].parts[2:]}
                    mined[index] = list(itertools.islice((row for row in hits if row not in given), count))
                bar.update()
    miner = config.task.miner or "BM25"
    log.info(f"Mined {sum(map(len, mined)):,} negatives from {len(pool):,} passages with {miner}.")
    return mined


def _search_by_words(queries: Sequence[str], passages: Sequence[str]) -> Iterator[np.ndarray]:
    return map(BM25.of(passages).scores, queries)
