"""What can be shown without a GPU: the step lowers for CUDA, in the precision and the memory promised."""

import re
from types import SimpleNamespace

import jax
import pytest

from bert_jax.config import SpeedConfig
from bert_jax.model.compute import ComputeConfig, resolve_precision
from tests.support import SMALL_MODEL, make_train_step

LENGTH = 1536


@pytest.mark.parametrize(
    ("platform", "capability", "expected"),
    [
        ("gpu", "7.5", "float32"),
        ("gpu", "8.0", "bfloat16"),
        ("gpu", "12.0", "bfloat16"),
        ("cpu", "", "float32"),
    ],
)
def test_auto_precision_is_bfloat16_only_where_the_card_has_it(platform, capability, expected):
    device = SimpleNamespace(platform=platform, compute_capability=capability)
    assert resolve_precision(SpeedConfig(), device) == expected
    assert resolve_precision(SpeedConfig(precision="bfloat16"), device) == "bfloat16"


@pytest.fixture
def step_for_gpu(monkeypatch):
    """The jitted step on four devices, and the shapes of its arguments."""
    monkeypatch.setattr(ComputeConfig, "platform", "gpu")

    def build(preset, settings):
        long_rows = {"model.max_positions": LENGTH, "data.seq_len": LENGTH, "train.batch_size": 8}
        train_step = make_train_step(preset, SMALL_MODEL | long_rows | settings, 4)
        step = jax.jit(
            lambda state, batch: train_step._step(state, batch, 2),
            in_shardings=(train_step.shardings, train_step.batch_sharding),
        )
        return step, (train_step.state_shapes(), train_step.loss_def.batch_shapes(8, LENGTH))

    return build


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("bert-tiny", {"speed.precision": "float32", "mesh.tensor": 2}),
        ("modern-tiny", {"speed.precision": "bfloat16", "mesh.fsdp": 2, "model.local_window": 128}),
    ],
)
def test_the_step_lowers_for_cuda_with_no_square_of_scores_and_no_tf32(step_for_gpu, preset, settings):
    step, shapes = step_for_gpu(preset, settings)
    exported = jax.export.export(step, platforms=["cuda"])(*shapes)
    program = exported.mlir_module()
    assert exported.nr_devices == 4
    assert f"x512x{LENGTH}xf32" in program
    assert f"{LENGTH}x{LENGTH}x" not in program
    matmuls = re.findall(r"stablehlo\.dot_general.*", program)
    in_float32 = [line for line in matmuls if re.search(r": \(tensor<\w*f32>", line)]
    if settings["speed.precision"] == "float32":
        assert in_float32 == matmuls
        assert all("[HIGHEST, HIGHEST]" in line for line in matmuls)
    else:
        assert not any(str(LENGTH) in line for line in in_float32)


@pytest.mark.slow
def test_each_device_computes_the_scores_of_only_its_own_rows_and_heads(step_for_gpu):
    """The partitioner is the same for every platform, so the CPU's program shows it."""
    step, shapes = step_for_gpu("bert-tiny", {"speed.precision": "float32", "mesh.tensor": 2, "mesh.fsdp": 2})
    program = step.lower(*shapes).compile().as_text()
    assert set(re.findall(rf"f32\[(\d+),(\d+),512,{LENGTH}\]", program)) == {("2", "1")}
