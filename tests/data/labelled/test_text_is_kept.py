"""What a reader gives is what the file holds, or it says what it would lose and how to go on."""

import csv
import json
import re
import zipfile

import datasets
import openpyxl
import pytest

from bert_jax import InputError
from bert_jax.config import Config, load_config
from bert_jax.data.labelled.beir import find_collection
from bert_jax.data.labelled.labels import LabelIds, distinct_classes, unlabelled_marks
from bert_jax.data.labelled.match_reader import MatchReader
from bert_jax.data.labelled.passages import TextReader
from bert_jax.data.labelled.reading import Reader
from bert_jax.data.readers import ReadContext, find_sources, read_documents, read_lines
from bert_jax.data.readers.earlier_rules import earlier_rules
from bert_jax.tasks.finetuning.multilabel import LabelSetReader
from bert_jax.tasks.finetuning.seq2seq.reading import ParallelReader

THINGS = "kettle", "ladder", "lantern", "saddle"
ASKED = [f"who mended the {thing}" for thing in THINGS]
TOLD = [f"The smith mended the {thing} before the fair." for thing in THINGS]
OTHER = [f"A pedlar once sold us a {thing} that leaked." for thing in THINGS]
MARKS = ["good", "bad", "good", "bad"]


@pytest.fixture
def file(tmp_path):
    def write(name, content=None, **columns):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        rows = list(zip(*columns.values(), strict=True))
        if content is not None:
            path.write_bytes(content.encode())
        elif name.endswith(".jsonl"):
            path.write_text("".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows))
        else:
            with path.open("w", newline="") as stream:
                csv.writer(stream).writerows([columns, *rows])
        return path

    return write


def read(reader, data, *settings, labelled=True, **fields):
    examples = reader(load_config(Config(), settings), labelled, **fields)(data)
    return [(*x.parts, x.label) if labelled else " | ".join(x.parts) for x in examples]


def inputs(data, *settings, reader=Reader, **fields):
    return read(reader, data, *settings, labelled=False, **fields)


def documents(path, *settings):
    (source,) = find_sources([str(path)])
    return list(read_documents(source, ReadContext(load_config(Config(), settings).text, logged=set())))


def rows(*columns):
    return list(zip(*columns, strict=True))


def joined(*columns):
    return ["\n".join(row) for row in rows(*columns)]


SONGS = [f"O {thing}, my {thing}\nyou served us well\n\nNow rust\nhas had you" for thing in THINGS]


@pytest.mark.parametrize(
    "form",
    [
        "{}\n<|endoftext|>\n",
        "\n{}\n\n<|endoftext|>\n\n",
        "{}<|endoftext|>",
        "{} <|endoftext|> ",
        "<|endoftext|>{}\n",
        "<|startoftext|>{}<|endoftext|>\n",
        "<|begin_of_text|>{}<|end_of_text|>\n",
        "<s>\n{}\n</s>\n",
    ],
)
def test_an_end_of_text_token_parts_documents_and_blank_lines_do_not(file, form):
    assert documents(file("a.txt", "".join(map(form.format, SONGS)))) == SONGS


def test_a_mention_of_the_token_is_text(file):
    lines = [*TOLD, "It ends each text with <|endoftext|> and goes on.", "It is written `<|endoftext|>`"]
    assert documents(file("a.txt", "\n".join(lines))) == lines


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("names", [("instruction", "input", "output"), ("question", "context", "answer")])
def test_a_second_source_is_asked_about_and_both_answers_work(file, name, labelled, names):
    path = file(name, **dict(zip(names, (ASKED, TOLD, OTHER), strict=True)))
    with pytest.raises(InputError, match=f"`{names[0]}`") as refusal:
        read(ParallelReader, path, labelled=labelled)
    both, one = re.findall(r"task\.text_column=[\w,]*\w", str(refusal.value))
    assert read(ParallelReader, path, both) == rows(joined(ASKED, TOLD), OTHER)
    assert read(ParallelReader, path, one) in (rows(ASKED, OTHER), rows(TOLD, OTHER))
    pair = f"task.text_column={names[0]}", f"task.second_column={names[1]}"
    reader = ParallelReader(load_config(Config(), pair), True)
    assert [x.parts[0] for x in reader(path)] == joined(ASKED, TOLD)
    assert inputs(path, reader=ParallelReader, trained_on=reader.text_columns) == joined(ASKED, TOLD)


