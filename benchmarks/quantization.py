"""What int8 gains in speed and costs in score, against the float32 ONNX export.

    python benchmarks/quantization.py MODEL glue/SST-2/dev.tsv

In docs/performance.md, MODEL is distilbert/distilbert-base-uncased-finetuned-sst-2-english, with --rounds 2.
"""

import argparse
import tempfile
import time
from pathlib import Path

import bert_jax
from bert_jax.tasks.task import task_named


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="one that is fine-tuned")
    parser.add_argument("data")
    parser.add_argument("--rounds", type=int, default=3, help="the sides take turns, and the best counts")
    arguments = parser.parse_args()
    model = bert_jax.load_model(arguments.model)
    with tempfile.TemporaryDirectory() as folder:
        sides = {
            name: bert_jax.load_model(
                bert_jax.export(model, Path(folder, name), format="onnx", quantize=quantize)
            )
            for name, quantize in (("float32", None), ("int8", "int8"))
        }
    metric = task_named(model.head.task).evaluator.metrics[0]
    seconds, scores = {name: [] for name in sides}, {}
    for _ in range(arguments.rounds):
        for name, exported in sides.items():
            started = time.perf_counter()
            scores[name] = bert_jax.evaluate(exported, arguments.data)[metric]
            seconds[name].append(time.perf_counter() - started)
    for name, exported in sides.items():
        speed = min(seconds["float32"]) / min(seconds[name])
        print(f"{name:8} {metric} {scores[name]:.4f}  {speed:.2f}x  {len(exported.onnx) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
