import re
import subprocess
import sys

import pytest

from tests.fakes.network import offline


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
