"""Adapts a model with one change at a time, and fine-tunes each result beside the unadapted model.

    python benchmarks/adaptation.py DATA --out FOLDER ablate adapt.vocabulary=trim train.layers_wait=0
    python benchmarks/adaptation.py DATA --out FOLDER test yoruba MODEL

DATA is the test data's folder. The runs stay in FOLDER, and resume. Text that shares eight words in a row
with a sentence that will be scored is taken out first, accents and case aside.

`ablate` chooses the recipe, and never reads a test set. So that an arm takes minutes, it trains the lowest
three layers of the multilingual MiniLM for 730 steps, with no long rows. It fine-tunes on every other hundred
of the 2,171 Yoruba training sentences, and scores the last step on the rest and the dev set together, since
the 305 dev sentences alone are too few to tell arms apart. A change is KEY=VALUE, or several joined by +.
Each arm is also scored halfway between its weights and those that it began from. The manual's table came
from these steps before this script held them, and its rows 7 and 8 from a setting that is gone.

`test` adapts with the defaults, and scores the test sets with `compare`.
"""

import argparse
import csv
import dataclasses
import gzip
import json
import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import bert_jax
from bert_jax.cli.finetuning import comparison_table
from bert_jax.interop.loading import read_model
from bert_jax.pretrained import Pretrained
from bert_jax.transforms.layers import with_layers
from bert_jax.transforms.vocabulary import with_fitted_tokenizer

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SUITES = {
    "yoruba": {"ner": ("tag", "yoruba/ner/{}.conll.gz"), "news": ("classify", "yoruba/news/{}.tsv.gz")},
    "biomedical": {
        "chemprot": ("classify", "chemprot/{}.jsonl.gz"),
        "ncbi-disease": ("tag", "ncbi-disease/{}.conll.gz"),
    },
}
SPLITS = "train", "dev", "test"
LAYERS, LINES_IN_A_DOCUMENT = 3, 20
FAST = {"speed.precision": "bfloat16"}


def lines_of(file: Path) -> list[str]:
    with gzip.open(file, "rt") as lines:
        return [line.strip() for line in lines if line.strip()]


def sentences_of(file: Path) -> list[str]:
    """Of a CoNLL file, each with its tags."""
    with gzip.open(file, "rt") as content:
        return [sentence.strip() for sentence in content.read().split("\n\n") if sentence.strip()]


def words_of(sentence: str) -> str:
    return " ".join(line.split()[0] for line in sentence.splitlines())


def runs_of_words(text: str) -> set[tuple[str, ...]]:
    bare = "".join(c for c in unicodedata.normalize("NFD", text.lower()) if not unicodedata.combining(c))
    words = re.findall(r"\w+", bare)
    return {tuple(words[start : start + 8]) for start in range(len(words) - 7)}


def without(scored: Iterable[str], texts: Iterable[str]) -> list[str]:
    banned = set().union(*map(runs_of_words, scored))
    return [text for text in texts if banned.isdisjoint(runs_of_words(text))]


def in_documents(lines: list[str]) -> list[str]:
    return ["\n".join(lines[n : n + LINES_IN_A_DOCUMENT]) for n in range(0, len(lines), LINES_IN_A_DOCUMENT)]


def yoruba_text(data: Path) -> Iterator[str]:
    """One file is left out whole, since the sentences of the names task come from its site."""
    scored = [words_of(x) for split in SPLITS for x in sentences_of(data / f"yoruba/ner/{split}.conll.gz")]
    csv.field_size_limit(2**30)
    with gzip.open(data / "yoruba/news/train.tsv.gz", "rt") as file:
        articles = [f"{row['headline']}\n{row['text']}" for row in csv.DictReader(file, delimiter="\t")]
    yield from without(scored, articles)
    for file in sorted(data.glob("yoruba/text/*.gz")):
        if "globalvoices" not in file.name:
            yield from in_documents(without(scored, lines_of(file)))