@pytest.mark.parametrize(
    ("reader", "columns", "dropped"),
    [
        (Reader, {"asked": ASKED, "text": TOLD, "label": MARKS}, "asked"),
        (LabelSetReader, {"text": TOLD, "reply": OTHER, "labels": MARKS}, "reply"),
        (MatchReader, {"query": ASKED, "positive": TOLD, "wrong": OTHER}, "wrong"),
        (ParallelReader, {"instruction": ["Shorten"] * 4, "input": TOLD, "output": OTHER}, "instruction"),
        (ParallelReader, {"prompt": ASKED, "context": ["", "", "a tin", ""], "response": TOLD}, "context"),
        (ParallelReader, {"source": ["wiki"] * 4, "text": TOLD, "summary": ASKED}, "text"),
        (
            Reader,
            {"text": TOLD, "回复": [f"这条船又快又稳我们很喜欢{x}" for x in "甲乙丙丁"], "y": MARKS},
            "回复",
        ),
    ],
)
def test_no_task_drops_a_column_of_prose(file, reader, columns, dropped):
    with pytest.raises(InputError, match=rf"has text in `{dropped}`.*task\.text_column"):
        read(reader, file("a.csv", **columns))


def test_a_headline_goes_before_its_text_and_a_model_remembers_that(file):
    reader, path = Reader(Config(), True), file("a.csv", text=TOLD, headline=ASKED, label=MARKS)
    assert [x.parts[0] for x in reader(path)] == joined(ASKED, TOLD)
    assert inputs(path, trained_on=reader.text_columns) == joined(ASKED, TOLD)
    assert inputs(TOLD, trained_on=reader.text_columns) == inputs(path, trained_on=("text",)) == TOLD


def test_names_tags_copies_and_constants_are_no_prose(file):
    columns = {
        "author": [f"Mary Ann {thing.title()}" for thing in THINGS],
        "keywords": [f"fair, smith, tin, {thing}s" for thing in THINGS],
        "cleaned": [text.lower().strip(".") for text in TOLD],
        "licence": ["You may copy and share this text for any purpose"] * 4,
        "label_name": [f"a very {mark} review" for mark in MARKS],
        "url": [f"https://example.org/the/{thing}" for thing in THINGS],
    }
    assert read(Reader, file("a.csv", text=TOLD, label=MARKS, **columns)) == rows(TOLD, MARKS)
    assert inputs(file("b.csv", source=ASKED, target=TOLD), reader=ParallelReader) == ASKED
    assert inputs(file("c.csv", text=TOLD, reply=OTHER), trained_on=("text",)) == TOLD


def test_a_search_and_a_corpus_can_join_their_columns(file, caplog):
    path = file("a.jsonl", text=TOLD, reply=OTHER)
    with pytest.raises(InputError, match=r"task\.text_column=text,reply"):
        inputs(path, reader=TextReader)
    assert inputs(path, "task.text_column=text,reply", reader=TextReader) == joined(TOLD, OTHER)
    assert documents(path) == TOLD
    assert "text.field=text,reply" in caplog.text
    stories = [text * 9 for text in TOLD]
    for name in ("b.jsonl", "b.csv"):
        with pytest.raises(InputError, match=r"text\.field=question,story"):
            documents(path := file(name, question=ASKED, story=stories))
        assert documents(path, "text.field=question,story") == joined(ASKED, stories)


@pytest.mark.parametrize("name", ["negative_passage", "Hard Negative Text 2", "neg_doc"])
def test_a_negative_is_known_by_its_name(file, name):
    path = file("a.csv", query=ASKED, positive_passage=TOLD, negative_id="abcd", **{name: OTHER})
    assert [row[:-1] for row in read(MatchReader, path)] == rows(ASKED, TOLD, OTHER)


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize("mark", [", ", "; ", " ; ", ",", ";"])
@pytest.mark.parametrize(
    "first", [TOLD, ["Well", "Sadly", "Well", "Well"], ["Fine tin", "No", "Oh", "It broke"]]
)
@pytest.mark.parametrize("second", [OTHER, ["thanks a lot", "alas", "at last", "or so"]])
def test_lines_with_one_comma_stay_whole_or_are_asked_about(file, name, mark, first, second):
    lines = [mark.join(row) for row in rows(first, second)]
    path, is_table = file(name, "\n".join(lines)), mark in ",;" and "Well" in first
    refusals = []
    for reading in (documents, inputs, lambda *x: inputs(*x, reader=ParallelReader)):
        try:
            found = reading(path)
        except InputError as error:
            found = reading(path, "text.delimiter=none", "text.header=false")
            refusals.append(str(error))
        # Where a short first cell recurs and no space follows the mark, it is a label.
        assert is_table or found == lines
    assert all(re.search(r"text\.(delimiter=none|header)", refusal) for refusal in refusals)


