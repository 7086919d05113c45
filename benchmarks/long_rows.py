"""The training step's time and memory for each token, in short rows and in long ones, with local attention.

    python benchmarks/long_rows.py

Every layer is local, and each step has as many tokens. Memory is the compiled step's working space.
"""

import argparse
import statistics
import time

import numpy as np

import bert_jax
from bert_jax.config.stages import stages
from bert_jax.devices import open_devices
from bert_jax.runs.assembly import build_stepper, layout_for
from bert_jax.runs.bench import random_batch

SETTINGS = {
    "model.vocab_size": 16_384,
    "model.max_positions": 8192,
    "model.local_window": 128,
    "model.global_every": None,
    "train.microbatches": 1,
}


def timer(config, devices):
    """The step's working space in bytes, and a function that takes a step and gives its seconds."""
    stepper, (stage,) = build_stepper(config, layout_for(config, devices), devices), stages(config)
    step = stepper.lower(stage.batch_size, stage.seq_len, 1).compile()
    state, batch = stepper.initial_state(stepper.task.blueprint.initialize(0)), random_batch(stepper, stage)

    def take_step():
        nonlocal state
        started = time.perf_counter()
        state, metrics = step(state, batch, np.zeros(len(devices), np.int32))
        metrics["loss"].block_until_ready()
        return time.perf_counter() - started

    return step.memory_analysis().temp_size_in_bytes, take_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", default="modern-tiny")
    parser.add_argument("--lengths", type=int, nargs=2, default=[1024, 8192])
    parser.add_argument("--set", nargs="+", default=[], dest="overrides")
    arguments = parser.parse_args()
    devices, tokens = open_devices(), max(arguments.lengths)
    base = bert_jax.load_config(bert_jax.load_config(arguments.config, SETTINGS), arguments.overrides)
    shapes = [{"data.seq_len": length, "train.batch_size": tokens // length} for length in arguments.lengths]
    sizes, steps = zip(*(timer(bert_jax.load_config(base, shape), devices) for shape in shapes), strict=True)
    rounds = [[take_step() for take_step in steps] for _ in range(21)][1:]
    seconds = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for length, size, each in zip(arguments.lengths, sizes, seconds, strict=True):
        print(f"{length:6,}: {1e6 * each / tokens:.0f} µs and {size / tokens / 1024:.1f} KiB a token")
    print(f"Long over short: time {seconds[1] / seconds[0]:.2f}, memory {sizes[1] / sizes[0]:.2f}.")


if __name__ == "__main__":
    main()
