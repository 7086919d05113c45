"""The peak memory of `predict` and `embed`, after few rows and after many.

    python benchmarks/inference_memory.py
    python benchmarks/inference_memory.py --classes 50000 --rows 2100 --commands "predict --out out.csv"

Each command runs in a process of its own, on a CSV of short, distinct texts. The model has one layer of width
16 and random weights, so that what grows with the rows is not hidden.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

COMMANDS = "predict", "predict --out out.csv", "predict --out out.parquet", "embed --out out.npy"
WORDS = ["red", "boat", "old", "cart", "sank", "sold"]


def write_model(folder: Path, classes: int) -> None:
    from transformers import BertConfig, BertForSequenceClassification

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(vocab_size=len(pieces), num_labels=classes, **sizes)
    BertForSequenceClassification(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(pieces))


def peak_megabytes(command: str, folder: str) -> float:
    name, *options = command.split()
    line = [sys.executable, "-m", "bert_jax", name, "model", "--data", "data.csv", *options]
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(errors.read().decode())
    return usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--classes", type=int, default=3)
    parser.add_argument("--commands", nargs="+", default=COMMANDS)
    parser.add_argument("--write-model", type=Path, help=argparse.SUPPRESS)
    arguments, rng = parser.parse_args(), random.Random(0)
    if arguments.write_model:
        write_model(arguments.write_model, arguments.classes)
        return
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak starts at its parent's size, so PyTorch stays out of this process.
        options = [f"--write-model={folder}/model", f"--classes={arguments.classes}"]
        subprocess.run([sys.executable, __file__, *options], check=True)
        for rows in arguments.rows:
            with Path(folder, "data.csv").open("w") as file:
                file.write("id,text\n")
                file.writelines(f"{n},{' '.join(rng.choices(WORDS, k=3))} {n}\n" for n in range(rows))
            for command in arguments.commands:
                print(f"{rows:9,} rows  {command:26} {peak_megabytes(command, folder):6,.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
