"""Plots held-out loss against wall time for transformers, `bert-tiny` and `modern-tiny`. Needs matplotlib.

    python benchmarks/learning_curve.py TRAIN VALID --out learning.svg

`modern-tiny` runs with MLM alone. The other two share BERT's recipe, at the rate that suits a short run, for
a few minutes each. Every schedule runs to its end.
"""

import argparse
import tempfile
from pathlib import Path

from matplotlib import pyplot
from sides import prepare, run_ours, run_torch

import bert_jax

POINTS = 10
SAMPLE = {"eval.max_tokens": 32_768}  # The curves are scored on this much; the final losses on all.
MLM_ALONE = {"objective.duplicate_weight": 0, "objective.split_share": 0}
SHORT_BERT = {"data.seq_len": 128, "train.batch_size": 16, "train.learning_rate": 1e-3, "train.warmup": 0.06}


def schedule(steps: int) -> dict:
    return {"train.steps": steps, "eval.every_steps": steps // POINTS}


def plot(curves: dict[str, list[tuple[float, float]]], unigram_loss: float, out: str) -> None:
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    axes.axhline(unigram_loss, color="grey", linestyle=":", label="word frequencies alone")
    for name, points in curves.items():
        axes.plot(*zip(*points, strict=True), marker=".", label=name)
    axes.set(xlabel="seconds since the command was given", ylabel="held-out MLM loss", xlim=0)
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, metadata=dict.fromkeys(("Date", "Creator")) if out.endswith(".svg") else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("valid")
    parser.add_argument("--out", default="learning.svg")
    parser.add_argument("--bert-steps", type=int, default=2000)
    parser.add_argument("--transformers-steps", type=int, default=200)
    parser.add_argument("--keep", help="a new folder for the runs, which are otherwise deleted")
    arguments = parser.parse_args()
    curves, finals = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(arguments.keep or scratch)
        corpus, valid = prepare(arguments.train, folder / "train"), prepare(arguments.valid, folder / "valid")
        for preset, settings in (
            ("modern-tiny", MLM_ALONE | schedule(bert_jax.load_config("modern-tiny").train.steps)),
            ("bert-tiny", SHORT_BERT | schedule(arguments.bert_steps)),
        ):
            scoring = SAMPLE | {"data.eval_paths": [str(valid.path)]}
            lines = run_ours(preset, corpus, folder / preset, settings | scoring).lines
            scored = [line for line in lines if line["step"] and "eval_mlm_loss" in line]
            curves[preset] = [(line["time"], line["eval_mlm_loss"]) for line in scored]
            finals[preset] = folder / preset

        settings, out = SHORT_BERT | schedule(arguments.transformers_steps), folder / "transformers"
        curves["transformers"] = []
        for line in run_torch("shipped", "bert-tiny", corpus, out, settings).lines:
            if (saved := out / str(line["step"])).exists():
                corpus.tokenizer.save(saved)
                loss = bert_jax.evaluate(saved, valid.path, overrides=SAMPLE)["mlm_loss"]
                curves["transformers"].append((line["time"], loss))
                finals["transformers"] = saved

        for name, model in finals.items():
            loss = bert_jax.evaluate(model, valid.path)["mlm_loss"]
            print(f"{name}: {loss:.3f} after {curves[name][-1][0]:.0f} s")
    plot(curves, scored[-1]["eval_unigram_loss"], arguments.out)


if __name__ == "__main__":
    main()
