"""One reader finds a table's separator, quoting and header, for a corpus and for labelled data alike."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax.config import TextConfig
from bert_jax.data.readers import ReadContext, find_sources, tables
from bert_jax.data.readers.earlier_rules import earlier_rules
from bert_jax.errors import InputError
from tests.data.readers.random_tables import random_table

PROSE = "The red boat left the harbour at dawn and came back empty"
TEXTS = st.lists(st.text(' ,;|\t\n"a', max_size=9).map(lambda odd: f"{PROSE}{odd}."), min_size=2, max_size=5)


def records(folder, name, content, **settings):
    (folder / name).write_bytes(content.encode())
    (source,) = find_sources([str(folder / name)])
    context = ReadContext(TextConfig(**settings))
    return [record for *_, record in tables.read_table(source, context, tables.text_records)]


@given(
    TEXTS,
    st.sampled_from(",\t;|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([[], [["Our boats"], []], [["Our boats", "", ""]], [["Made by", "Anna"]]]),
    st.sampled_from(["text", "review"]),
)
def test_both_uses_read_what_the_csv_module_wrote(read, texts, separator, quoting, titles, column):
    expected = [{"id": str(n), column: text, "label": "good"} for n, text in enumerate(texts)]
    writer = csv.writer(written := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerows([*titles, expected[0], *(record.values() for record in expected)])
    assert records(read.folder, "a.csv", written.getvalue()) == expected
    assert read(read.folder / "a.csv") == texts


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.csv", "id,text,What the reader made of it\n1,Fast boat,good\n", [["1", "Fast boat", "good"]]),
        ("a.txt", "id,text\n1,Fast boat\n", [["1", "Fast boat"]]),
        ("a.txt", "Our boats\n\nNo;review\n1;Fast boat\n2;It sank\n", [["1", "Fast boat"], ["2", "It sank"]]),
        ("a.txt", "Fast boat,1\nIt sank,0\nWet,0\n", [["Fast boat", "1"], ["It sank", "0"], ["Wet", "0"]]),
        ("a.csv", "How did you like our ferry?,Sentiment\nFast boat,good\n", [["Fast boat", "good"]]),
        (
            "a.csv",
            "No,What they told us,Mark given by the crew\n1,Fast boat,good\n",
            [["1", "Fast boat", "good"]],
        ),
        (
            "a.csv",
            "Made by,Anna\nEindruck,Sterne\nFast boat,5\nIt sank,1\n",
            [["Fast boat", "5"], ["It sank", "1"]],
        ),
        ("a.csv", "Made by,Anna\nreview,mark\nFast boat,good\n", [["Fast boat", "good"]]),
        ("a.csv", "Our boats,\n,\nFast boat,1\nIt sank,0\n", [["Fast boat", "1"], ["It sank", "0"]]),
        ("a.csv", "A fast boat;4,5\nIt sank;1,5\n", [["A fast boat", "4,5"], ["It sank", "1,5"]]),
        (
            "a.csv",
            "It left.\nIt sank, sadly.\nNo, it did not.\n",
            [["It left."], ["It sank, sadly."], ["No, it did not."]],
        ),
        ("a.csv", "text,0,1\nFast boat,0,1\nIt sank,1,1\n", [["Fast boat", "0", "1"], ["It sank", "1", "1"]]),
        ("a.csv", "review\nFast, red\nSlow, blue\n", [["Fast, red"], ["Slow, blue"]]),
        ("a.csv", 'text\nFast boat\n""\n\nIt sank\n', [["Fast boat"], [""], ["It sank"]]),
        ("a.csv", 'text,n\n"Dear crew,\nthanks",1\nNo,0\n', [["Dear crew,\nthanks", "1"], ["No", "0"]]),
        ("a.csv", "评论,标签\n这艘船又快又稳我们很喜欢,好\n", [["这艘船又快又稳我们很喜欢", "好"]]),
        ("a.txt", "Fast boat, red sail\nIt sank, sadly\n", [["Fast boat, red sail"], ["It sank, sadly"]]),
        ("a.csv", "text\nFast boat, red sail\nIt sank\n", [["Fast boat, red sail"], ["It sank"]]),
        (
            "a.csv",
            "review,label\nFast boat,good,\nIt sank,bad,\n",
            [["Fast boat", "good"], ["It sank", "bad"]],
        ),
        ("a.csv", "0,1\n0,Fast boat\n", [["0", "Fast boat"]]),
        ("a.csv", 'id,"Your\nview"\n1,Fast boat\n', [["1", "Fast boat"]]),
        ("a.csv", "Fast boat,good\ntext,good\n", [["Fast boat", "good"], ["text", "good"]]),
        ("a.tsv", '"Stop," he said\t1\nIt sank\t0\n', [['"Stop," he said', "1"], ["It sank", "0"]]),
        ("a.tsv", 'A\t1\n"B\t0\nC\t1\nD"\t0\n', [["A", "1"], ['"B', "0"], ["C", "1"], ['D"', "0"]]),
        ("a.tsv", 'text\tn\n"A\nB"\t1\n"C ""D"""\t0\n', [["A\nB", "1"], ['C "D"', "0"]]),
    ],
)
def test_no_row_is_lost_and_no_header_becomes_a_row(tmp_path, name, content, rows):
    assert [list(record.values()) for record in records(tmp_path, name, content)] == rows