def test_a_text_file_with_semicolons_gives_pairs_only_when_asked(file):
    path = file("a.txt", "\n".join(map(";".join, rows(ASKED, TOLD))))
    with pytest.raises(InputError, match=r"task\.second_column=2.*text\.delimiter=none"):
        read(MatchReader, path)
    pair = "task.text_column=1", "task.second_column=2"
    assert [row[:2] for row in read(MatchReader, path, *pair)] == rows(ASKED, TOLD)
    assert inputs(path, trained_on=("premise", "hypothesis")) == list(map(" | ".join, rows(ASKED, TOLD)))


def test_a_label_after_a_comma_and_a_space_is_still_read(file):
    path = file("a.csv", "".join(f"{text}, {mark}\n" for text, mark in rows(TOLD, MARKS)))
    assert read(Reader, path) == rows(TOLD, MARKS)
    with pytest.raises(InputError, match=r"text\.delimiter=comma.*text\.delimiter=none"):
        inputs(path)
    assert inputs(path, "text.delimiter=comma") == TOLD


CODES = ["410.0", "410.00", "410", "410.01"]


def test_labels_and_ids_stay_as_they_were_typed(file):
    path = file("a.csv", id=CODES, text=TOLD, label=CODES)
    assert [(x.id, x.label) for x in Reader(Config(), True)(path)] == rows(CODES, CODES)
    assert distinct_classes(CODES) == tuple(sorted(CODES))
    assert [LabelIds(CODES).of(code, "") for code in CODES] == [0, 1, 2, 3]
    for cell in ("410.0;410.00", "[410.0, 410.00]", "['410.0', '410.00']"):
        assert read(LabelSetReader, file("b.csv", text=TOLD[:1], labels=[cell]))[0][1] == tuple(CODES[:2])
    with earlier_rules():
        assert [label for _, label in read(Reader, path)] == ["410", "410", "410", "410.01"]


def test_the_floats_of_pandas_still_find_their_classes():
    assert distinct_classes(["10.0", "2.0"]) == ("2.0", "10.0")
    for classes, names in ((["0", "1"], ()), (["0.0", "1.0"], ()), (["bad", "good"], ["bad", "good"])):
        assert [LabelIds(classes, names).of(label, "") for label in ("1.0", "1", "0.0")] == [1, 1, 0]
    assert unlabelled_marks({"0.0": 20, "1.0": 20, "-1.0": 2}, ()) == {"-1.0"}
    with pytest.raises(InputError, match="not among the model's classes"):
        LabelIds(CODES[:2]).of("410", "")


def test_a_missing_number_is_no_class_and_a_flag_may_be_any_number(file):
    path = file("a.csv", text=TOLD, label=["1", "0", "NaN", "1"])
    with pytest.raises(InputError, match=r"line 4, has `NaN`.*task\.labels"):
        read(Reader, path)
    assert read(Reader, path, "task.labels=['0','1','NaN']")[2] == (TOLD[2], "NaN")
    path = file("b.csv", text=TOLD[:2], tin=["1E+00", "0E+00"], late=["0.00", "1.00"])
    assert read(LabelSetReader, path) == [(TOLD[0], ("tin",)), (TOLD[1], ("late",))]


@pytest.mark.parametrize(("last", "count"), [("8,5", 2), ("3", 3)])
def test_a_last_row_with_the_sum_of_the_labels_is_left_out(file, last, count):
    assert len(read(Reader, file("a.csv", text=[*TOLD[:2], "Total"], score=["4", "4,5", last]))) == count


def qrels(file, content, ids=("3", "3.0")):
    file("set/corpus.jsonl", _id=ids, text=TOLD[:2], remark=OTHER[:2])
    file("set/queries.jsonl", _id=ids, text=ASKED[:2], narrative=OTHER[:2])
    return find_collection([str(file("set/qrels/test.tsv", content).parents[1])]).read(Config(), "test").qrels


