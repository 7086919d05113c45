"""Labelled files, as people save them."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from bert_jax import InputError
from bert_jax.config import Config, TaskConfig
from bert_jax.tasks.task import task_named

ROWS = [
    ('He said "no, thanks" twice.', "bad"),
    ("A café; très bien indeed", "good"),
    ("It was not so bad", "good"),
]
RECORDS = [{"id": n, "review": text, "label": label} for n, (text, label) in enumerate(ROWS)]
WORDS, TAGS = ("Ada", "Byron", "#", "wrote"), ["B-PER", "I-PER", "O", "O"]
CONTEXT = "The red boat is by the red shed."


@pytest.fixture
def read(tmp_path):
    def read(task, name, content, labelled=True, **settings):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return examples_in(task, tmp_path / name, labelled, **settings)

    return read


def examples_in(task, path, labelled=True, **settings):
    reader = task_named(task).data.reader(Config(task=TaskConfig(**settings)), labelled=labelled)
    return [(example.parts, example.label) for example in reader(path)]


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def parquet(records, metadata=None):
    content = pa.Table.from_pylist(records).replace_schema_metadata(metadata)
    pyarrow.parquet.write_table(content, written := io.BytesIO())
    return written.getvalue()


CLASS_NAMES = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["bad", "good"]}}}}
FORMS = {
    "plain.csv": table([("review", "label"), *ROWS]),
    "excel.csv": table([("Reviews of 2024", ""), ("", ""), ("Review", "Label"), *ROWS], delimiter=";").encode(
        "utf-8-sig"
    ),
    "unicode.txt": table([("review", "label"), *ROWS], delimiter="\t").encode("utf-16"),
    "bare quotes.tsv": "sentence\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "with index.csv": table(
        [("", "verdict", "what they wrote"), *((n, b, a) for n, (a, b) in enumerate(ROWS))]
    ),
    "lines.jsonl.gz": gzip.compress("\n".join(map(json.dumps, RECORDS)).encode()),
    "array.json": json.dumps(RECORDS, indent=2),
    "columns.json": json.dumps({key: {str(r["id"]): r[key] for r in RECORDS} for key in RECORDS[0]}),
    "plain.parquet": parquet(RECORDS),
    "datasets.parquet": parquet(
        [r | {"label": int(r["label"] == "good")} for r in RECORDS], {"huggingface": json.dumps(CLASS_NAMES)}
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_examples(read, name):
    assert read("classify", name, FORMS[name]) == [((text,), label) for text, label in ROWS]


def test_columns_can_be_set_and_a_decimal_comma_is_a_point(read):
    content = "a;b;c;d\nred boat;blue boat;4,5;x\nred cart;old owl;0;y\n"
    settings = {"text_column": "b", "second_column": "a", "label_column": "c"}
    assert read("regress", "pairs.csv", content, **settings)[0] == (("blue boat", "red boat"), 4.5)


@pytest.mark.parametrize(
    ("task", "name", "content", "message"),
    [
        ("classify", "a.csv", "text,label\nThe red boat,1\nThe blue boat,\n", "line 3.* nothing in `label`"),
        (
            "classify",
            "a.csv",
            "text,x,z\nThe red boat,1,2\n",
            "task.label_column to one of: `text`, `x`, `z`",
        ),
        ("classify", "a.csv", "text,label\n", "holds no examples"),
        ("classify", "a.csv", "text,label,label\nThe red boat,1,2\n", "two `label` columns"),
        ("regress", "a.tsv", "text\tscore\nThe red boat\t1,234\n", "line 2.* two meanings"),
        ("regress", "a.tsv", "text\tscore\nThe red boat\tgood\n", "--task classify"),
        ("tag", "a.conll", "Ada\tB-PER\nwrote\n", "line 2.* 1 column"),
        ("tag", "a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}\n', "2 words and 1 tags"),
        (
            "qa",
            "a.jsonl",
            '{"question": "?", "context": "A boat.", "answer": "cart"}\n',
            "not in its context",
        ),
    ],
)
def test_bad_files_are_refused_with_the_place_and_the_fix(read, task, name, content, message):
    with pytest.raises(InputError, match=message):
        read(task, name, content)


def lines(form):
    return "".join(
        form.format(n=n + 1, word=w, tag=t) for n, (w, t) in enumerate(zip(WORDS, TAGS, strict=True))
    )


TAGGED = {
    "two columns.conll": (lines("{word}\t{tag}\r\n") + "\t\r\n") * 2,
    "conll2003.txt": "-DOCSTART- -X- -X- O\n\n" + (lines("{word} NN I-NP {tag}\n") + "\n") * 2,
    "ud.conllu": (
        "# text = Ada\n1-2\tAB"
        + "\t_" * 8
        + "\n"
        + lines("{n}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n")
        + "4.1\tx"
        + "\t_" * 8
        + "\n\n"
    )
    * 2,
    "lists.jsonl": (json.dumps({"tokens": WORDS, "ner_tags": TAGS}) + "\n") * 2,
    "lists in cells.csv": table([("tokens", "tags"), *[(list(WORDS), TAGS)] * 2]),
    "a word a row.csv": "sentence_id,word,tag\n" + lines("1,{word},{tag}\n") + lines("2,{word},{tag}\n"),
}


@pytest.mark.parametrize("name", TAGGED)
def test_every_form_of_tagged_text_gives_the_same_sentences(read, name):
    assert read("tag", name, TAGGED[name]) == [(WORDS, TAGS)] * 2


ASKED = [
    {"question": "Which shed?", "answers": [{"text": "red", "answer_start": 23}]},
    {"question": "Who?", "answers": []},
]
QUESTIONS = {
    "squad.json": json.dumps(
        {"version": "2", "data": [{"paragraphs": [{"context": CONTEXT, "qas": ASKED}]}]}
    ),
    "datasets.jsonl": "\n".join(
        json.dumps({"question": q, "context": CONTEXT, "answers": {"text": texts, "answer_start": starts}})
        for q, texts, starts in [("Which shed?", ["red"], [23]), ("Who?", [], [])]
    ),
    "shifted.csv": table(
        [
            ("question", "context", "answer", "answer_start"),
            ("Which shed?", CONTEXT, "red", 25),
            ("Who?", CONTEXT, "", ""),
        ]
    ),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_every_form_of_questions_gives_the_same_answers(read, name):
    expected = [(("Which shed?", CONTEXT), [("red", 23)]), (("Who?", CONTEXT), [])]
    assert read("qa", name, QUESTIONS[name]) == expected


def test_a_blank_line_is_an_input_too_so_that_results_line_up(read):
    examples = read("classify", "a.txt", "One, two\n\nThree\n", labelled=False)
    assert [parts for parts, _ in examples] == [("One, two",), ("",), ("Three",)]


@pytest.mark.parametrize(
    ("task", "name", "count", "parts"),
    [
        ("classify", "glue/SST-2/dev.tsv", 872, 1),
        ("classify", "glue/MRPC/train.tsv", 3668, 2),
        ("regress", "glue/STS-B/train.tsv", 5749, 2),
        ("regress", "glue/STS-B/dev.tsv", 1500, 2),
        ("tag", "tagging/wnut17/wnut17train.conll", 3394, None),
        ("tag", "tagging/wnut17/emerging.test.annotated", 1287, None),
        ("tag", "tagging/ud_ewt/en_ewt-ud-dev.conllu", 2001, None),
    ],
)
def test_the_benchmarks_own_files_are_read_whole(real_data, task, name, count, parts):
    examples = examples_in(task, real_data / name)
    assert len(examples) == count
    assert all(len(texts) == (parts or len(label)) for texts, label in examples)
