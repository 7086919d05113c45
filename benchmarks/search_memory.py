"""The peak memory of `bert-jax search` over many stored vectors, beyond the file that it maps.

    python benchmarks/search_memory.py sentence-transformers/all-MiniLM-L6-v2 --rows 1000000

The vectors are random, and are stored as `embed` stores them, in a temporary folder. Linux only.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile

ROWS_AT_ONCE = 10_000


def write_vectors(model, path, rows):
    import numpy as np

    from bert_jax import load_model
    from bert_jax.inference.vector_files import VectorFiles, VectorOrigin
    from bert_jax.storage.files import as_path

    embedder, rng = load_model(model).as_embedder((), "embed"), np.random.default_rng(0)
    groups = (range(start, min(start + ROWS_AT_ONCE, rows)) for start in range(0, rows, ROWS_AT_ONCE))
    parts = (
        ([{"id": f"row-{n}"} for n in group], rng.random((len(group), embedder.width), np.float32) - 0.5)
        for group in groups
    )
    origin = VectorOrigin.of(embedder, embedder.settings.document_prompt, [], [])
    VectorFiles(as_path(path)).write(parts, embedder.width, origin)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=512, help="512 are as many as are ranked at once")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "vectors.npy")
        # In a process of its own, since a child starts with its parent's peak.
        writer = multiprocessing.Process(target=write_vectors, args=(arguments.model, path, arguments.rows))
        writer.start()
        writer.join()
        queries = [f"--query=Where is boat number {n}?" for n in range(arguments.queries)]
        command = [sys.executable, "-m", "bert_jax", "search", arguments.model, "--data", path, *queries]
        search = subprocess.Popen(command, stdout=subprocess.PIPE)
        results = [json.loads(line) for line in search.stdout]
        _, status, usage = os.wait4(search.pid, 0)
        assert (status, len(results)) == (0, arguments.queries)
        peak, size = usage.ru_maxrss * 1024 / 1e9, os.path.getsize(path) / 1e9
    print(f"{arguments.rows:,} vectors, {arguments.queries} queries")
    print(
        f"Peak resident memory {peak:.2f} GB: the file's {size:.2f} GB, and {peak - size:.2f} GB beyond it."
    )


if __name__ == "__main__":
    main()
