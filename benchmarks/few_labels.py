"""Accuracy and time from few examples: `finetune`, logistic regression, and the setfit package.

    python benchmarks/few_labels.py DATA --methods regression finetune setfit

DATA is the test data's folder. Each method gets the same samples of the training file, and is scored on the
test file, which chose nothing. SST-2's is its dev file, as its test labels are not public. A time is that of
a new process that trains and saves the model, with an empty cache of compiled programs.

setfit runs in its own environment, given as --setfit-python. By default it trains on every pair of examples,
which for Banking77 takes hours, so --setfit-steps ends it earlier. With no examples, `--sizes 0` scores
`predict --labels`.
"""

import argparse
import csv
import gzip
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import bert_jax

SETS = {
    "sst2": ("glue/SST-2/train.tsv", "glue/SST-2/dev.tsv"),
    "cr": ("cr/train.jsonl.gz", "cr/test.jsonl.gz"),
    "banking77": ("banking77/train.csv.gz", "banking77/test.csv.gz"),
}
SENTIMENTS = {"0": "negative", "1": "positive"}
SETFIT = """
import json, sys, time
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments
name, train, test, out, steps = sys.argv[1:]
train, test = ([json.loads(line) for line in open(file)] for file in (train, test))
model = SetFitModel.from_pretrained(name)
settings = TrainingArguments(output_dir=out, max_steps=int(steps), report_to="none", save_strategy="no")
Trainer(model=model, args=settings, train_dataset=Dataset.from_list(train)).train()
model.save_pretrained(out)
print(json.dumps([time.time(), list(map(str, model.predict([x["text"] for x in test])))]))
"""


def read(path: Path) -> list[dict[str, str]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        form = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if ".tsv" in path.name else {}
        records = list(map(json.loads, file) if ".jsonl" in path.name else csv.DictReader(file, **form))
    return [
        {
            "text": x.get("text") or x["sentence"],
            "label": x.get("category") or SENTIMENTS.get(x["label"], x["label"]),
        }
        for x in records
    ]


def sample(records: list[dict[str, str]], size: int, seed: int) -> list[dict[str, str]]:
    by_class: dict[str, list[dict[str, str]]] = {}
    for record in random.Random(seed).sample(records, len(records)):
        by_class.setdefault(record["label"], []).append(record)
    return [record for of_class in by_class.values() for record in of_class[:size]]


def written(path: Path, records: list[dict[str, str]]) -> str:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


class Methods:
    """Each gives its predictions for the test set, and its seconds."""

    def __init__(self, arguments: argparse.Namespace, test: list[dict[str, str]]) -> None:
        self.arguments, self.test, self.texts = arguments, test, [record["text"] for record in test]
        self.model, self.vectors = bert_jax.load_model(arguments.model), None

    def labels(self, train, folder):
        names = sorted({record["label"] for record in self.test})
        return [x["label"] for x in bert_jax.predict(self.model, self.texts, labels=names)], 0

    def regression(self, train, folder):
        from sklearn.linear_model import LogisticRegression

        if self.vectors is None:
            self.vectors = bert_jax.embed(self.model, self.texts)
        vectors = bert_jax.embed(self.model, [record["text"] for record in train])
        fitted = LogisticRegression(C=self.arguments.c, max_iter=1000).fit(
            vectors, [x["label"] for x in train]
        )
        return fitted.predict(self.vectors), 0

    def finetune(self, train, folder):
        flags = [
            "--init",
            self.arguments.model,
            "--train",
            written(folder / "a.jsonl", train),
            "--out",
            folder / "run",
        ]
        command, start = (
            [sys.executable, "-m", "bert_jax", "finetune", "--task", "classify", *flags],
            time.time(),
        )
        if self.arguments.scores_only:  # A dev set this small picks nothing, so the weights are the same.
            command += ["--dev", written(folder / "b.jsonl", train[:2])]
        cold = {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
        subprocess.run(command, check=True, capture_output=True, env=os.environ | cold)
        seconds = time.time() - start
        return [x["label"] for x in bert_jax.predict(folder / "run", self.texts)], seconds

    def setfit(self, train, folder):
        arguments, files = (
            self.arguments,
            (written(folder / "a.jsonl", train), written(folder / "b.jsonl", self.test)),
        )
        command = [arguments.setfit_python, "-c", SETFIT, arguments.model, *files, folder / "run"]
        start = time.time()
        output = subprocess.run(
            [*command, str(arguments.setfit_steps)], check=True, stdout=subprocess.PIPE
        ).stdout
        end, predictions = json.loads(output.splitlines()[-1])
        return predictions, end - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--methods", nargs="+", default=["regression", "finetune"])
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[8, 32], help="examples for each class")
    parser.add_argument("--samples", type=int, default=5)
    parser.add_argument("--scores-only", action="store_true", help="skip cross-validation, to save time")
    parser.add_argument("--c", type=float, default=1.0, help="the inverse penalty of the regression")
    parser.add_argument("--setfit-python", default=sys.executable)
    parser.add_argument("--setfit-steps", type=int, default=-1)
    arguments = parser.parse_args()
    for name in arguments.sets:
        train, test = (read(arguments.data / file) for file in SETS[name])
        methods = Methods(arguments, test)
        for size in arguments.sizes:
            for method in arguments.methods if size else ["labels"]:
                scores, times = [], []
                for seed in range(arguments.samples if size else 1):
                    with tempfile.TemporaryDirectory() as folder:
                        found, seconds = getattr(methods, method)(sample(train, size, seed), Path(folder))
                    scores.append(
                        statistics.mean(float(x == y["label"]) for x, y in zip(found, test, strict=True))
                    )
                    times.append(seconds)
                each = " ".join(f"{score:.3f}" for score in scores)
                mean, seconds = statistics.mean(scores), statistics.mean(times)
                print(f"{name}, {size} a class, {method}: {mean:.3f} ({each}), {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
