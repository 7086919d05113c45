"""Texts a second of `predict` or `embed`, in alternation with transformers.

    python benchmarks/inference.py MODEL FILE

A classifier predicts, and any other model embeds. Both sides start from the texts in memory. transformers
sorts them by length and pads batches of 32, as sentence-transformers does.
"""

import argparse
import itertools
import statistics
import time

import bert_jax
from bert_jax.config import TaskConfig, TextConfig
from bert_jax.devices import select_platform
from bert_jax.downstream.sentences import SentenceReader

BATCH_SIZE = 32


def in_transformers(name, classifies):
    import torch
    from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

    model = (AutoModelForSequenceClassification if classifies else AutoModel).from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name)

    @torch.inference_mode()
    def run(texts):
        texts, results = sorted(texts, key=len), []
        for start in range(0, len(texts), BATCH_SIZE):
            inputs = tokenizer(
                texts[start : start + BATCH_SIZE], padding=True, truncation=True, return_tensors="pt"
            )
            outputs, mask = model(**inputs)[0], inputs["attention_mask"][..., None]
            results += (outputs.softmax(-1) if classifies else (outputs * mask).sum(1) / mask.sum(1)).unbind()
        return results

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("file")
    parser.add_argument("--texts", type=int, help="use only the first")
    parser.add_argument("--rounds", type=int, default=2, help="after the first, in which ours compiles")
    arguments = parser.parse_args()
    select_platform("cpu")  # Its allocator settings then serve both sides.
    examples = SentenceReader(TaskConfig(), (), labelled=False)(arguments.file, TextConfig())
    texts = [example.parts[0] for example in itertools.islice(examples, arguments.texts)]
    model = bert_jax.load_model(arguments.model)
    command = bert_jax.predict if model.head else bert_jax.embed
    sides = {"bert-jax": lambda texts: list(command(model, texts))}
    sides["transformers"] = in_transformers(arguments.model, bool(model.head))
    speeds = {name: [] for name in sides}
    for _ in range(1 + arguments.rounds):
        for name, side in sides.items():
            started = time.perf_counter()
            speeds[name].append(len(side(texts)) / (time.perf_counter() - started))
    print(f"{command.__name__}, {len(texts):,} texts, {arguments.model}")
    for name, (first, *later) in speeds.items():
        print(f"{name:13} {statistics.median(later):8,.1f} texts/s; the first time, {first:,.1f}")
    ours, theirs = speeds.values()
    later, first = statistics.median(ours[1:]) / statistics.median(theirs[1:]), ours[0] / theirs[0]
    print(f"Ours is {later:.2f}x; the first time, {first:.2f}x.")


if __name__ == "__main__":
    main()
