"""An ONNX export is used with neither JAX nor TensorFlow."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest

import bert_jax
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.config.task import TASK_NAMES
from bert_jax.tasks.parts.loss import TaskLoss
from bert_jax.tasks.task import task_named
from tests.support import untrained

TEXTS = ["The miller sold the red boat.", "A sailor found the small cart.", "Her cousin sold a cart."]
RUN_COMMANDS = """
import shlex, sys
from bert_jax.cli.main import main
for command in sys.argv[1:]:
    assert main(shlex.split(command)) == 0, command
    print("END")
print(*{"jax", "jaxlib", "flax", "optax", "orbax", "tensorflow", "onnx"} & sys.modules.keys())
"""


def test_no_task_imports_jax_until_it_trains():
    code = (
        "import sys, bert_jax; from bert_jax.tasks.task import TASK_NAMES, task_named;"
        "bert_jax.predict, bert_jax.embed, bert_jax.search, bert_jax.evaluate, *map(task_named, TASK_NAMES);"
        "print(*{'jax', 'flax', 'optax', 'orbax', 'tensorflow'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
    assert all(issubclass(task_named(name).loss, TaskLoss) for name in TASK_NAMES)


@pytest.mark.slow
def test_the_commands_import_no_jax_and_give_the_models_results(story_corpus, tmp_path):
    models = {task: untrained(story_corpus.tokenizer, task=task) for task in ("regress", "rerank")}
    models["embed"] = dataclasses.replace(untrained(story_corpus.tokenizer), embedder=EmbedderConfig())
    for name, model in models.items():
        bert_jax.export(model, tmp_path / name, format="onnx")
    (data := tmp_path / "data.csv").write_text(
        "text,label\n" + "".join(f"{text},{n}\n" for n, text in enumerate(TEXTS))
    )
    commands = [
        "predict regress --data data.csv",
        "evaluate regress --data data.csv --json",
        "embed embed --data data.csv --out vectors.npy",
        "search embed --data data.csv --query boat --mode hybrid --rerank rerank",
    ]
    run = subprocess.run(
        [sys.executable, "-c", RUN_COMMANDS, *commands], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    predicted, scored, _, found, imported = run.stdout.split("END\n")

    assert imported.split() == []
    values = [x["value"] for x in bert_jax.predict(models["regress"], TEXTS)]
    assert [json.loads(x)["value"] for x in predicted.splitlines()] == pytest.approx(values, abs=1e-4)
    assert json.loads(scored) == pytest.approx(bert_jax.evaluate(models["regress"], data), abs=1e-3)
    assert np.load(tmp_path / "vectors.npy") == pytest.approx(
        bert_jax.embed(models["embed"], TEXTS), abs=1e-4
    )
    assert all(text in found for text in TEXTS)
