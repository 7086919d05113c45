"""Students beside their teachers on test sets, with the defaults of `finetune --teacher`.

    python benchmarks/distillation.py DATA WORK [--sets banking77 cr ...]

DATA is the test data's folder. The runs are kept in WORK, so the script resumes. A classifier's teacher is
all-MiniLM-L6-v2 fine-tuned on 1,500 random labels, and its two-layer student also gets the rest of the
training text. `alone` is two layers of that model, fine-tuned on the same labels with no teacher. The other
students have half the depth, and no text but the training set. An embedder's teacher is not fine-tuned.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import pandas as pd

import bert_jax

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LABELS = 1500
WNUT = "wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated"
# The task, and the files to train, choose and test on.
SETS = {
    "banking77": ("classify", "banking77/train.csv.gz", None, "banking77/test.csv.gz"),
    "cr": ("classify", "cr/train.jsonl.gz", None, "cr/test.jsonl.gz"),
    "ncbi": ("tag", *(f"ncbi-disease/{x}.conll.gz" for x in ("train", "dev", "test"))),
    "wnut17": ("tag", *(f"tagging/wnut17/{x}" for x in WNUT)),
    "scifact": ("embed", "scifact", None, "scifact"),
}


def split_labels(file: Path, work: Path) -> tuple[Path, Path]:
    """A file of the labelled examples, and one of the other texts."""
    table = pd.read_csv(file) if ".csv" in file.name else pd.read_json(file, lines=True)
    table = table.rename(columns={"category": "label"})[["text", "label"]].sample(frac=1, random_state=0)
    table[:LABELS].to_csv(labelled := work / "train.csv", index=False)
    table[LABELS:][["text"]].to_csv(rest := work / "rest.csv", index=False)
    return labelled, rest


def measure(name: str, data: Path, work: Path) -> dict[str, Any]:
    task, *files = SETS[name]
    train, dev, test = (file and data / file for file in files)
    work.mkdir(parents=True, exist_ok=True)
    options, models = {}, {"teacher": MODEL}
    if task == "classify":
        train, rest = split_labels(train, work)
        options = {"layers": 2, "extra_text": rest}
        models["alone"] = bert_jax.finetune(task, MODEL, layers=2, train=train, out=work / "alone")
    if task != "embed":
        models["teacher"] = bert_jax.finetune(task, MODEL, train=train, dev=dev, out=work / "teacher")
    student = models["student"] = bert_jax.finetune(
        task, teacher=models["teacher"], train=train, dev=dev, out=work / "student", **options
    )
    if task == "classify":
        models["int8"] = bert_jax.export(student, work / "int8", format="onnx", quantize="int8")
    scores = {key: round(bert_jax.evaluate(model, test)[student.metric], 4) for key, model in models.items()}
    return {"set": name, "metric": student.metric} | scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    arguments = parser.parse_args()
    for name in arguments.sets:
        print(json.dumps(measure(name, arguments.data, arguments.work / name)), flush=True)


if __name__ == "__main__":
    main()
