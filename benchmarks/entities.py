"""The entities that `predict` finds in raw sentences, beside those of transformers' pipeline.

    python benchmarks/entities.py dslim/bert-base-NER tagging/ud_ewt/en_ewt-ud-dev.conllu

The sentences are the `# text =` lines of the file, evenly spaced. An entity is its type and its characters.

The pipeline has `aggregation_strategy="first"`.
"""

import argparse
from pathlib import Path

import bert_jax

PREFIX = "# text = "


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    parser.add_argument("--sentences", type=int, default=400)
    arguments = parser.parse_args()
    from transformers import pipeline

    lines = [x.removeprefix(PREFIX) for x in arguments.file.read_text().split("\n") if x.startswith(PREFIX)]
    texts = sorted(lines[:: max(len(lines) // arguments.sentences, 1)][: arguments.sentences], key=len)
    ours = [
        {(e["type"], e["char_start"], e["char_end"]) for e in prediction["entities"]}
        for prediction in bert_jax.predict(arguments.model, texts)
    ]
    tagger = pipeline("token-classification", arguments.model, aggregation_strategy="first")
    theirs = [{(e["entity_group"], e["start"], e["end"]) for e in x} for x in tagger(texts, batch_size=16)]
    for text, own, other in zip(texts, ours, theirs, strict=True):
        if own != other:
            print(f"{text}\n  only ours: {sorted(own - other)}\n  only theirs: {sorted(other - own)}")
    shared, same = sum(map(len, map(set.intersection, ours, theirs))), sum(map(set.__eq__, ours, theirs))
    print(f"{same:,} of {len(texts):,} sentences have the same entities.")
    print(f"Entities: {sum(map(len, ours)):,} ours, {sum(map(len, theirs)):,} theirs, {shared:,} in both.")


if __name__ == "__main__":
    main()
