"""The README's path, as it is written, in fresh installs outside the checkout.

It installs the committed code from a git URL, and the working tree from a wheel.
"""

import csv
import gzip
import json
import os
import re
import shutil
import subprocess
import sys

import pandas
import pytest

from tests.installs import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.exhaustive,
    pytest.mark.skipif(not all(map(shutil.which, ("uv", "npm"))), reason="needs uv and npm"),
]

README = (ROOT / "README.md").read_text()
BLOCKS = re.findall(r"```sh\n(.*?)```", README, re.DOTALL)
# The settings of the tests' own process would make a run slower than a user's, or import the checkout.
ENVIRONMENT = {k: x for k, x in os.environ.items() if not k.startswith(("PYTHON", "XLA_", "VIRTUAL_ENV"))}


def block_with(words):
    (block,) = (block for block in BLOCKS if words in block)
    return block


def shell(script, folder, venv):
    environment = ENVIRONMENT | {"PATH": f"{venv}/bin:{os.environ['PATH']}"}
    return subprocess.run(
        ["bash", "-exc", script], cwd=folder, env=environment, capture_output=True, text=True
    )


def output_of(script, folder, venv):
    done = shell(script, folder, venv)
    print(done.stderr, done.stdout)
    assert done.returncode == 0
    return done.stdout


def installed(requirement, venv):
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "--quiet", requirement], env=ENVIRONMENT, check=True)
    return venv


@pytest.fixture(params=["wheel", "git"])
def requirements(request, tmp_path):
    """Those of the full install, and of that for inference."""
    if request.param == "git":
        commit = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
        url = f"git+{ROOT.as_uri()}@{commit}"
        return url, f"{url}#subdirectory=light"
    for project in (ROOT, ROOT / "light"):
        subprocess.run(["uv", "build", "--quiet", "--out-dir", tmp_path / "dist", project], check=True)
    return [next(tmp_path.glob(f"dist/{name}-*.whl")) for name in ("bert_jax", "bert_jax_inference")]


@pytest.fixture
def folder(real_data, tmp_path):
    """The files that the README names, from product reviews."""
    with gzip.open(real_data / "cr/train.jsonl.gz") as file:
        reviews = pandas.DataFrame(map(json.loads, file))
    (tmp_path / "work/my-text").mkdir(parents=True)
    folder = tmp_path / "work"
    (folder / "my-text/reviews.txt").write_text("\n".join(reviews.text[600:1200]))
    reviews[:400].to_csv(folder / "train.csv", index=False)
    reviews[400:600].to_csv(folder / "test.csv", index=False)
    pandas.DataFrame({"text": ["Your text.", *reviews.text[-9:]]}).to_excel(folder / "new.xlsx", index=False)
    return folder


def predictions(file):
    with file.open(encoding="utf-8-sig") as lines:
        return [(row["label"], float(row["score"])) for row in csv.DictReader(lines)]


def test_from_text_to_a_prediction_in_another_client(requirements, folder, tmp_path):
    full, light = map(installed, requirements, (tmp_path / "full", tmp_path / "light"))
    output_of(path := block_with("bert-jax adapt"), folder, full)
    ours = predictions(folder / "predicted.csv")
    assert len(ours) == 10

    (theirs,) = json.loads(output_of(block_with("npm install"), folder, full).splitlines()[-1])
    assert (theirs["label"], theirs["score"]) == pytest.approx(ours[0], abs=1e-2)  # The int8 kernels differ.

    assert sum(file.lstat().st_blocks * 512 for file in light.rglob("*")) < 400e6
    table = (folder / "predicted.csv").read_text()
    (folder / "predicted.csv").unlink()
    output_of(path.splitlines()[-1], folder, light)
    assert (folder / "predicted.csv").read_text() == table

    # The command in a refusal has to work, wherever the install came from.
    needs_jax = "bert-jax predict runs/small --data new.xlsx"
    refused = shell(needs_jax, folder, light)
    assert refused.returncode == 2
    output_of(f"{refused.stderr.partition('run: ')[2]}{needs_jax}", folder, light)
