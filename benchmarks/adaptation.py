"""Adapts a model with one change at a time, and fine-tunes each result beside the unadapted model.

    python benchmarks/adaptation.py DATA --out FOLDER ablate yoruba adapt.vocabulary=trim train.layers_wait=0
    python benchmarks/adaptation.py DATA --out FOLDER ablate biomedical objective.pairs=none
    python benchmarks/adaptation.py DATA --out FOLDER test yoruba MODEL --beside OTHER

DATA is the test data's folder, and `adaptation_text.py` makes the text. The runs stay in FOLDER, and resume.

`ablate` chooses the recipe, and never scores a test set. A change is KEY=VALUE, or several joined by +. Each
arm is also scored halfway between its weights and those that it began from. So that an arm takes minutes:

- For Yoruba it trains the lowest three layers of the multilingual MiniLM for 730 steps, with no long rows. It
  fine-tunes on every other hundred of the 2,171 training sentences, and scores the last step on the rest and
  the dev set together, since the 305 dev sentences alone are too few to tell arms apart.
- For biomedical text it trains BERT-Tiny for 3,130 steps, and scores the best epoch on the two dev sets.

The manual's table came from these steps before this script held them, and its rows 6 to 8 from changes to
the code.

`test` adapts with the defaults, and scores the test sets with `compare`. The news task reads only headlines,
since whole articles take hours to fine-tune on a CPU. A model for --beside fine-tunes sooner once
`bert-jax vocabulary --trim` has fitted it to the tasks' text, since most of its weights are embeddings.
"""

import argparse
import dataclasses
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from adaptation_text import sentences_of, write_text

import bert_jax
from bert_jax.cli.finetuning import comparison_table
from bert_jax.interop.loading import read_model
from bert_jax.pretrained import Pretrained
from bert_jax.transforms.layers import with_layers
from bert_jax.transforms.vocabulary import with_fitted_tokenizer


class Task(NamedTuple):
    kind: str
    files: str
    settings: tuple[str, ...] = ()


class Trial(NamedTuple):
    model: str
    layers: int
    settings: tuple[str, ...]


SUITES = {
    "yoruba": {
        "ner": Task("tag", "yoruba/ner/{}.conll.gz"),
        "news": Task(
            "classify", "yoruba/news/{}.tsv.gz", ("task.text_column=headline", "task.label_column=category")
        ),
    },
    "biomedical": {
        "chemprot": Task("classify", "chemprot/{}.jsonl.gz"),
        "ncbi-disease": Task("tag", "ncbi-disease/{}.conll.gz"),
    },
}
TRIALS = {
    "yoruba": Trial(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        3,
        ("train.steps=730", "train.phases=[]"),
    ),
    "biomedical": Trial("google/bert_uncased_L-2_H-128_A-2", 2, ("train.steps=3130",)),
}
FAST = {"speed.precision": "bfloat16"}


def dev_tasks(suite: str, data: Path, out: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each one's name, and the arguments of `finetune`."""
    if suite == "biomedical":
        for name, task in SUITES[suite].items():
            files = {split: data / task.files.format(split) for split in ("train", "dev")}
            yield name, {"task": task.kind, "overrides": FAST} | files
        return
    given, held_out = (sentences_of(data / f"yoruba/ner/{split}.conll.gz") for split in ("train", "dev"))
    train, dev = out / "few.conll", out / "rest.conll"
    train.write_text("\n\n".join(x for n, x in enumerate(given) if n // 100 % 2 == 0) + "\n")
    dev.write_text("\n\n".join([*(x for n, x in enumerate(given) if n // 100 % 2), *held_out]) + "\n")
    settings = FAST | {"eval.every_steps": 10_000, "data.seq_len": 256, "text.allow_unknown": True}
    settings |= {"train.batch_size": 32}
    yield "ner", {"task": "tag", "train": train, "dev": dev, "lr": 3e-4, "epochs": 8, "overrides": settings}


def ablate(arguments: argparse.Namespace, text: Path) -> None:
    trial, out = TRIALS[arguments.suite], arguments.out / arguments.suite
    tasks = dict(dev_tasks(arguments.suite, arguments.data, arguments.out))

    def score(name: str, model: Pretrained) -> None:
        for task, options in tasks.items():
            result = bert_jax.finetune(init=model, out=out / task / name, **options)
            print(f"{name}: {task} {result.metric} {result.metrics[result.metric]:.3f}", flush=True)

    base = with_layers(read_model(trial.model), trial.layers)
    score("unadapted", base)
    for change in ["", *arguments.changes]:
        name, settings = change or "default", [*trial.settings, *filter(None, change.split("+"))]
        run = bert_jax.adapt(trial.model, data=text, out=out / name, layers=trial.layers, overrides=settings)
        print(f"{name}: held-out loss {run.metrics['eval_mlm_loss']:.3f}", flush=True)
        score(name, model := read_model(run))
        start = with_fitted_tokenizer(base, model.tokenizer).params
        halfway = {key: (x + start.get(key, x)) / 2 for key, x in model.params.items()}
        score(f"{name}-halfway", dataclasses.replace(model, params=halfway))


def test(arguments: argparse.Namespace, text: Path) -> None:
    data, out = arguments.data, arguments.out
    folder = out / f"{arguments.suite}-{arguments.model.rpartition('/')[2]}-{arguments.hours:g}"
    run = bert_jax.adapt(arguments.model, data=text, out=folder, hours=arguments.hours)
    print(run.outcome, run.against_init, sep="\n", flush=True)
    suite = {
        name: {
            "task": task.kind,
            "train": str(data / task.files.format("train")),
            "dev": str(data / task.files.format("test")),
            "set": task.settings,
        }
        for name, task in SUITES[arguments.suite].items()
        if name in (arguments.tasks or [name])
    }
    (file := out / f"{arguments.suite}.yaml").write_text(json.dumps(suite))
    comparison = bert_jax.compare(
        [run, arguments.model, *arguments.beside],
        suite=file,
        out=out / f"{arguments.suite}-tuned",
        seeds=arguments.seeds,
        random_weights=False,
        overrides=FAST,
    )
    print(comparison_table(comparison))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--out", type=Path, required=True)
    commands = parser.add_subparsers(dest="command", required=True)
    ablating = commands.add_parser("ablate")
    ablating.add_argument("suite", choices=SUITES)
    ablating.add_argument("changes", nargs="*")
    testing = commands.add_parser("test")
    testing.add_argument("suite", choices=SUITES)
    testing.add_argument("model")
    testing.add_argument("--hours", type=float, default=1.0)
    testing.add_argument("--seeds", type=int, default=3)
    testing.add_argument("--tasks", nargs="+", default=[])
    testing.add_argument("--beside", nargs="+", default=[], metavar="MODEL", help="others to fine-tune")
    arguments = parser.parse_args()
    logging.getLogger("bert_jax").setLevel(logging.INFO)
    logging.basicConfig(format="%(message)s", force=True)  # Importing Orbax has set a format already.
    arguments.out.mkdir(parents=True, exist_ok=True)
    if not (text := arguments.out / f"{arguments.suite}.jsonl").exists():
        write_text(arguments.suite, arguments.data, text)
    (ablate if arguments.command == "ablate" else test)(arguments, text)


if __name__ == "__main__":
    main()
