"""The speed of `predict` or `embed`, in alternation with transformers or sentence-transformers.

    python benchmarks/inference.py MODEL FILE

A classifier predicts, and any other model embeds. Each side runs in a new process, ours with an empty
compilation cache. A cold time is from the start of the process to the last result, and a warm one is for
the same texts again. The other libraries get the texts sorted by length, in padded batches of 32.

docs/performance.md has two rounds on 2,000 sentences of glue/SST-2/train.tsv, with
sentence-transformers/all-MiniLM-L6-v2 and distilbert/distilbert-base-uncased-finetuned-sst-2-english.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BATCH_SIZE = 32


def in_bert_jax(name):
    import bert_jax

    model = bert_jax.load_model(name)
    return lambda texts: list((bert_jax.predict if model.head else bert_jax.embed)(model, texts))


def in_sentence_transformers(name):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name, device="cpu").encode


def in_transformers(name):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name)

    @torch.inference_mode()
    def run(texts):
        texts, results = sorted(texts, key=len), []
        for start in range(0, len(texts), BATCH_SIZE):
            inputs = tokenizer(
                texts[start : start + BATCH_SIZE], padding=True, truncation=True, return_tensors="pt"
            )
            results += model(**inputs).logits.softmax(-1).unbind()
        return results

    return run


SIDES = {
    "bert-jax": in_bert_jax,
    "transformers": in_transformers,
    "sentence-transformers": in_sentence_transformers,
}


def one_side(side, name, file):
    """Prints when each of two passes ended."""
    texts, run = json.loads(Path(file).read_text()), SIDES[side](name)
    for _ in range(2):
        assert len(run(texts)) == len(texts)
        print(time.time())


def cold_and_warm(side, name, texts):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "texts.json")).write_text(json.dumps(texts))
        empty_cache = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled"}
        started = time.time()
        output = subprocess.check_output(
            [sys.executable, __file__, name, file, "--side", side], env=empty_cache, text=True
        )
    first, second = map(float, output.split()[-2:])
    return first - started, second - first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("file")
    parser.add_argument("--texts", type=int, default=2000, help="use only the first")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        one_side(arguments.side, arguments.model, arguments.file)
        return

    from bert_jax import load_model
    from bert_jax.config import Config
    from bert_jax.data.labelled.reading import Reader

    examples = Reader(Config())(arguments.file)
    texts = [example.parts[0] for example in itertools.islice(examples, arguments.texts)]
    sides = "bert-jax", "transformers" if load_model(arguments.model).head else "sentence-transformers"
    rounds = [
        [cold_and_warm(side, arguments.model, texts) for side in sides] for _ in range(arguments.rounds)
    ]
    ours, theirs = (list(map(statistics.median, zip(*own, strict=True))) for own in zip(*rounds, strict=True))
    print(f"{len(texts):,} texts, {arguments.model}")
    for side, (cold, warm) in zip(sides, (ours, theirs), strict=True):
        print(f"{side:22} cold {cold:.1f} s, warm {warm:.1f} s")
    print(f"Ours is {theirs[0] / ours[0]:.2f}x cold, and {theirs[1] / ours[1]:.2f}x warm.")


if __name__ == "__main__":
    main()
