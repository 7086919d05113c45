"""One file is all that a new fine-tuning task takes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bert_jax

ROOT = Path(bert_jax.__file__).parent.parent
# One process runs all the commands, since starting one takes longer than any of them.
RUN_COMMANDS = """
import shlex, sys
from bert_jax.cli.main import main
for command in sys.argv[1:]:
    assert main(shlex.split(command)) == 0, command
    print("END")
"""


@pytest.mark.slow
def test_a_task_in_one_file_is_trained_scored_reported_exported_and_loaded(small_bert, tmp_path):
    for folder in ("bert_jax", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(Path(__file__).with_name("count.py"), tmp_path / "bert_jax/tasks/finetuning")
    people, colours = (
        ("The miller", "A sailor", "Her cousin", "One farmer"),
        ("red", "blue", "green", "small"),
    )
    things = {"boat": 1, "cart": 3}
    for name, verb in (("train", "sold"), ("dev", "found")):
        rows = [f"{who} {verb} the {c} {x},{n}" for who in people for c in colours for x, n in things.items()]
        (tmp_path / f"{name}.csv").write_text("\n".join(["text,label", *rows]))
    commands = [
        f"finetune --task count --init {small_bert} --train train.csv --dev dev.csv --out run --json "
        "--epochs 20 --lr 5e-3 --batch-size 8",
        "evaluate run --data dev.csv --json",
        "predict run --data dev.csv",
        "report run --out report.html",
        "export run --out export",
        "evaluate export --data dev.csv --json",
        "predict export --data dev.csv",
    ]
    process = subprocess.run(
        [sys.executable, "-c", RUN_COMMANDS, *commands],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    tuned, scored, predicted, _, _, scored_again, predicted_again, _ = process.stdout.split("END\n")

    for scores in map(json.loads, (tuned, scored, scored_again)):
        assert (scores["exact"], scores["baseline_exact"]) == (1, 0.5)
    assert [json.loads(line)["count"] for line in predicted.splitlines()] == [1, 3] * 16
    assert predicted_again == predicted
    assert ">1 times<" in (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "export/config.json").read_text())["id2label"] == {"0": "log_count"}
