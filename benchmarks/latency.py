"""The time for one text, beside sentence-transformers in JAX and beside bare onnxruntime in ONNX.

    python benchmarks/latency.py FILE

FILE has running text, from which pieces of every length up to the model's limit are cut. Each side makes one
call to warm up, and then meets lengths that it has not seen. Bare onnxruntime is a tokenizer, `session.run`
on the same export, and the first row of the result. A second set has only texts of up to 16 tokens.

The sides take turns of a few texts, in one process. Each library's threads spin for a while after a call,
and would slow the next side down, so a pause precedes each turn; `--turn 1 --pause 0` shows that effect.
"""

import argparse
import itertools
import os
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

import bert_jax
from bert_jax.config import Config
from bert_jax.data.labelled.reading import Reader

SHORT = 16


def cut_texts(file, tokenizer, longest, count):
    """Lengths are spread evenly, and no two texts start at the same word."""
    examples = itertools.islice(Reader(Config(), one_text=True)(file), 3000)
    words, rng, texts = " ".join(x.parts[0] for x in examples).split(), random.Random(longest), []
    for start in rng.sample(range(len(words) - longest), count):
        pieces = tokenizer.encode_batch(words[start : start + longest])
        room = rng.randint(3, longest) - 2
        fitting = sum(total <= room for total in itertools.accumulate(map(len, pieces)))
        texts.append(" ".join(words[start : start + max(fitting, 1)]))
    return texts


def in_bert_jax(name):
    model = bert_jax.load_model(name)
    return lambda text: bert_jax.embed(model, [text])[0]


def in_onnxruntime(folder, longest):
    session = onnxruntime.InferenceSession(next(folder.rglob("*.onnx")), providers=["CPUExecutionProvider"])
    tokenizer, wanted = Tokenizer.from_file(str(folder / "tokenizer.json")), session.get_inputs()
    tokenizer.enable_truncation(longest)

    def run(text):
        ids = np.array([tokenizer.encode(text).ids])
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(["sentence_embedding"], {x.name: feed[x.name] for x in wanted})[0][0]

    return run


def timed(run, text):
    start = time.perf_counter()
    vector = run(text)
    return 1000 * (time.perf_counter() - start), vector


def compare(title, ours, theirs, sets, turn, pause):
    first = [timed(run, "A first call, which may compile.")[0] for run in (ours, theirs)]
    print(f"{title}. The first calls took {first[0]:,.0f} and {first[1]:,.0f} ms.")
    for name, texts in sets.items():
        results = {ours: [], theirs: []}
        for number, start in enumerate(range(0, len(texts), turn)):
            for run in (theirs, ours) if number % 2 else (ours, theirs):
                time.sleep(pause)
                results[run] += [timed(run, text) for text in texts[start : start + turn]]
        times, vectors = zip(*(zip(*results[run], strict=True) for run in (ours, theirs)), strict=True)
        line = f"  {name:18}"
        for label, percent in (("median", 50), ("p99", 99), ("most", 100)):
            mine, other = np.percentile(times, percent, axis=1)
            line += f" {label} {mine:.2f} / {other:.2f} ms = {mine / other:.2f};"
        print(f"{line} vectors within {abs(np.subtract(*vectors)).max():.0e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="an embedder")
    parser.add_argument("--texts", type=int, default=400, help="in each set")
    parser.add_argument("--turn", type=int, default=20, help="the texts in one side's turn")
    parser.add_argument("--pause", type=float, default=0.1, help="the seconds before each turn")
    parser.add_argument("--only", choices=["jax", "float32", "int8"])
    arguments = parser.parse_args()
    tokenizer = bert_jax.load_model(arguments.model).tokenizer
    reference = SentenceTransformer(arguments.model, device="cpu")
    longest, turns = reference.max_seq_length, (arguments.turn, arguments.pause)
    sets = {
        f"3 to {most} tokens": cut_texts(arguments.file, tokenizer, most, arguments.texts)
        for most in (longest, SHORT)
    }
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder  # The first call finds no compiled program.
        if arguments.only in (None, "jax"):
            ours = in_bert_jax(arguments.model)
            compare("JAX / sentence-transformers", ours, reference.encode, sets, *turns)
        for name, quantize in (("float32", None), ("int8", "int8")):
            if arguments.only in (None, name):
                out = bert_jax.export(arguments.model, Path(folder, name), format="onnx", quantize=quantize)
                bare = in_onnxruntime(Path(out), longest)
                compare(f"ONNX in {name} / bare onnxruntime", in_bert_jax(out), bare, sets, *turns)


if __name__ == "__main__":
    main()
