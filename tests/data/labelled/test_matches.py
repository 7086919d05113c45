import json
import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax import InputError
from bert_jax.config import Config, load_config
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.data.labelled.examples import Example
from bert_jax.data.labelled.match_reader import DOCUMENT, PAIR
from bert_jax.data.labelled.matches import Matches, read_matches
from bert_jax.tasks.finetuning.embed.epochs import PairEpochs
from bert_jax.tasks.finetuning.embed.pairs import chunks_of, pairs_of
from tests.support import CLS, SEP, numbered_tokenizer

ROWS = [
    (f"who sold boat {n}", f"The miller sold boat {n}.", f"A cart, number {n}, is red.") for n in range(8)
]
PAIRS, TOKENIZER = [row[:2] for row in ROWS], numbered_tokenizer(200)


def read(data, *settings):
    return read_matches(load_config(Config(), settings), data, "--train", "train")


def named(names, rows):
    return [dict(zip(names, row, strict=False)) for row in rows]


def parts(matches):
    return [example.parts for example in matches.examples]


@pytest.mark.parametrize(
    "names",
    [
        ("anchor", "positive"),
        ("Question", "Answer"),
        ("query", "text"),
        ("sentence1", "sentence2"),
        ("headline", "story"),
        ("anchor", "positive", "negative"),
        ("query", "pos", "Hard Negative 1"),
    ],
)
def test_pairs_and_triplets_are_found_by_their_names(names):
    assert parts(read(named(names, ROWS))) == [row[: len(names)] for row in ROWS]


@pytest.mark.parametrize("columns", [2, 3])
def test_a_file_with_no_header_is_read_in_order(tmp_path, columns):
    (file := tmp_path / "rows.tsv").write_text("".join("\t".join(row[:columns]) + "\n" for row in ROWS))
    assert parts(read(file)) == [row[:columns] for row in ROWS]


def test_cells_may_list_their_texts():
    records = [{"query": "which one", "pos": ["a boat", "a ship"], "neg": ["a cart", "", "a dog"]}]
    assert parts(read(records)) == [("which one", x, "a cart", "a dog") for x in ("a boat", "a ship")]


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        (("entailment", "Contradiction", "neutral", "-"), ()),
        ((0, 2, 1, -1), ["task.labels=[entailment,neutral,contradiction]"]),
        (("yes", "no", "maybe", "maybe"), ["task.unlabelled=maybe"]),
    ],
)
def test_a_contradiction_is_the_hard_negative_of_its_premise(labels, settings, caplog):
    rows = [
        row
        for query, yes, no in ROWS
        for row in zip([query] * 4, (yes, no, "It may be so.", "Nobody knows that."), labels, strict=True)
    ]
    with caplog.at_level(logging.INFO):
        assert parts(read(named(("premise", "hypothesis", "label"), rows), *settings)) == ROWS
    assert "16 that are neutral or have no label" in caplog.text


def test_numbers_are_scores_unless_they_could_be_classes():
    rows = [(*pair, n % 3) for n, pair in enumerate(PAIRS)]
    scored = read(named(("sentence1", "sentence2", "score"), rows))
    assert (scored.kind, [x.label for x in scored.examples]) == ("scored", [row[2] for row in rows])
    with pytest.raises(InputError, match="may be classes or scores"):
        read(named(("premise", "hypothesis", "label"), rows))
    negative = [(*pair, (-1.0, 0.0, 1.0, 0.5)[n % 4]) for n, pair in enumerate(PAIRS)]
    assert [x.label for x in read(named(("text1", "text2", "score"), negative)).examples] == [
        row[2] for row in negative
    ]


def test_a_column_that_may_be_a_label_is_not_passed_over():
    records = named(("query", "passage", "clicked"), [(*pair, n % 2) for n, pair in enumerate(PAIRS)])
    with pytest.raises(InputError, match="`clicked`, which may say which pairs match"):
        read(records)
    assert parts(read(records, "task.label_column=clicked")) == PAIRS[1::2]
    assert parts(read(records, "task.label_column=none")) == PAIRS


def test_documents_are_a_corpus(tmp_path):
    titled = read(named(("title", "text"), PAIRS))
    assert (titled.kind, parts(titled)) == ("corpus", PAIRS)
    (file := tmp_path / "corpus.txt").write_text("\n\n".join("\n".join(row[1:]) for row in ROWS))
    assert [text.split() for _, text in parts(read(file))] == [" ".join(row[1:]).split() for row in ROWS]


