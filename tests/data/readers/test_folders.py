import os
from contextlib import nullcontext

import pytest

from bert_jax.data.readers.earlier_rules import earlier_rules
from bert_jax.data.readers.sources import find_sources, refuse_test_split
from bert_jax.errors import InputError

PARAGRAPHS = ["The boat left. It was red.", "Rain came later. We went home."]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


def test_stray_files_and_letter_case_change_nothing(read, tmp_path, caplog):
    data = {"part2.txt": "Two.", "Part10.TXT": "Ten.", "sub/wiki_00": "Deep.", "part1.txt": "One."}
    strays = [
        "README.txt",
        "LICENSE",
        ".DS_Store",
        ".git/x.txt",
        "_SUCCESS",
        "part1.txt~",
        "notes.md",
        "a.pdf",
    ]
    strays += ["dataset_info.json", "out/tokenizer/tokenizer_config.json", "out/corpus.json", "song.mp3"]
    write(tmp_path, data | dict.fromkeys(strays, "Stray.") | {"empty.txt": ""})
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert read(tmp_path) == read(tmp_path / "*") == ["One.", "Two.", "Ten.", "Deep."]
    assert [name for name in [*strays, "empty.txt"] if name.removesuffix("/x.txt") not in caplog.text] == []
    assert read(tmp_path / "**/wiki_*") == ["Deep."]
    assert read(tmp_path / "*.md") == read(tmp_path / "README.txt") == ["Stray."]


def test_many_files_of_one_kind_do_not_hide_the_others_that_are_left_out(read, tmp_path, caplog):
    read(write(tmp_path, dict.fromkeys(["a.txt", "z.docx", *(f"art/{n}.png" for n in range(30))], "A.")))
    assert "z.docx, art/* (30 files)" in caplog.text


@pytest.mark.parametrize(
    ("files", "as_text", "as_labelled"),
    [
        (["fables.train.txt", "fables.test.txt.gz"], True, True),
        (["train/1.txt", "test/2.txt"], True, True),
        (["dev-00000-of-00002.jsonl", "test-00000-of-00001.jsonl"], True, True),
        (["fables_test.csv"], False, True),
        (["train times.txt", "test drives.txt", "latest.txt"], False, False),
    ],
)
def test_a_folders_test_split_is_not_trained_on_unless_it_is_named(tmp_path, files, as_text, as_labelled):
    write(tmp_path, dict.fromkeys(files, "A."))
    for labelled, is_refused in ((False, as_text), (True, as_labelled)):
        refuse_test_split([f"{tmp_path}/**", str(tmp_path / files[-1])], labelled=labelled)
        with pytest.raises(InputError, match="holds the test split") if is_refused else nullcontext():
            refuse_test_split([str(tmp_path)], labelled=labelled)


def test_sources_keep_the_order_given_and_are_read_once(read, tmp_path):
    write(tmp_path, {"a.txt": "A.", "b[1].txt": "B."})
    assert read(tmp_path / "b[1].txt", tmp_path) == ["B.", "A."]


@pytest.mark.parametrize(
    ("name", "message"),
    [("*.jsonl", "matches no data files"), ("typo.txt", "does not exist"), ("", "holds no data files")],
)
def test_nothing_to_read_is_refused(read, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, {"README.md": "About."}) / name)


def test_a_pipe_and_a_web_address_are_refused(read, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="cannot be read twice"):
        read(tmp_path / "pipe")
    with pytest.raises(InputError, match="Download the data"):
        read("https://example.org/a.txt")


def test_a_broken_link_to_data_is_refused_but_one_to_clutter_is_not(read, tmp_path):
    (write(tmp_path, {"a.txt": "A."}) / "README.md").symlink_to("gone")
    assert read(tmp_path) == ["A."]
    (tmp_path / "b.txt").symlink_to("gone")
    with pytest.raises(InputError, match=r"b\.txt"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("files", "content", "documents", "advice"),
    [
        (1, "One.\nTwo.\n\nThree.\nFour.", 2, None),
        (1, "\n".join(PARAGRAPHS), 2, "text.layout=files"),
        (1, "\n".join(PARAGRAPHS * 6000), 12_000, None),
        (1, "Text, pictures, sound\nOne.\n\nTwo.\nThree.", 2, None),
        (1, "One.\nTwo.\nThree.", 3, "text.layout=files"),
        (1, "One.\n\nTwo.\n\nThree.", 3, "follows each sentence"),
        (1, "\n".join([*PARAGRAPHS * 99, "", *PARAGRAPHS * 99]), 2, "text.layout=lines"),
        (2, "One.\nTwo.\nThree.", 2, None),
        (2, "\n".join(PARAGRAPHS), 4, "text.layout=files"),
        (10, "\n".join(PARAGRAPHS), 10, "text.layout=lines"),
        (10, "\n\n".join(PARAGRAPHS), 20, "text.layout=files"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_the_layout_is_detected_with_a_warning_where_it_is_ambiguous(
    read, tmp_path, caplog, files, content, documents, advice
):
    assert len(read(write(tmp_path, {f"{n}.txt": content for n in range(files)}))) == documents
    (record,) = caplog.records
    assert record.levelname == ("WARNING" if advice else "INFO")
    assert (advice or "Reading") in record.message


@pytest.mark.parametrize(("layout", "documents"), [("blank-lines", 2), ("lines", 3), ("files", 1)])
def test_the_layout_can_be_set(read, layout, documents):
    assert len(read.file("a.txt", "One.\nTwo.\n\nThree.\n", layout=layout)) == documents


def test_a_run_of_an_earlier_release_finds_the_files_that_it_began_with(tmp_path):
    (tmp_path / "model").mkdir()
    for name in ("a.txt", "model/b.txt", "model/tokenizer_config.json"):
        (tmp_path / name).write_text("{}")
    assert len(find_sources(tmp_path)) == 2
    with earlier_rules():
        assert [source.name for source in find_sources(tmp_path)] == [str(tmp_path / "a.txt")]
