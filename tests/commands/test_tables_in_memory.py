"""Every function that takes data gives the same for a table in memory as for its file."""

import numpy as np
import pandas as pd
import pytest

import bert_jax
from tests.support import SMALL_RUN, losses

pytestmark = pytest.mark.slow


@pytest.mark.exhaustive
def test_text(stories, small_bert, tmp_path):
    def results(data, out):
        run = bert_jax.pretrain("bert-tiny", data=data, out=out / "run", steps=2, overrides=SMALL_RUN)
        assert bert_jax.pretrain("bert-tiny", data=data, out=run, steps=2, overrides=SMALL_RUN).step == 2
        return [
            losses(out / "run"),
            bert_jax.train_tokenizer(data, out / "tokenizer", vocab_size=200).fingerprint,
            bert_jax.inspect(small_bert, data=data),
            bert_jax.evaluate(small_bert, data),
            bert_jax.embed(small_bert, data),
        ]

    frame = pd.read_json(stories, lines=True)
    np.testing.assert_equal(results(frame, tmp_path / "frame"), results(stories, tmp_path / "file"))


def test_labelled_text(small_bert, tmp_path):
    things = ["boat", "cart"] * 10
    texts = [f"The miller sold the {thing} {n} times" for n, thing in enumerate(things)]
    frame = pd.DataFrame({"ID": range(20), "Review": texts, "Thing": things})
    frame.to_excel(file := tmp_path / "a.xlsx", index=False)

    def results(data, out):
        run = bert_jax.finetune("classify", small_bert, train=data, dev=data, out=out, epochs=1)
        return run.metrics, bert_jax.evaluate(run, data)["confusion"], list(bert_jax.predict(run, data))

    found = results(frame, tmp_path / "frame")
    assert found == results(file, tmp_path / "file")
    assert [prediction["id"] for prediction in found[2]] == list(map(str, range(20)))
