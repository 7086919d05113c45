"""An objective lives in its own file, and nothing else asks which one a run has."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import bert_jax
from bert_jax.config import load_config
from bert_jax.tasks.pretraining import OBJECTIVES, objective_class

PACKAGE = Path(bert_jax.__file__).parent
# The objectives, their settings, and the memory model, which must work without JAX.
MAY_KNOW = ("tasks/pretraining/", "config/objective.py", "sizing/workload.py")
SOURCES = {
    name: path.read_text()
    for path in PACKAGE.rglob("*.py")
    if not (name := path.relative_to(PACKAGE).as_posix()).startswith(MAY_KNOW)
}


def conditions(source):
    """The tests of all branches, but for `if result := call(...)`, which only passes values on."""
    tests = [node.test for node in ast.walk(ast.parse(source)) if isinstance(node, ast.If | ast.IfExp)]
    return [
        ast.unparse(t) for t in tests if not (isinstance(t, ast.NamedExpr) and isinstance(t.value, ast.Call))
    ]


@pytest.mark.parametrize(
    "pattern",
    [r"generator_share", r"objective\.name\b", rf"tasks\.pretraining(\.| import )({'|'.join(OBJECTIVES)})\b"],
)
def test_nothing_outside_names_or_imports_an_objective(pattern):
    assert [name for name, source in SOURCES.items() if re.search(pattern, source)] == []


def test_no_run_code_branches_on_an_objective():
    # These load the model that --teacher names, as they do for --init, and compare it on resuming.
    inputs = {"runs/origin.py", "runs/resolve.py", "runs/model_folders.py"}
    # Fine-tuning has a teacher too, which is no objective.
    finetuning = ("commands/finetune.py", *(f"runs/{x}.py" for x in ("finetuning", "method", "recipe")))
    finetuning += tuple(f"runs/{x}.py" for x in ("request", "student", "teacher", "trainer"))
    branching = {
        name
        for name, source in SOURCES.items()
        if name.startswith(("runs/", "commands/", "training/", "reporting/"))
        and re.search(
            rf"{'objective.' * (name in finetuning)}teacher|generator|rtd", " ".join(conditions(source))
        )
    }
    assert branching == inputs


def test_the_names_are_known_without_jax():
    code = "import sys, bert_jax.tasks.pretraining as p; print(*p.OBJECTIVES, 'jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [*OBJECTIVES, "False"]


def test_the_presets_reach_every_objective():
    presets = {"mlm": "bert-tiny", "electra": "electra-small", "distillation": "distilbert"}
    presets["language_modelling"] = "gpt2-tiny"
    found = {
        name: objective_class(load_config(preset).objective).__name__ for name, preset in presets.items()
    }
    assert found == OBJECTIVES


@pytest.mark.parametrize(
    ("mlm", "rtd", "expected"),
    [(4.0, 0.2, "None"), (7.0, 0.2, "word frequencies"), (7.0, 0.4, "discriminator")],
)
def test_electra_warns_of_whichever_half_is_at_its_baseline(mlm, rtd, expected):
    line = {"eval_mlm_loss": mlm, "eval_unigram_loss": 7, "eval_rtd_loss": rtd, "eval_baseline_rtd_loss": 0.3}
    assert expected in str(objective_class(load_config("electra-small").objective).warning(line))
