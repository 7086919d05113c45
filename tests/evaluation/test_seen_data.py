import json
import shutil

import pytest

import bert_jax
from bert_jax.cli.main import main


@pytest.mark.slow
def test_evaluate_says_if_its_files_trained_the_model_or_picked_its_epoch(small_bert, tmp_path, capsys):
    files = {name: tmp_path / f"{name}.jsonl" for name in ("sold", "found", "mended")}
    for verb, file in files.items():
        records = (
            {"text": f"A sailor {verb} the {'red ' * n}{x}", "label": x}
            for n in range(16)
            for x in ("boat", "cart")
        )
        file.write_text("\n".join(map(json.dumps, records)))
    run = bert_jax.finetune(
        "classify", small_bert, train=files["sold"], dev=files["found"], out=tmp_path / "run", epochs=1
    )
    model = bert_jax.load_model(bert_jax.export(run, tmp_path / "export"))
    assert [bert_jax.evaluate(model, file).get("used_for") for file in files.values()] == [
        "train",
        "dev",
        None,
    ]
    assert main(["evaluate", run.path, f"--data={shutil.copy(files['found'], tmp_path / 'test.jsonl')}"]) == 0
    printed = capsys.readouterr()
    assert "picked the model's epoch" in printed.err
    assert printed.out.count("used for") == 1
