"""Measures `bert-jax prepare` and the tokenizers. docs/performance.md holds the results.

    python benchmarks/prepare.py speed  DATA...   against the bare batch encoder, and stored bytes a token
    python benchmarks/prepare.py memory DATA...   peak memory on the text, and on ten times as much
    python benchmarks/prepare.py ids    DATA...   ids against transformers, for published and new tokenizers

Those results are for wikipedia/train.jsonl.gz (12.2 million tokens of `bert-base-uncased`), and for `ids`
wikipedia/valid.jsonl.gz and udhr/. `prepare` is timed as a whole command, while the library's encoders get
the text in memory and store nothing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import tokenizers

from bert_jax.config import TextConfig, TokenizerConfig
from bert_jax.data.corpus import Corpus
from bert_jax.data.readers import ReadContext, find_sources, read_documents
from bert_jax.tokenization import Tokenizer, load_tokenizer, train_tokenizer

PUBLISHED = [f"google-bert/bert-base-{case}" for case in ("uncased", "cased", "multilingual-cased")]


def documents(data: list[str]) -> Iterator[str]:
    sources = find_sources(data)
    for source in sources:
        yield from read_documents(source, ReadContext(TextConfig(), len(sources)))


def run_prepare(data: list[str], tokenizer: Path, out: Path) -> tuple[float, int]:
    """The whole command's seconds, and the peak of its processes' resident bytes added together."""
    command = ["prepare", "--data", *data, "--tokenizer", str(tokenizer), "--out", str(out)]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "bert_jax", *command], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children()]))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - start, peak


def speed(data: list[str], scratch: Path) -> None:
    texts = list(documents(data))
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    bare = tokenizers.Tokenizer.from_file(str(scratch / "tokenizer/tokenizer.json"))
    seconds, before, own_before = {}, psutil.cpu_times(), os.times()
    for name in ("encode_batch", "encode_batch_fast"):  # On text that is already in memory; nothing is kept.
        start = time.perf_counter()
        for first in range(0, len(texts), 256):
            getattr(bare, name)(texts[first : first + 256], add_special_tokens=False)
        seconds[name] = time.perf_counter() - start
    ours, _ = run_prepare(data, scratch / "tokenizer", scratch / "corpus")
    after, own = psutil.cpu_times(), sum(os.times()[:4]) - sum(own_before[:4])
    others = after.user + after.system - before.user - before.system - own
    tokens = Corpus(scratch / "corpus").tokens
    shards = sum(path.stat().st_size for path in (scratch / "corpus").glob("*.tokens"))
    stored = sum(path.stat().st_size for path in (scratch / "corpus").rglob("*") if path.is_file())

    print(f"{megabytes:.1f} MB of text, {tokens:,} tokens, {os.cpu_count()} cores")
    print(f"bytes a token: {shards / tokens:.2f} in the shards, {stored / tokens:.2f} with the tokenizer")
    print(f"other programs took {max(others, 0):.1f} s of CPU time meanwhile")
    print(f"prepare: {ours:.1f} s, {megabytes / ours:.2f} MB/s")
    for name, theirs in seconds.items():
        print(f"{name}: {theirs:.1f} s; prepare runs at {theirs / ours:.2f} of its speed")


def memory(data: list[str], scratch: Path) -> None:
    peaks = []
    for copies in (1, 10):
        path, size = scratch / "text.jsonl", 0
        with path.open("w") as file:
            for copy in range(copies):
                for text in documents(data):  # Numbered, so that no document is a duplicate.
                    print(json.dumps({"text": f"{copy} {text}"}), file=file)
                    size += len(text.encode())
        _, peak = run_prepare([str(path)], scratch / "tokenizer", scratch / f"corpus-{copies}")
        print(f"{size / 1e6:.0f} MB of text: peak {peak / 1e6:.0f} MB")
        peaks.append(peak)
    print(f"ratio {peaks[1] / peaks[0]:.2f}")


def ids(data: list[str], scratch: Path) -> None:
    """New tokenizers are trained on the last of `data` alone."""
    from transformers import AutoTokenizer

    def compare(label: str, ours: Tokenizer, reference: str, lines: list[str]) -> None:
        encoded = ours.encode_batch(lines)
        expected = AutoTokenizer.from_pretrained(reference)(lines, add_special_tokens=False, verbose=False)
        differing = sum(a != b for a, b in zip(encoded, expected["input_ids"], strict=True))
        unknown = sum(line.count(ours.unk_id) for line in encoded) if ours.unk_id is not None else 0
        print(f"{label}: {differing} of {len(lines):,} lines differ; {unknown:,} unknown tokens")

    lines = [line for text in documents(data) for line in text.split("\n")]
    for name in PUBLISHED:
        compare(name, load_tokenizer(name), name, lines)
    lines = [line for text in documents(data[-1:]) for line in text.split("\n")]
    for config in (TokenizerConfig(kind="wordpiece"), TokenizerConfig(kind="sentencepiece")):
        tokenizer = train_tokenizer(lines, config)
        tokenizer.save(scratch / config.kind)
        compare(f"new {config.kind}", tokenizer, str(scratch / config.kind), lines)


def main() -> None:
    measures = {"speed": speed, "memory": memory, "ids": ids}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--tokenizer", default=PUBLISHED[0], help="for speed and memory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        load_tokenizer(arguments.tokenizer).save(Path(scratch, "tokenizer"))
        measures[arguments.measure](arguments.data, Path(scratch))


if __name__ == "__main__":
    main()
