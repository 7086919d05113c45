"""The time of `bert-jax search` on a folder that it has indexed, from the start of the process to its end.

    python benchmarks/search_again.py sentence-transformers/all-MiniLM-L6-v2

The files hold made-up words with Zipf's distribution. The first search stores random vectors for them, since
embedding them all would take an hour. The timed searches are the unchanged command.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PASSAGES_IN_A_FILE, WORDS_IN_A_PASSAGE = 10, 60
FIRST_SEARCH = """
import sys, numpy, bert_jax
from bert_jax.inference.embedder import Embedder
rng = numpy.random.default_rng(0)
Embedder.__call__ = lambda self, texts, prompt: (([x], rng.normal(size=(1, self.width))) for x in texts)
bert_jax.search(sys.argv[1], sys.argv[2], ["boat"])
"""


def write_files(folder: Path, model: str, files: int) -> None:
    from bert_jax import load_model

    tokenizer, rng = load_model(model).tokenizer, np.random.default_rng(0)
    pieces = (tokenizer.decode([id_]) for id_ in range(tokenizer.vocab_size))
    words = np.array([piece for piece in pieces if piece.isascii() and piece.isalpha()])
    odds = 1 / np.arange(1, len(words) + 1)
    drawn = rng.choice(len(words), (files, PASSAGES_IN_A_FILE, WORDS_IN_A_PASSAGE), p=odds / odds.sum())
    folder.mkdir()
    for number, passages in enumerate(drawn):
        (folder / f"{number}.txt").write_text("".join(" ".join(words[x]) + ".\n\n" for x in passages))


def seconds(model: str, folder: Path, query: str) -> tuple[float, str]:
    command = [sys.executable, "-m", "bert_jax", "search", model, "--data", str(folder), "--query", query]
    start = time.perf_counter()
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return time.perf_counter() - start, json.loads(output)["hits"][0]["id"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    model = arguments.model
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["XDG_CACHE_HOME"] = f"{temporary}/cache"
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        times = {}
        for files in (2, arguments.files):
            write_files(folder := Path(temporary) / f"files-{files}", model, files)
            subprocess.run([sys.executable, "-c", FIRST_SEARCH, model, folder], check=True)
            seconds(model, folder, "Who sold the boat?")  # It compiles the model, as a first search does.
            times[files] = statistics.median(
                seconds(model, folder, f"Who has key {n}?")[0] for n in range(arguments.repeats)
            )
            print(f"{files * PASSAGES_IN_A_FILE:,} unchanged passages: {times[files]:.2f} s", flush=True)
        print(f"Ratio: {times[arguments.files] / times[2]:.2f}")
        (folder / "1.txt").write_text("The spare part is ZX-4471.\n")
        changed, hit = seconds(model, folder, "ZX-4471")
        assert hit == "1.txt"
        print(f"After one file has changed: {changed:.1f} s")


if __name__ == "__main__":
    main()
