"""Accuracy from reading long texts whole, against truncating them.

    python benchmarks/long_texts.py DATA --tasks news ending

DATA is the test data's folder. Both tasks are scored on a test set that chose nothing.

news    MasakhaNEWS's Yoruba articles, in five topics.
ending  About 450 words of Wikipedia, and then a Banking77 question of one of two intents, which is the label.
        It has 120 training examples. The question starts past token 512, so truncating is not tried.
"""

import argparse
import csv
import gzip
import json
import random
import tempfile
import time
from pathlib import Path

import bert_jax

INTENTS, FILLER_WORDS = ("card_arrival", "exchange_rate"), 450


def news(data: Path) -> dict:
    files = {name: data / "yoruba" / "news" / f"{name}.tsv.gz" for name in ("train", "dev", "test")}
    return files | {"overrides": {"task.text_column": "text", "task.label_column": "category"}}


def ending(data: Path) -> dict:
    with gzip.open(data / "wikipedia" / "train.jsonl.gz", "rt", encoding="utf-8") as file:
        words = [word for line in file for word in json.loads(line)["text"].split()]
    fillers = (" ".join(words[n : n + FILLER_WORDS]) for n in range(0, len(words), 7 * FILLER_WORDS))

    def examples(name: str, count: int) -> list[dict[str, str]]:
        with gzip.open(data / "banking77" / f"{name}.csv.gz", "rt", encoding="utf-8") as file:
            questions = [x for x in csv.DictReader(file) if x["category"] in INTENTS]
        drawn = random.Random(0).sample(questions, count)
        return [{"text": f"{next(fillers)}. {x['text']}", "label": x["category"]} for x in drawn]

    # A dev set this small picks nothing. It spares the cross-validation, and the weights are the same.
    train = examples("train", 120)
    return {"train": train, "dev": train[:2], "test": examples("test", 80), "overrides": {}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=["news", "ending"], default=["news", "ending"])
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    for task in arguments.tasks:
        options = {"news": news, "ending": ending}[task](arguments.data)
        test, columns = options.pop("test"), options.pop("overrides")
        for seed in range(arguments.seeds):
            for way in ("whole", "truncate") if task == "news" else ("whole",):
                with tempfile.TemporaryDirectory() as out:
                    start, settings = time.time(), columns | {"task.long_texts": way, "seed": seed}
                    run = bert_jax.finetune(
                        "classify", arguments.model, out=out, overrides=settings, **options
                    )
                    accuracy = bert_jax.evaluate(run, test, overrides=columns)["accuracy"]
                print(f"{task}, seed {seed}, {way}: {accuracy:.3f}, {time.time() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
