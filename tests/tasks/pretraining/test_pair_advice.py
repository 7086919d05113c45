import json

import pytest

import bert_jax
from bert_jax.tasks.pretraining.inputs import check_pairs

SENTENCES = [f"The boat number {n} is red." for n in range(20)]


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("a.txt", "\n".join(SENTENCES), "no blank lines to mark where documents end.*text.layout=files"),
        ("a.txt", "\n\n".join(SENTENCES), "blank line after every sentence"),
        ("a.txt", " ".join(SENTENCES), "single document. It is all on one line"),
        ("a.json", json.dumps(SENTENCES), "Each record is one document"),
    ],
    ids=range(4),
)
def test_text_that_gives_no_pairs_gets_advice_for_its_own_layout(
    tmp_path, story_corpus, name, content, advice
):
    (tmp_path / name).write_text(content)
    corpus = bert_jax.prepare(tmp_path / name, tmp_path / "corpus", tokenizer=story_corpus.tokenizer)
    with pytest.raises(bert_jax.InputError, match=advice):
        check_pairs(corpus, corpus.stream("all"), "nsp")