@pytest.mark.parametrize(
    ("content", "cause", "settings", "rows"),
    [
        ("fast boat\nit leaked all the way\nfine day\n", "text.header=false", {"header": False}, 3),
        ("fast boat\nit leaked all the way\nfine day\n", "text.header=true", {"header": True}, 2),
        ("Made by,Anna\nEindruck,Urteil\nIt leaked all the way,bad\n", "text.header=2", {"header": 2}, 1),
        (
            "Our boats,\nIt leaked all the way,0\nFast boat,1\n",
            "title or data.*text.header=false",
            {"header": False},
            3,
        ),
        (
            "It leaked all the way.,a;b\nFast boat.,a;c\n",
            "text.delimiter=semicolon or =comma",
            {"delimiter": "comma"},
            2,
        ),
        (
            'text,n\nA,1\n"B,0\nC,1\nD",0\nE,1\n',
            "line 3, .*line 5.*text.quoting=false",
            {"quoting": False},
            5,
        ),
        ('text,n\nA,1\n"B,0\nC,1\nD",0\nE,1\n', "text.quoting=true", {"quoting": True}, 3),
        ('text,n\n"Stop" he said,1\nNo,0\n', "line 2, .*text.quoting=false", {"quoting": False}, 2),
    ],
)
def test_an_ambiguous_table_is_refused_and_the_setting_that_is_named_reads_it(
    tmp_path, content, cause, settings, rows
):
    with pytest.raises(InputError, match=cause):
        records(tmp_path, "a.csv", content)
    assert len(records(tmp_path, "a.csv", content, **settings)) == rows


def test_a_text_file_with_columns_below_a_title_asks_for_its_header(tmp_path):
    content = "Our boats\nrot;klein\nblau;schnell\nalt;langsam\n"
    with pytest.raises(InputError, match=r"line 2, could be a header or data.*text\.header=true"):
        records(tmp_path, "a.txt", content)
    assert records(tmp_path, "a.txt", content, header=True)[0] == {"rot": "blau", "klein": "schnell"}
    with earlier_rules():
        assert records(tmp_path, "a.txt", content) == [{"text": line} for line in content.splitlines()]


def test_stray_quotes_past_the_inspected_head_lose_no_rows(tmp_path):
    content = "text\tn\n" + f"{PROSE * 20}\t1\n" * 1000 + '"B\t0\nC\t1\nD"\t0\n'
    with pytest.raises(InputError, match=r"line 1002, .*text\.quoting=false"):
        records(tmp_path, "a.tsv", content)


def test_any_character_can_be_the_delimiter(tmp_path):
    assert records(tmp_path, "a.dat", "text^n\nA, b^1\n", delimiter="^") == [{"text": "A, b", "n": "1"}]


@pytest.mark.parametrize("count", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_random_tables_read_back_equal_or_are_refused_with_the_setting(tmp_path, count):
    refusals = []
    for table in map(random_table, range(count)):
        try:
            found = records(tmp_path, table.name, table.content)
        except InputError as error:
            refusals.append(str(error))
        else:
            assert [list(record.values()) for record in found] == table.rows, table.content
    assert all("text.header=" in refusal for refusal in refusals)
    assert len(refusals) <= 0.06 * count


def test_a_corpus_can_come_from_a_table_with_no_header(read, caplog):
    assert read.file("a.csv", f"1,{PROSE}\n2,{PROSE} too\n") == [PROSE, f"{PROSE} too"]
    assert read.file("a.txt", f"{PROSE}\t1\n{PROSE}\t0\n") == [f"{PROSE}\t1", f"{PROSE}\t0"]
    assert "set text.header=false" in caplog.text
    assert read.file("a.txt", f"{PROSE}\t1\n{PROSE}\t0\n", header=False) == [PROSE] * 2
