"""Tokens a second and peak memory of `bert-jax pretrain` on CPU, in alternation with PyTorch.

    python benchmarks/step_speed.py TEXT --config bert-tiny --batch-size 32

Ours is the real command, data pipeline included. PyTorch is handed the same batches ready-made.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import bert_jax
from bert_jax.config.stages import Stage
from bert_jax.data.batches import Batches
from bert_jax.data.corpus import Corpus
from bert_jax.interop.hf_config import to_hf_config

WARM_UP_STEPS = 2
PEERS = {
    "shipped": "transformers as shipped",
    "tuned": "hand-tuned PyTorch",
    "compiled": "the same, compiled",
}


def run(command: list[str]) -> tuple[str, int]:
    """The output and the peak resident bytes of a process."""
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        errors.seek(0)
        if status:
            sys.exit(errors.read())
    return output, usage.ru_maxrss * 1024


def time_ours(arguments: argparse.Namespace, corpus: Corpus, out: Path) -> tuple[list[float], int]:
    steps = WARM_UP_STEPS + arguments.steps + 1
    settings = [
        f"data.seq_len={arguments.seq_len}",
        f"train.batch_size={arguments.batch_size}",
        "train.log_every=1",
    ]
    flags = [
        "--config",
        arguments.config,
        "--data",
        str(corpus.path),
        "--out",
        str(out),
        "--steps",
        str(steps),
    ]
    _, memory = run([sys.executable, "-m", "bert_jax", "pretrain", *flags, "--set", *settings])
    lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    return [line["tokens_per_second"] for line in lines[WARM_UP_STEPS:-1]], memory


def time_peer(peer: str, scratch: Path) -> tuple[list[float], int]:
    output, memory = run([sys.executable, str(Path(__file__).with_name("torch_step.py")), peer, str(scratch)])
    return json.loads(output)[WARM_UP_STEPS:], memory


def write_peer_inputs(arguments: argparse.Namespace, corpus: Corpus, scratch: Path) -> None:
    config = bert_jax.load_config(arguments.config, {"model.vocab_size": corpus.tokenizer.vocab_size})
    hf_config = to_hf_config(config.model, "bert", "BertForPreTraining", corpus.tokenizer)
    (scratch / "config.json").write_text(json.dumps(hf_config))
    stage = Stage(0, 0, WARM_UP_STEPS + arguments.steps, arguments.seq_len, arguments.batch_size)
    source = Batches([corpus.stream("train")], corpus.tokenizer, config.objective, stage, seed=0)
    batches = [source.at(step) for step in range(stage.stop)]
    np.savez(
        scratch / "batches.npz",
        tokens=[batch.tokens[:3] for batch in batches],
        masked=np.array([batch.masked for batch in batches], int),
        follows=[batch.pairs.labels[:, 0] for batch in batches],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text")
    parser.add_argument("--config", default="bert-tiny")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--seq-len", type=int, default=128)
    parser.add_argument("--steps", type=int, default=5, help="timed in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["shipped", "tuned"])
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        scratch, tokenizer = Path(folder), "google-bert/bert-base-uncased"
        corpus = bert_jax.prepare(
            arguments.text, scratch / "corpus", tokenizer=tokenizer, overrides=["text.heldout_share=0"]
        )
        write_peer_inputs(arguments, corpus, scratch)
        results = {name: [] for name in ("bert-jax", *arguments.peers)}
        for number in range(arguments.rounds):
            results["bert-jax"].append(time_ours(arguments, corpus, scratch / f"run-{number}"))
            for peer in arguments.peers:
                results[peer].append(time_peer(peer, scratch))

    speeds = {
        name: statistics.median(x for rates, _ in rounds for x in rates) for name, rounds in results.items()
    }
    print(
        f"{arguments.config}, {arguments.batch_size} x {arguments.seq_len}, float32, {os.cpu_count()} cores"
    )
    for name, rounds in results.items():
        each = ", ".join(f"{statistics.median(rates):,.0f}" for rates, _ in rounds)
        print(
            f"{PEERS.get(name, name):24} {speeds[name]:8,.0f} tokens/s ({each}), "
            f"peak {max(memory for _, memory in rounds) / 2**30:.2f} GiB; "
            f"ours is {speeds['bert-jax'] / speeds[name]:.2f}x"
        )


if __name__ == "__main__":
    main()
