import importlib.metadata
import json
import shutil
import subprocess
import zipfile

import pytest

from bert_jax.installs import install_command
from tests.installs import FULL, LIGHT, ROOT, installed_with, run_with_only

GIT = {"url": "https://example.com/b.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
WHEELS = "bert_jax-1-py3-none-any.whl", "bert_jax_inference-1-py3-none-any.whl"


def test_the_install_for_inference_asks_for_what_the_full_one_does():
    assert set(LIGHT["dependencies"]) < set(FULL["dependencies"])
    for name, needs in LIGHT["optional-dependencies"].items():
        assert set(needs) <= set(FULL["optional-dependencies"].get(name, FULL["dependencies"]))
    assert all(LIGHT[key] == FULL[key] for key in ("requires-python", "scripts", "license"))


def test_neither_install_brings_what_it_is_meant_to_leave_out():
    full, light = installed_with(FULL["dependencies"]), installed_with(LIGHT["dependencies"])
    assert full - light >= {"jax", "jaxlib", "scipy", "pyarrow", "gcsfs", "onnx"}
    assert not [name for name in full if name.startswith("tensorflow")]


@pytest.mark.parametrize(
    ("name", "origin", "extra", "expected"),
    [
        ("bert-jax", {"url": "file://DIR", "dir_info": {}}, "tfds", "'DIR[tfds]'"),
        ("bert-jax", {"url": "file://DIR", "dir_info": {"editable": True}}, "tfds", "-e 'DIR[tfds]'"),
        ("bert-jax", {"url": f"file://DIR/{WHEELS[0]}"}, "clean", f"'DIR/{WHEELS[0]}[clean]'"),
        ("bert-jax", {"url": f"file://DIR/gone/{WHEELS[0]}"}, "clean", "'bert-jax[clean]'"),
        ("bert-jax", None, "clean", "'bert-jax[clean]'"),
        ("bert-jax", GIT, "beam", "'bert-jax[beam] @ git+https://example.com/b.git@abc'"),
        (None, None, "clean", "'.[clean]'  # in a clone of bert-jax"),
        ("bert-jax-inference", {"url": "file://DIR/light", "dir_info": {}}, "", "'DIR'"),
        ("bert-jax-inference", {"url": "file://DIR/light", "dir_info": {}}, "gcs", "'DIR/light[gcs]'"),
        ("bert-jax-inference", {"url": f"file://DIR/{WHEELS[1]}"}, "tfds", f"'DIR/{WHEELS[0]}[tfds]'"),
        ("bert-jax-inference", {"url": f"file://DIR/gone/{WHEELS[1]}"}, "", ".  # in a clone of bert-jax"),
        (
            "bert-jax-inference",
            GIT | {"subdirectory": "light"},
            "",
            "'bert-jax @ git+https://example.com/b.git@abc'",
        ),
        (
            "bert-jax-inference",
            GIT | {"subdirectory": "light"},
            "gcs",
            "'bert-jax-inference[gcs] @ git+https://example.com/b.git@abc#subdirectory=light'",
        ),
    ],
)
def test_the_command_names_the_source_of_the_install(name, origin, extra, expected, tmp_path, monkeypatch):
    (folder := tmp_path / "my code").mkdir()
    for file in ("light", *WHEELS):
        (folder / file).touch()
    (tmp_path / "METADATA").write_text("Provides-Extra: gcs\n")
    if origin:
        (tmp_path / "direct_url.json").write_text(json.dumps(origin).replace("file://DIR", folder.as_uri()))

    def distribution(wanted):
        if wanted != name:
            raise importlib.metadata.PackageNotFoundError(wanted)
        return importlib.metadata.Distribution.at(tmp_path)

    monkeypatch.setattr(importlib.metadata, "distribution", distribution)
    assert install_command(extra) == f"pip install {expected}".replace("DIR", str(folder))


@pytest.mark.slow
def test_the_default_install_imports_every_module_that_needs_no_extra(tmp_path):
    code = """
import importlib, pkgutil, bert_jax
for module in pkgutil.walk_packages(bert_jax.__path__, "bert_jax."):
    if not module.name.endswith(("__main__", "tf_data")):
        importlib.import_module(module.name)
from bert_jax.cli.main import main
sys.exit(main(["prepare", "--data", "tfds:imdb_reviews", "--out", "unused"]))
"""
    run = run_with_only(FULL, code, cwd=tmp_path)
    assert (run.returncode, "install the `tfds` extra: pip install" in run.stderr) == (2, True), run.stderr


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
def test_both_wheels_hold_the_same_files(tmp_path):
    """The second is built from its sdist, which has to hold what the links in `light/` lead to."""
    for arguments in (["--wheel", ROOT], [ROOT / "light"]):
        subprocess.run(["uv", "build", "--quiet", "--out-dir", tmp_path, *arguments], check=True)
    full, light = (
        {x.filename: x.CRC for x in zipfile.ZipFile(wheel).infolist() if x.filename.startswith("bert_jax/")}
        for wheel in sorted(tmp_path.glob("*.whl"))
    )
    assert full == light
    assert "bert_jax/shipped/configs/adapt.yaml" in light
