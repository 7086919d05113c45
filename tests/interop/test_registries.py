"""A family or a format is one module, which the rest of the package finds and never asks about."""

import ast
import itertools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.config import ModelConfig
from bert_jax.config.registry import module_names
from bert_jax.interop.families import FAMILIES, family_of
from tests.support import untrained

PACKAGE = Path(bert_jax.__file__).parent
# This names an objective after the same paper.
NAMESAKES = {"tasks/pretraining/__init__.py"}


def questions(source, package):
    """The lines that import an entry of the registry, compare with its name, or look that name up."""
    names, lines = module_names(package), set()
    modules = tuple(f"bert_jax.{package}.{name.replace('-', '_')}." for name in names)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            lines |= {node.lineno for x in node.names if f"{origin}{x.name}.".startswith(modules)}
        elif isinstance(node, ast.Compare | ast.Subscript | ast.MatchValue | ast.Dict):
            parts = filter(None, node.keys) if isinstance(node, ast.Dict) else [node]
            found = [x for part in parts for x in ast.walk(part) if isinstance(x, ast.Constant)]
            lines |= {x.lineno for x in found if x.value in names}
    return sorted(lines)


@pytest.mark.parametrize("package", ["interop.families", "interop.formats"])
def test_no_code_outside_a_registry_asks_which_entry_it_has(package):
    folder, found = PACKAGE.joinpath(*package.split(".")), []
    for path in PACKAGE.rglob("*.py"):
        name = path.relative_to(PACKAGE).as_posix()
        is_entry = path.is_relative_to(folder) and path != folder / "__init__.py"
        if not is_entry and name not in NAMESAKES:
            found += [f"{name}:{line}" for line in questions(path.read_text(), package)]
    assert found == []


def test_the_guard_sees_each_way_of_asking():
    asking = [
        "config.family == 'bert'",
        "family.name in ('albert', 'electra')",
        "TABLE['xlm-roberta']",
        "{'roberta': 2}.get(name)",
        "from bert_jax.interop.families import modernbert",
        "from bert_jax.interop.families.bert import Bert",
    ]
    assert questions("\n".join([*asking, "family_of(config)"]), "interop.families") == [1, 2, 3, 4, 5, 6]


def test_interop_asks_neither_for_a_task_nor_for_a_weight_to_tell_a_models_kind():
    for path in (PACKAGE / "interop").rglob("*.py"):
        assert questions(path.read_text(), "tasks.finetuning") == [], path
    for path in PACKAGE.rglob("*.py"):
        asked = re.findall(r'"(?:mlm|rtd|nsp|pooler)\.\S+" (?:not )?in \S*params', path.read_text())
        assert asked == [], path


def test_each_family_has_its_modules_name():
    assert sorted(FAMILIES) == module_names("interop.families")


def test_a_config_that_names_no_family_gets_the_one_that_its_stored_runs_were_given():
    blocks = itertools.product(("post", "pre"), (False, True), (None, 16), range(4), ("learned", "rope"))
    for norm, shared, width, types, positions in blocks:
        config = ModelConfig(
            norm=norm, shared_layers=shared, embedding_size=width, type_vocab_size=types, positions=positions
        )
        marks = [norm == "pre", shared, bool(width), types == 0, types == 1, True]
        expected = ["modernbert", "albert", "electra", "distilbert", "roberta", "bert"][marks.index(True)]
        assert family_of(config).name == expected


def test_a_config_gets_a_later_family_only_by_what_sets_that_family_apart():
    assert family_of(ModelConfig(positions="disentangled")).name == "deberta-v2"
    assert family_of(ModelConfig(feed_forward="swiglu")).name == "eurobert"
    assert family_of(ModelConfig(norm="pre", positions="rope", rms_norm=True)).name == "modernbert"


def test_an_unknown_family_or_format_is_refused_with_the_known_ones(tmp_path):
    with pytest.raises(InputError, match=r"model\.family.*berta.*xlm-roberta"):
        bert_jax.load_config("bert-tiny", {"model.family": "berta"})
    with pytest.raises(InputError, match="one of: hf, onnx"):
        bert_jax.export("model", tmp_path, format="tflite")


NEW_FAMILY = """
from bert_jax.interop.families.roberta import Roberta

class Brie(Roberta):
    name, class_prefix = "brie", "Brie"
"""
NEW_FORMAT = """
FILES, CHECKED = ("family.txt",), "it is there"

def write(model, folder):
    (folder / FILES[0]).write_text(model.config.family)
"""


@pytest.mark.slow
def test_a_new_family_and_a_new_format_are_one_file_each(story_corpus, tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "bert_jax")
    (copy / "interop/families/brie.py").write_text(NEW_FAMILY)
    (copy / "interop/formats/family_name.py").write_text(NEW_FORMAT)
    config = (
        bert_jax.export(untrained(story_corpus.tokenizer, "roberta-base"), tmp_path / "hf") / "config.json"
    )
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "brie"}))
    command = [sys.executable, "-m", "bert_jax", "export", "hf", "--format", "family-name", "--out", "out"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "out/family.txt").read_text() == "brie"
