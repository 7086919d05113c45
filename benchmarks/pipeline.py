"""The input pipeline: its speed on one core, its start-up on a large store, and what each of 8 hosts reads.

    python benchmarks/pipeline.py TEXT [--store-tokens 1000000000]

Batches have 256 packed, masked rows with NSP pairs, and go through tf.data. The start-up time is that of the
first two batches, without imports. A host's share counts what it reads ahead, over one epoch of TEXT, which
in docs/performance.md is wikipedia/train.jsonl.gz.
"""

import argparse
import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

import bert_jax
from bert_jax.config import ObjectiveConfig
from bert_jax.config.stages import Stage
from bert_jax.data import store
from bert_jax.data.corpus import MANIFEST, Corpus
from bert_jax.data.pretraining.batches import Batches

BATCH_SIZE = 256
FIRST_BATCH = """
import sys, time
started = time.perf_counter()
import numpy as np
from bert_jax.config import ObjectiveConfig
from bert_jax.config.stages import Stage
from bert_jax.data.pretraining.batches import Batches
from bert_jax.data.corpus import Corpus
from bert_jax.data.pretraining.pipeline import batch_stream
imported = time.perf_counter()
corpus = Corpus(sys.argv[1])
stage = Stage(0, 0, 10**10, 128, 256)
batches = Batches([corpus.stream("train")], corpus.tokenizer, ObjectiveConfig(), stage, 0)
stream = batch_stream(batches, int(sys.argv[2]), np.arange(256))
next(stream), next(stream)
now = time.perf_counter()
print(f"{now - imported:.2f} s, or {now - started:.2f} s with imports")
"""


def batches_of(corpus: Corpus, seq_len: int, stop: int = 10**10, **objective: str) -> Batches:
    stage = Stage(0, 0, stop, seq_len, BATCH_SIZE)
    return Batches([corpus.stream("train")], corpus.tokenizer, ObjectiveConfig(**objective), stage, seed=0)


def report_speed(corpus: Corpus, seq_len: int, **objective: str) -> None:
    """From a cold start to the last batch, so that nothing prefetched is counted for free."""
    from bert_jax.data.pretraining.pipeline import batch_stream

    batches = batches_of(corpus, seq_len, 130_000_000 // (BATCH_SIZE * seq_len), **objective)
    started, tokens = time.perf_counter(), 0
    for batch in batch_stream(batches, 0, np.arange(BATCH_SIZE)):
        tokens += np.count_nonzero(batch.tokens.segment_ids)
    rate, fill = (
        tokens / (time.perf_counter() - started),
        tokens / (batches.stage.stop * BATCH_SIZE * seq_len),
    )
    print(
        f"length {seq_len}, {', '.join(objective.values()):12} {rate / 1e6:5.1f} M tokens/s, "
        f"rows {fill:.2%} full"
    )


def report_shares(corpus: Corpus, hosts: int = 8) -> None:
    """In one epoch, with what is read ahead for the next."""
    total, read = sum(shard.path.stat().length for shard in corpus.stream("train").shards), []
    for rows in np.split(np.arange(BATCH_SIZE), hosts):
        with (
            mock.patch.object(store, "read_range", wraps=store.read_range) as reads,
            ThreadPoolExecutor() as reader,  # Ends first, so a read ahead counts for the host that began it.
            mock.patch("bert_jax.data.pretraining.batches.ThreadPoolExecutor", return_value=reader),
        ):
            batches = batches_of(corpus, 512)
            for step in range(round(batches.steps_in_epoch)):
                batches.at(step, rows)
        read.append(sum(call.args[2] - call.args[1] for call in reads.call_args_list))
    print(f"each of {hosts} hosts reads at most {max(read) / (total / hosts):.2f} times its share")


def enlarge(corpus: Corpus, tokens: int) -> Corpus:
    """Copies the shards until the store holds `tokens`."""
    manifest = corpus.manifest
    entries = []
    for copy, entry in itertools.product(
        range(math.ceil(tokens / corpus.stream("train").tokens)), manifest.train
    ):
        entries.append(entry.model_copy(update={"file": f"copy-{copy}-{entry.file}"}))
        (corpus.path / entry.file).copy(corpus.path / entries[-1].file)
    (corpus.path / MANIFEST).write_text(manifest.model_copy(update={"train": entries}).model_dump_json())
    os.sync()
    return Corpus(corpus.path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text")
    parser.add_argument("--store-tokens", type=int, default=10**9)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        corpus = bert_jax.prepare(arguments.text, Path(scratch), tokenizer="google-bert/bert-base-uncased")
        report_shares(corpus)
        large = enlarge(corpus, arguments.store_tokens)
        print(f"On a store of {large.tokens:,} tokens:")
        for step in (0, 10**9, 0, 10**9):
            timing = subprocess.check_output(
                [sys.executable, "-c", FIRST_BATCH, scratch, str(step)], text=True
            )
            print(f"first two batches at step {step:,}: {timing.strip()}")
        print("Pinned to one core:")
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # Threads made later inherit it.
        for seq_len in (128, 512):
            for pairs, masking in (("nsp", "token"), ("nsp", "word")):
                report_speed(large, seq_len, pairs=pairs, masking=masking)


if __name__ == "__main__":
    main()