@pytest.mark.parametrize(
    "content",
    [
        "query-id\tcorpus-id\tscore\n3\t3.0\t2\n3.0\t3\t1\n",
        "query-id\tcorpus-id\tscore\n3\t3.0\t2E+00\n3.0\t3\t1.00\n",
        "3 0 3.0 2\n3.0 0 3 1\n",
        "3 Q0  3.0 2\r\n\r\n 3.0 Q0 3\t1 \r\n",
        "qid iter docid relevance\n3 0 3.0 2\n3.0 0 3 1\n",
    ],
)
def test_qrels_in_any_spelling_keep_their_ids(file, content):
    assert qrels(file, content) == {"3": {"3.0": 2}, "3.0": {"3": 1}}


def test_qrels_with_floats_for_ids_and_with_a_fraction(file):
    assert qrels(file, "3.0\t4.0\t1\n", ids=("3", "4")) == {"3": {"4": 1}}
    with pytest.raises(InputError, match=r"relevance `0\.5`"):
        qrels(file, "3 0 3 0.5\n")


@pytest.mark.parametrize("mark", ["\r", "\u2028", "\x85", "\f", "\v", "\x1c"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n"])
def test_only_line_feeds_end_a_line_in_a_file_that_has_them(file, mark, end):
    first, second = [TOLD[0].replace(" ", mark, 1), *TOLD[1:]], [*OTHER[:3], OTHER[3].replace(" ", mark, 1)]
    paths = [file(name, end.join(lines) + end) for name, lines in (("a.en", first), ("a.de", second))]
    assert inputs(paths[0]) == list(read_lines(paths[0])) == first
    assert len(documents(paths[0])) == 4
    assert read(ParallelReader, paths) == rows(first, second)
    for name, between in (("a.csv", ","), ("a.tsv", "\t")):
        table = end.join(map(between.join, [("text", "label"), *rows(first, MARKS)]))
        assert read(Reader, file(name, table)) == rows(first, MARKS)


def test_carriage_returns_end_the_rows_of_an_old_mac(file):
    assert inputs(file("a.txt", "\r".join(TOLD))) == TOLD
    assert read(Reader, file("a.csv", 'text,label\r"Tin\npot",good\rIron,bad')) == [
        ("Tin\npot", "good"),
        ("Iron", "bad"),
    ]


def workbook(path, merged=(), **sheets):
    book = openpyxl.Workbook()
    for name, content in sheets.items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(path / "a.xlsx")
    return path / "a.xlsx"


def test_a_merged_label_is_on_each_of_its_rows(tmp_path):
    table = [[], [None, "Repairs"], [None, "text", "labels"], *([None, *row] for row in rows(TOLD, MARKS))]
    path = workbook(tmp_path, ["B2:C2", "C4:C6"], Repairs=table)
    assert read(LabelSetReader, path) == rows(TOLD, [("good",)] * 3 + [("bad",)])


@pytest.mark.parametrize(("cell", "said"), [("#N/A", "#N/A"), ("#REF!", "#REF!"), ("=A1", "no saved value")])
def test_an_error_is_refused_in_a_column_that_is_read(tmp_path, cell, said):
    header, good = ["text", "labels", "check"], [TOLD[0], "good", cell]
    path = workbook(tmp_path, Repairs=[header, good, [TOLD[1], cell, 1]])
    with pytest.raises(InputError, match=f"row 3, .*{said} in `labels`"):
        read(LabelSetReader, path)
    assert read(LabelSetReader, path, "text.skip_bad_records=true") == [(TOLD[0], ("good",))]
    assert inputs(path) == documents(path) == TOLD[:2]
    for reading in (inputs, documents):
        with pytest.raises(InputError, match=f"row 3, .*{said} in `text`"):
            reading(workbook(tmp_path, Repairs=[header, good, [cell, "bad", 1]]))


def test_an_error_that_was_saved_as_csv_is_no_class(file):
    with pytest.raises(InputError, match=r"line 3, .*#N/A"):
        read(Reader, file("a.csv", text=TOLD[:2], label=["good", "#N/A"]))


@pytest.mark.parametrize(
    "notes",
    [
        {"READ ME first": [["Made by", "Ida"], ["label", "Whether it held"]]},
        {"Vorwort": [["Our repairs"], [], ["Ask Ida before you change a label."]]},
    ],
)
def test_a_sheet_of_notes_is_passed_over(tmp_path, notes, caplog):
    table = [["text", "label"], *rows(TOLD, MARKS)]
    assert read(Reader, workbook(tmp_path, **notes, Repairs=table)) == rows(TOLD, MARKS)
    assert f"has notes in `{min(notes)}`" in caplog.text
    for sheets in ({"Notes": table, "Repairs": table}, notes | {"train": table, "test": table}):
        with pytest.raises(InputError, match=r"text\.sheet"):
            read(Reader, workbook(tmp_path, **sheets))


@pytest.mark.parametrize(
    "names",
    [
        ("question", "positive_ctxs", "hard_negative_ctxs"),
        ("query", "positive_passages", "negative_passages"),
    ],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_the_records_of_dpr_and_tevatron(file, names, name, caplog):
    positives = [[{"title": "Tin", "text": TOLD[0]}, {"title": "", "text": TOLD[1]}], [], [{"text": TOLD[2]}]]
    negatives = [[{"docid": "7", "title": "Iron", "text": OTHER[0]}]] * 2 + [[]]
    columns = dict(zip(names, (ASKED[:3], positives, negatives), strict=True))
    path = file(name, **columns, answers=[[x] for x in OTHER[:3]])
    assert [row[:-1] for row in read(MatchReader, path)] == [
        (ASKED[0], f"Tin {TOLD[0]}", f"Iron {OTHER[0]}"),
        (ASKED[0], TOLD[1], f"Iron {OTHER[0]}"),
        (ASKED[2], TOLD[2]),
    ]
    assert "1 record(s) with an empty list" in caplog.text


def test_several_references_in_any_form(file):
    second = [*OTHER[:3], ""]
    lists = [list(filter(None, row)) for row in rows(TOLD, second)]
    expected = rows(ASKED, [*rows(TOLD, OTHER)[:3], TOLD[3]])
    sides = {"a.src": ASKED, "a.ref0": TOLD, "a.ref1": second}
    for data in (
        file("a.jsonl", source=ASKED, target=lists),
        file("a.csv", source=ASKED, references=lists),
        file("b.csv", source=ASKED, ref_1=TOLD, ref_2=second),
        file("c.csv", source=ASKED, target=TOLD, target2=second),
        [file(name, "\n".join(lines) + "\n") for name, lines in sides.items()],
    ):
        assert read(ParallelReader, data) == expected
    path = file("d.csv", en=ASKED, ida=TOLD, jon=second)
    assert read(ParallelReader, path, "task.label_column=ida,jon") == expected


def test_what_only_looks_like_references_is_asked_about(file):
    targets = [json.dumps([thing, "tin"]) for thing in THINGS]
    assert read(ParallelReader, file("a.jsonl", source=ASKED, target=targets)) == rows(ASKED, targets)
    with pytest.raises(InputError, match=r"`references`.*task\.label_column=target"):
        read(ParallelReader, path := file("a.csv", source=ASKED, target=targets))
    assert read(ParallelReader, path, "task.label_column=target") == rows(ASKED, targets)
    with pytest.raises(InputError, match="several pairs of files"):
        read(ParallelReader, [file(name, "\n".join(TOLD)) for name in ("a.en", "a.de", "b.en", "b.de")])


def test_training_gets_no_test_split_that_was_not_named(file, tmp_path):
    train, test = (
        file(f"hub/data/{x}-00000-of-00001.csv", text=TOLD, label=MARKS) for x in ("train", "test")
    )
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for path in (train, test):
            archive.write(path, path.name)
    marked = file("a.csv", text=TOLD, label=MARKS, split=["train", "train", "trial", "TEST"])
    split = datasets.Dataset.from_dict({"text": TOLD, "label": MARKS})
    for data in (tmp_path / "hub", tmp_path / "all.zip", marked, datasets.DatasetDict(test=split)):
        with pytest.raises(InputError, match=r"test split"):
            read(Reader, data, "task.name=classify")
        assert read(Reader, data)[:4] == rows(TOLD, MARKS)
        with earlier_rules():
            assert read(Reader, data, "task.name=classify")[:4] == rows(TOLD, MARKS)
    for data in (test, split, file("b.csv", text=TOLD, label=["train", "test"] * 2, split=["test"] * 4)):
        assert len(read(Reader, data, "task.name=classify")) == 4