def test_a_collection_gives_its_judged_pairs_and_all_its_passages(tmp_path):
    for name, column in (("queries", 0), ("corpus", 1)):
        lines = (json.dumps({"_id": str(n), "text": row[column]}) for n, row in enumerate(ROWS))
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/train.tsv").write_text("query-id\tcorpus-id\tscore\n0\t0\t2\n0\t5\t0\n1\t1\t1\n")
    matches = read(tmp_path)
    assert parts(matches) == [(*PAIRS[0], ROWS[5][1]), PAIRS[1]]
    assert len(matches.passages) == 8
    assert sorted(grade for own in matches.as_collection().qrels.values() for grade in own.values()) == [1, 2]


def test_bad_records_are_refused_by_their_place():
    with pytest.raises(InputError, match=r"2.* has nothing in `positive`"):
        read(named(("anchor", "positive"), [PAIRS[0], ("why so", " ")]))
    with pytest.raises(InputError, match="has the label `sport`"):
        read(named(("query", "passage", "category"), [(*pair, "sport") for pair in PAIRS]))


@given(st.lists(st.integers(1, 300), min_size=1, max_size=5))
def test_a_cloze_query_is_taken_out_of_its_passage(lengths):
    texts = [" ".join(f"d{n}w{word}" for word in range(length)) for n, length in enumerate(lengths)]
    documents, queries, qrels = Matches("corpus", [Example("", ("", x)) for x in texts]).as_collection()
    for row, document in documents.items():
        asked = [word for id_, x in queries.items() if row in qrels[id_] for word in x.parts[0].split()]
        rest = document.parts[0].split()
        assert sorted({*asked, *rest}) == sorted(texts[int(row)].split())
        assert asked
        assert len(asked) + len(rest) == max(lengths[int(row)], 2)


def batches(examples, batch_size, epochs=1, embedder=None):
    """For each query of each batch: its ids, those of its positive, and those of its negatives."""
    chunks = chunks_of(examples, embedder or EmbedderConfig(), TOKENIZER, 128)
    steps = epochs * -(-len(examples) // batch_size)
    made = PairEpochs(*pairs_of(examples, chunks), batch_size, 0, steps)
    for step, members in enumerate(made.members(0, steps)):
        batch = made.batch(members, step, made.most_rows(steps), typed=False)

        def ids(slot, tokens=batch.tokens):
            row, segment = divmod(slot, made.shape.slots)
            return tuple(tokens.ids[row, tokens.segment_ids[row] == segment + 1].tolist())

        passages = [ids(slot) for slot in batch.passage_slots.ravel()[: made.shape.passages]]
        for n in np.flatnonzero(batch.weights):
            target, allowed = batch.targets.flat[n], batch.candidates.reshape(-1, len(passages))[n]
            assert allowed[target]
            negatives = [passages[x] for x in np.flatnonzero(allowed) if x != target]
            yield ids(batch.query_slots.flat[n]), passages[target], negatives


@given(st.lists(st.lists(st.integers(5, 14), min_size=2, max_size=4), min_size=1, max_size=30))
def test_a_query_meets_every_passage_of_its_batch_but_those_that_it_matches(rows):
    examples = [Example("", tuple(f"w{n}" for n in row), PAIR) for row in rows]
    seen = []
    for query, positive, negatives in batches(examples, len(rows)):
        known = {query[1]} | {n for row in rows if query[1] in row[:2] for n in row[:2]}
        assert sorted(x[1] for x in negatives) == sorted(n for x in rows for n in x[1:] if n not in known)
        seen.append([query[1], positive[1]])
    assert sorted(seen) == sorted(row[:2] for row in rows)


def test_crops_come_from_their_passage_and_differ_between_epochs():
    texts = [" ".join(f"w{n}" for n in range(start, start + 90)) for start in (10, 100, 100)]
    examples = [
        Example("", (title, text), DOCUMENT) for title, text in zip(("w7", "", ""), texts, strict=True)
    ]
    found = list(
        batches(examples, 3, epochs=4, embedder=EmbedderConfig(prompts={"query": "w5 ", "document": "w6 "}))
    )
    for query, positive, negatives in found:
        assert (query[:2], positive[:2], query[-1]) == ((CLS, 5), (CLS, 6), SEP)
        assert list(query[2:-1]) == sorted({*query[2:-1]} & {*positive[2:-1]})
        assert negatives
        assert positive not in negatives
    queries = [query for query, *_ in found]
    assert queries.count((CLS, 5, 7, SEP)) == 4
    assert len(set(queries)) == len(queries) - 3
