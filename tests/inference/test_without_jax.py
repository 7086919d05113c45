"""An ONNX export is used with neither JAX nor TensorFlow, and with only the install for inference."""

import dataclasses
import json
import shlex
import subprocess
import sys

import numpy as np
import pandas
import pytest

import bert_jax
from bert_jax.config.embedder import EmbedderConfig
from bert_jax.config.task import TASK_NAMES
from bert_jax.tasks.parts.loss import TaskLoss
from bert_jax.tasks.task import task_named
from tests.installs import FULL, LIGHT, ROOT, run_with_only
from tests.support import untrained

TEXTS = ["The miller sold the red boat.", "A sailor found the small cart.", "Her cousin sold a cart."]
TASKS = "classify", "multilabel", "regress", "tag", "qa", "rerank"
RUN_COMMANDS = """
import shlex, sys
from bert_jax.cli.main import main
for command in sys.argv[1:]:
    code = main(shlex.split(command))
    print("END")
    print(f"EXIT {code}", file=sys.stderr)
print(*{"jax", "jaxlib", "flax", "optax", "orbax", "tensorflow", "onnx"} & sys.modules.keys())
"""


def test_no_task_imports_jax_until_it_trains():
    code = (
        "import sys, bert_jax; from bert_jax.tasks.task import TASK_NAMES, task_named;"
        "bert_jax.predict, bert_jax.embed, bert_jax.search, bert_jax.evaluate, *map(task_named, TASK_NAMES);"
        "print(*{'jax', 'flax', 'optax', 'orbax', 'tensorflow', 'scipy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
    assert all(issubclass(task_named(name).loss, TaskLoss) for name in TASK_NAMES)


@pytest.fixture(scope="module")
def models(story_corpus):
    def of(task=None):
        return untrained(story_corpus.tokenizer, task=task, settings={"model.num_layers": 1})

    return {task: of(task) for task in TASKS} | {
        "embed": dataclasses.replace(of(), heads=(), embedder=EmbedderConfig(seq_len=64))
    }


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    """An export of each model, a labelled file for each, and the texts in several formats."""
    folder = tmp_path_factory.mktemp("exports")
    names = {task: models[task].head.labels for task in TASKS}
    records = {
        "classify": lambda n, x: {"text": x, "label": names["classify"][n % 2]},
        "multilabel": lambda n, x: {"text": x, "labels": names["multilabel"][: n + 1]},
        "regress": lambda n, x: {"text": x, "label": n / 2},
        "tag": lambda n, x: {"tokens": x.split(), "tags": [names["tag"][n % 2]] * len(x.split())},
        "qa": lambda n, x: {"question": "Which one", "context": x, "answer": x.split()[1]},
        "rerank": lambda n, x: {"query": x.split()[1], "positive": x},
        "embed": lambda n, x: {"query": x.split()[1], "positive": x},
    }
    for name, model in models.items():
        bert_jax.export(model, folder / name, format="onnx")
        lines = (json.dumps(records[name](n, text)) for n, text in enumerate(TEXTS))
        (folder / f"{name}.jsonl").write_text("\n".join(lines))
    (folder / "texts.txt").write_text("\n".join(TEXTS))
    table = pandas.DataFrame({"text": TEXTS})
    table.to_csv(folder / "texts.csv", index=False)
    table.to_excel(folder / "texts.xlsx", index=False)
    table.to_parquet(folder / "texts.parquet")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("project", [FULL, LIGHT], ids=["full", "light"])
def test_the_commands_import_no_jax_and_give_the_models_results(models, folder, project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / project["name"]))  # Each install builds its own index.
    commands = [
        *(f"evaluate {name} --data {name}.jsonl --json" for name in models),
        *(f"predict regress --data texts.{suffix}" for suffix in ("txt", "csv", "xlsx")),
        f"embed embed --data texts.csv --out {project['name']}.npy",
        "search embed --data texts.csv --query boat --mode hybrid --rerank rerank",
        "predict embed --data texts.csv --labels boat cart",
    ]
    run = run_with_only(project, RUN_COMMANDS, *commands, cwd=folder)
    assert run.stderr.count("EXIT 0") == len(commands), run.stderr
    *outputs, _, found, labelled, imported = run.stdout.split("END\n")

    assert imported.split() == []
    for name, output in zip(models, outputs, strict=False):
        scores = bert_jax.evaluate(folder / name, folder / f"{name}.jsonl")
        assert json.loads(output) == json.loads(json.dumps(scores))
    values = [x["value"] for x in bert_jax.predict(models["regress"], TEXTS)]
    for output in outputs[len(models) :]:
        assert [json.loads(x)["value"] for x in output.splitlines()] == pytest.approx(values, abs=1e-4)
    vectors = np.load(folder / f"{project['name']}.npy")
    assert vectors == pytest.approx(bert_jax.embed(models["embed"], TEXTS), abs=1e-4)
    assert all(text in found for text in TEXTS)
    assert [json.loads(x)["label"] in ("boat", "cart") for x in labelled.splitlines()] == [True] * 3


@pytest.mark.slow
def test_what_needs_more_than_the_install_for_inference_says_what_to_install(folder):
    stored, full = shlex.quote(str(ROOT / "tests/stored/1")), "For the full install, run: pip install"
    refusals = {
        "pretrain": full,
        "finetune --task classify --init classify --train classify.jsonl --out run": full,
        f"predict {stored}/tuned --data texts.csv": full,
        f"embed {stored}/export --data texts.csv --out x.npy": full,
        f"export {stored}/run --out x": full,
        "predict regress --data texts.parquet": "the `parquet` extra: pip install",
        "predict regress --data texts.csv --out x.parquet": "the `parquet` extra: pip install",
        "predict regress --data gs://bucket/texts.csv": "the `gcs` extra: pip install",
        "predict gs://bucket/model --data texts.csv": "the `gcs` extra: pip install",
    }
    run = run_with_only(LIGHT, RUN_COMMANDS, *refusals, cwd=folder)
    messages = run.stderr.split("EXIT 2\n")[:-1]
    assert len(messages) == len(refusals), run.stderr
    for message, expected in zip(messages, refusals.values(), strict=True):
        assert expected in message.splitlines()[-1]
    assert not [x for x in ("run", "x", "x.npy", "x.parquet") if (folder / x).exists()]


def test_a_function_that_needs_jax_is_imported_and_refuses_when_called():
    code = "from bert_jax import *\ntry: pretrain()\nexcept InputError as error: print(error)"
    assert run_with_only(LIGHT, code).stdout.startswith("`pretrain` needs ")
