"""A run that began before labels stayed as typed and prose was asked about goes on as it began."""

import shutil

import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.data.readers.earlier_rules import earlier_rules
from bert_jax.run_folder.folder import RunFolder
from tests.support import losses

CODES = "410.0", "410.00", "410.01"


@pytest.mark.slow
def test_a_run_with_merged_labels_resumes_predicts_and_is_scored(small_bert, tmp_path):
    rows = [f"The miller sold boat {n},A sailor found cart {n},{CODES[n % 3]}" for n in range(30)]
    (train := tmp_path / "a.csv").write_text("\n".join(["text,reply,label", *rows]))
    overrides = {"data.seq_len": 32, "train.steps": 4, "checkpoint.every_steps": 2}
    options, run = {"train": train, "dev": train, "overrides": overrides}, RunFolder(tmp_path / "run")
    with pytest.raises(InputError, match="has text in `reply`"):
        bert_jax.finetune("classify", small_bert, out=run.path, **options)
    with earlier_rules():
        bert_jax.finetune("classify", small_bert, out=run.path, **options)
    run.write_metadata(run.metadata().model_copy(update={"data_version": 1}))
    before = losses(run.path)
    shutil.rmtree(run.checkpoints / "4")

    bert_jax.finetune("classify", small_bert, out=run.path, **options)
    assert [start.step for start in run.metadata().starts] == [0, 2]
    assert losses(run.path) == before
    assert {tuple(row["scores"]) for row in bert_jax.predict(run.path, train)} == {("410", "410.01")}
    assert bert_jax.evaluate(run.path, train)["examples"] == 30
