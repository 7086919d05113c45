"""Trains a tiny model with each objective, and prints its held-out scores beside their baselines.

    python benchmarks/objectives.py TRAIN VALID --out FOLDER [NAME ...]

The runs stay in FOLDER, and resume.

In docs/performance.md, TRAIN and VALID are those of wikipedia/. A step has 16 rows of 128 tokens, and the
scores are from a sample of VALID. The student's baseline starts from the same weights with no teacher.
"""

import argparse
from pathlib import Path

import bert_jax

TEACHER = "google/bert_uncased_L-2_H-128_A-2"
BUDGET = {"train.steps": 1500, "train.batch_size": 16, "data.seq_len": 128, "train.learning_rate": 1e-3}
BUDGET |= {"eval.every_steps": 10**6, "text.heldout_share": 0}
TINY = {"model": {"hidden_size": 128, "num_layers": 2, "num_heads": 2, "intermediate_size": 512}}
TINY |= {"tokenizer.vocab_size": 8192, "train.unigram_bias": True}
NARROW = {"model.embedding_size": 64}
MODERN = {"tokenizer.vocab_size": 8192, "objective.softmax_samples": None, "objective.mask_rate": 0.15}
MODERN |= {"objective.duplicate_weight": 0, "objective.split_share": 0}
SHOWN = ("mlm_loss", "unigram_loss", "nsp_accuracy", "rtd_loss", "baseline_rtd_loss", "replaced_share")
SHOWN += ("lm_loss", "perplexity", "baseline_perplexity")


def recipes(out: Path) -> dict[str, tuple[str, dict]]:
    """`start` is the student after a step too small to move it, so `alone` differs only in its loss."""
    return {
        "roberta": ("roberta-base", TINY),
        "albert": ("albert-base", TINY | NARROW | {"train.learning_rate": 5e-3}),
        "electra": ("electra-small", TINY | NARROW | {"objective.generator_share": 0.5}),
        "modern-electra": ("modern-tiny", MODERN | {"objective.generator_share": 0.5}),
        **{name: (f"{name}-tiny", {"train.learning_rate": 3e-3}) for name in ("gpt2", "t5", "bart")},
        "start": (
            "distilbert",
            {"objective.teacher": TEACHER, "train.steps": 1, "train.learning_rate": 1e-12},
        ),
        "distilled": ("distilbert", {"objective.teacher": TEACHER}),
        "alone": ("distilbert", {"objective.teacher": None, "init": str(out / "start")}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("valid")
    parser.add_argument("names", nargs="*", help="by default, all")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    for name, (preset, settings) in recipes(arguments.out).items():
        if name in (arguments.names or [name]):
            data = {"data": arguments.train, "eval_data": arguments.valid}
            run = bert_jax.pretrain(preset, out=arguments.out / name, overrides=BUDGET | settings, **data)
            scores = {key: run.metrics[f"eval_{key}"] for key in SHOWN if f"eval_{key}" in run.metrics}
            print(f"{name:15}", ", ".join(f"{key} {score:.4f}" for key, score in scores.items()), flush=True)


if __name__ == "__main__":
    main()
