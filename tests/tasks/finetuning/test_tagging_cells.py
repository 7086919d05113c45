"""Tagged files that a spreadsheet or pandas has damaged."""

import pytest

from bert_jax.config import Config
from bert_jax.errors import InputError
from bert_jax.tasks.finetuning.tag.reading import TaggedReader


def read(folder, *rows):
    (folder / "tags.csv").write_text("\n".join(["sentence_id,word,tag", *rows]))
    return [example.label for example in TaggedReader(Config(), labelled=True)(folder / "tags.csv")]


def test_numbered_tags_that_became_floats_are_whole_numbers(tmp_path):
    assert read(tmp_path, "1,Ola,1.0", "1,left,0.0", "2,Kari,1") == [["1", "0"], ["1"]]


@pytest.mark.parametrize(
    ("rows", "problem"),
    [(("1,Ola,B-PER", "1,left,#N/A"), "spreadsheet error #N/A"), (("1,,B-PER", "1,,O"), "tags and no words")],
)
def test_an_error_for_a_tag_or_a_column_with_no_words_is_refused(tmp_path, rows, problem):
    with pytest.raises(InputError, match=problem):
        read(tmp_path, *rows)
