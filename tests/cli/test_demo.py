import re
import subprocess
import sys

import pytest

from tests.fakes.network import offline
from tests.support import finish, losses, start


@pytest.mark.slow
@pytest.mark.exhaustive
@offline
def test_with_no_arguments_and_no_network_the_demo_learns(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    result = subprocess.run(
        [sys.executable, "-m", "bert_jax", "pretrain"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    loss, baseline = map(float, re.search(r"loss ([\d.]+); .* give (\d+\.\d+)", result.stdout).groups())
    assert loss < baseline - 1
    assert re.search(r"\d+%\|.*loss [\d.]+, [\d,]+ tokens/s, [\d:]+ left", result.stderr)
    assert result.stdout.count("[MASK]") == 3
    assert "Next:\n  bert-jax export runs/demo" in result.stdout


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_demo_gives_the_same_losses_without_tensorflow(tmp_path):
    script = "import sys; from bert_jax.cli.main import main; {}; sys.exit(main())"
    for name, first in (("with", "import tensorflow"), ("without", "sys.modules['tensorflow'] = None")):
        flags = ["pretrain", "--steps=70", "--set=train.log_every=1", f"--out={tmp_path / name}"]
        finish(start([sys.executable, "-c", script.format(first), *flags]))
    assert len(losses(tmp_path / "with")) == 70
    assert losses(tmp_path / "with") == losses(tmp_path / "without")