def biomedical_text(data: Path) -> Iterator[str]:
    def of_tasks(split: str) -> list[str]:
        relations = (json.loads(line)["text"] for line in lines_of(data / f"chemprot/{split}.jsonl.gz"))
        unmarked = dict.fromkeys(re.sub(r"<< | >>|\[\[ | \]\]", "", text) for text in relations)
        return [*unmarked, *map(words_of, sentences_of(data / f"ncbi-disease/{split}.conll.gz"))]

    scored = [*of_tasks("dev"), *of_tasks("test")]
    for name in ("scifact", "nfcorpus"):
        records = map(json.loads, lines_of(data / name / "corpus.jsonl.gz"))
        yield from without(scored, (f"{record['title']}\n{record['text']}" for record in records))
    yield from in_documents(without(scored, of_tasks("train")))


def write_text(suite: str, data: Path, out: Path) -> Path:
    if not (file := out / f"{suite}.jsonl").exists():
        documents = (yoruba_text if suite == "yoruba" else biomedical_text)(data)
        file.write_text("".join(json.dumps({"text": x}, ensure_ascii=False) + "\n" for x in documents))
    return file


def ablate(data: Path, out: Path, changes: list[str]) -> None:
    text, (train, dev) = write_text("yoruba", data, out), (out / "few.conll", out / "rest.conll")
    given, held_out = (sentences_of(data / f"yoruba/ner/{split}.conll.gz") for split in SPLITS[:2])
    train.write_text("\n\n".join(x for n, x in enumerate(given) if n // 100 % 2 == 0) + "\n")
    dev.write_text("\n\n".join([*(x for n, x in enumerate(given) if n // 100 % 2), *held_out]) + "\n")

    def score(name: str, model: Pretrained) -> None:
        settings = FAST | {"eval.every_steps": 10_000, "data.seq_len": 256, "text.allow_unknown": True}
        options = {"train": train, "dev": dev, "lr": 3e-4, "epochs": 8, "overrides": settings}
        result = bert_jax.finetune("tag", model, out=out / "tuned" / name, **options)
        print(f"{name}: F1 {result.metrics['f1']:.3f}", flush=True)

    base = with_layers(read_model(MINILM), LAYERS)
    score("unadapted", base)
    for change in ["", *changes]:
        name, settings = (
            change or "default",
            ["train.steps=730", "train.phases=[]", *filter(None, change.split("+"))],
        )
        run = bert_jax.adapt(MINILM, data=text, out=out / name, layers=LAYERS, overrides=settings)
        print(f"{name}: held-out loss {run.metrics['eval_mlm_loss']:.3f}", flush=True)
        score(name, model := read_model(run))
        start = with_fitted_tokenizer(base, model.tokenizer).params
        halfway = {key: (x + start.get(key, x)) / 2 for key, x in model.params.items()}
        score(f"{name}-halfway", dataclasses.replace(model, params=halfway))


def test(data: Path, out: Path, arguments: argparse.Namespace) -> None:
    name = f"{arguments.suite}-{arguments.model.rpartition('/')[2]}-{arguments.hours:g}"
    text = write_text(arguments.suite, data, out)
    run = bert_jax.adapt(arguments.model, data=text, out=out / name, hours=arguments.hours)
    print(run.outcome, run.against_init, sep="\n", flush=True)
    suite = {
        name: {
            "task": task,
            "train": str(data / files.format("train")),
            "dev": str(data / files.format("test")),
        }
        for name, (task, files) in SUITES[arguments.suite].items()
        if name in (arguments.tasks or [name])
    }
    (file := out / f"{arguments.suite}.yaml").write_text(json.dumps(suite))
    models, folder = [run, arguments.model, *arguments.beside], out / f"{arguments.suite}-tuned"
    print(
        comparison_table(
            bert_jax.compare(models, suite=file, out=folder, seeds=arguments.seeds, overrides=FAST)
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("ablate").add_argument("changes", nargs="*")
    testing = commands.add_parser("test")
    testing.add_argument("suite", choices=SUITES)
    testing.add_argument("model")
    testing.add_argument("--hours", type=float, default=1.0)
    testing.add_argument("--seeds", type=int, default=3)
    testing.add_argument("--tasks", nargs="+", default=[])
    testing.add_argument("--beside", nargs="+", default=[], metavar="MODEL", help="others to fine-tune")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    data, out = arguments.data.resolve(), arguments.out
    out.mkdir(parents=True, exist_ok=True)
    if arguments.command == "ablate":
        ablate(data, out, arguments.changes)
    else:
        test(data, out, arguments)


if __name__ == "__main__":
    main()
