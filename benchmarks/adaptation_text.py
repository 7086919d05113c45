"""Writes the text that `adaptation.py` and the tutorial adapt on, as JSON Lines.

    python benchmarks/adaptation_text.py DATA yoruba yoruba.jsonl

DATA is the test data's folder. Text that shares eight words in a row with a sentence that will be scored is
left out, accents and case aside. For Yoruba those are all the sentences of the names task.
"""

import argparse
import csv
import gzip
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

SPLITS = "train", "dev", "test"
LINES_IN_A_DOCUMENT = 20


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


TEXTS = {"yoruba": yoruba_text, "biomedical": biomedical_text}


def write_text(name: str, data: Path, file: Path) -> None:
    file.write_text("".join(json.dumps({"text": x}, ensure_ascii=False) + "\n" for x in TEXTS[name](data)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("name", choices=TEXTS)
    parser.add_argument("file", type=Path)
    write_text(**vars(parser.parse_args()))
