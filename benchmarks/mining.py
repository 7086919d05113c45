"""The time and memory that mining negatives takes, as the pairs grow.

    python benchmarks/mining.py wikipedia/train.jsonl.gz wikipedia-more/

Passages are the text's sentences. In one case 20 queries share them all, and in the other each has a query of
its own, which is a few of its words.
"""

import argparse
import itertools
import multiprocessing
import random
import resource
import time

import psutil

from bert_jax.config import Config
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.matches import Matches
from bert_jax.data.labelled.reading import Reader
from bert_jax.data.lexical import BM25
from bert_jax.storage.files import as_files
from bert_jax.tasks.parts.mining import mine


def measure(paths, pairs, queries):
    """Seconds of processor time, and MiB above what the examples take."""
    sentences = (x for document in Reader(Config())(as_files(paths)) for x in document.parts[0].split(". "))
    passages = list(itertools.islice((x for x in sentences if len(x.split()) >= 10), pairs))
    rng = random.Random(0)
    asked = [" ".join(rng.sample(x.split(), 6)) for x in passages[: queries or pairs]]
    matches = Matches("pairs", [Example("", pair) for pair in zip(itertools.cycle(asked), passages)])
    BM25.of(["imported"])
    before, started = psutil.Process().memory_info().rss, time.process_time()
    mined = mine(matches, 3, Config())
    assert sum(map(len, mined)) == 3 * pairs
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return time.process_time() - started, (peak - before) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--pairs", type=int, nargs=2, default=[30_000, 300_000])
    arguments = parser.parse_args()
    for name, queries in (("20 queries", 20), ("A query for each pair", None)):
        costs = []
        for pairs in arguments.pairs:
            with multiprocessing.get_context("spawn").Pool(1) as pool:  # A process has only one peak.
                costs.append(pool.apply(measure, (arguments.paths, pairs, queries)))
            print(f"{name}, {pairs:,} pairs: {costs[-1][0]:.1f} s, {costs[-1][1]:.0f} MiB", flush=True)
        print(
            f"{name}: {costs[1][0] / costs[0][0]:.1f}x the time, {costs[1][1] / costs[0][1]:.1f}x the memory"
        )


if __name__ == "__main__":
    main()
