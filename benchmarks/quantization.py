"""What int8 gains in speed and size and costs in score, against the float32 ONNX export.

    python benchmarks/quantization.py MODEL [DATA] [--outliers 1e3 1e4]

Each of --outliers damages a copy of the model, to show what a given drift costs: one unit of every
feed-forward layer is switched off, and its output weights are set to that multiple of their usual size.
"""

import argparse
import dataclasses
import math
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import bert_jax
from bert_jax.interop.export_scores import score_rows, stored_scores
from bert_jax.interop.formats.onnx import drift, int8
from bert_jax.interop.formats.onnx.graph import onnx_model
from bert_jax.interop.formats.onnx.nodes import Nodes
from bert_jax.interop.formats.onnx.trial_inputs import random_sentences
from bert_jax.pretrained import Pretrained


def damaged(model: Pretrained, size: float) -> Pretrained:
    params, rng = {name: x.copy() for name, x in model.params.items()}, np.random.default_rng(0)
    for at in (name.removesuffix("input.bias") for name in params if name.endswith("forward.input.bias")):
        kernel = params[f"{at}output.kernel"]
        params[f"{at}input.kernel"][:, 0], params[f"{at}input.bias"][0] = 0, -30
        kernel[0] = size * kernel.std() * rng.choice([-1, 1], kernel.shape[1])
    return dataclasses.replace(model, params=params)


def milliseconds(model: Pretrained, files: dict[str, bytes], rounds: int) -> dict[str, float]:
    """The median for one short input on one thread. The files take turns."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = {name: onnxruntime.InferenceSession(content, options) for name, content in files.items()}
    seconds = {name: [] for name in files}
    for _ in range(rounds):
        for name, session in sessions.items():
            for chunk in random_sentences(model, 32, seed=2):
                ids = chunk.ids.astype(np.int64)[None]
                known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
                feed, started = {x.name: known[x.name] for x in session.get_inputs()}, time.perf_counter()
                session.run(None, feed)
                seconds[name].append(time.perf_counter() - started)
    return {name: 1000 * statistics.median(x) for name, x in seconds.items()}


def show_scores(model: Pretrained, data: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        out = bert_jax.export(model, Path(folder, "int8"), format="onnx", quantize="int8", data=data)
        scores = stored_scores(out)
    print(f"  drift on the data {scores['drift']:.3f}")
    for name, before, after in score_rows(scores):
        print(f"  {name}: {before} -> {after}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", nargs="?", help="anything that `evaluate` takes")
    parser.add_argument("--outliers", type=float, nargs="+", default=[])
    parser.add_argument("--rounds", type=int, default=3, help="of timing; 0 for none")
    arguments = parser.parse_args()
    drift.MOST_DRIFT = math.inf  # A file that `export` would refuse is scored too.
    whole = bert_jax.load_model(arguments.model)
    for size in [0, *arguments.outliers]:
        model = damaged(whole, size) if size else whole
        content, moved = int8.quantized(model, [])
        print(
            f"outliers {size:g}: drift {moved:.3f}, {len(content) / (4 * model.parameters):.1%} of the size"
        )
        if arguments.rounds and not size:
            files = {"float32": onnx_model(model, Nodes()).SerializeToString(), "int8": content}
            for name, taken in milliseconds(model, files, arguments.rounds).items():
                print(f"  {name}: {taken:.2f} ms")
        if arguments.data:
            show_scores(model, arguments.data)


if __name__ == "__main__":
    main()
