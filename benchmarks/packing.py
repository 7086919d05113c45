"""The gain from packing short documents: real tokens a second of our step, packed and one to a row.

    python benchmarks/packing.py TEXT [--config bert-tiny] [--seq-len 512] [--batch-size 8]

In docs/performance.md, TEXT is aesop.jsonl, whose fables have 161 tokens on average.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from sides import prepare

import bert_jax
from bert_jax.arrays.batch import Batch, Tokens
from bert_jax.config.stages import stages
from bert_jax.data.pretraining.batches import Batches
from bert_jax.data.readers import ReadContext, find_sources, read_documents
from bert_jax.distributed.devices import open_devices
from bert_jax.runs.train import build_train_step
from bert_jax.training.layout import layout_for


def padded(batch: Batch, lengths: np.ndarray) -> Batch:
    """Rows that each hold one document of the given length. Only the shapes and the padding matter here."""
    indices = np.arange(batch.tokens.ids.shape[1], dtype=np.int32)
    real = (indices < lengths[:, None]).astype(np.int32)
    return batch._replace(tokens=Tokens(batch.tokens.ids * real, 0 * real, real, indices * real))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text")
    parser.add_argument("--config", default="bert-tiny")
    parser.add_argument("--seq-len", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=8)
    arguments = parser.parse_args()
    devices, rows = open_devices(), arguments.batch_size
    with tempfile.TemporaryDirectory() as scratch:
        corpus = prepare(arguments.text, Path(scratch))
        settings = {"data.seq_len": arguments.seq_len, "train.batch_size": rows, "objective.pairs": "none"}
        config = bert_jax.load_config(
            arguments.config, settings | {"model.vocab_size": corpus.tokenizer.vocab_size}
        )
        source = Batches([corpus.stream("train")], corpus.tokenizer, config.objective, stages(config)[0], 0)
        (file,) = find_sources([arguments.text])
        documents = corpus.tokenizer.encode_batch(list(read_documents(file, ReadContext(config.text, 1))))
        lengths = np.array([len(ids) + 2 for ids in documents])
        batches = [source.at(step) for step in range(min(len(lengths) // rows, 30))]

    train_step = build_train_step(config, layout_for(config, devices), devices)
    step = train_step.lower(rows, arguments.seq_len, 1).compile()
    state, runs = (
        train_step.initial_state(train_step.loss_def.model_def.initialize(0)),
        {"packed": [], "padded": []},
    )
    for n, batch in enumerate(batches):
        for name, given in (("packed", batch), ("padded", padded(batch, lengths[n * rows :][:rows]))):
            started = time.perf_counter()
            state, metrics = jax.block_until_ready(step(state, given, np.zeros(len(devices), np.int32)))
            runs[name].append((int(metrics["tokens"]), time.perf_counter() - started))
    speed = {
        name: statistics.mean(n for n, _ in steps) / statistics.median(t for _, t in steps)
        for name, steps in runs.items()
    }
    print(
        f"{len(lengths)} documents of {lengths.mean():.0f} tokens on average, in rows of {arguments.seq_len}"
    )
    print(f"packed {speed['packed']:,.0f} tokens/s, padded {speed['padded']:,.0f}", end=": ")
    print(f"{speed['packed'] / speed['padded']:.2f}x")


if __name__ == "__main__":
    main()
