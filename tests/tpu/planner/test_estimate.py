"""The estimate against what the TPU compiler (libtpu 0.0.42.1) reported."""

from pathlib import Path

import pytest

from bert_jax import InputError, load_config
from bert_jax.config.loading import pretraining_config
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs.origin import load_initial_models
from bert_jax.runs.resolve import resolve_config
from bert_jax.sizing.workload import workload
from bert_jax.tpu.planner.estimate import estimate, read_architecture

GIB = 2**30
TWO_LAYERS = {"model.num_layers": 2, "model.vocab_size": 1000}


def of_8192_tokens(seq_len):
    return {"data.seq_len": seq_len, "train.batch_size": 4 * 8192 // seq_len}


# Preset, slice, settings, phase, peak GiB, and all-reduced bytes.
COMPILED = [
    # docs/performance.md
    ("bert-base", "v5e-4", of_8192_tokens(128), 0, 3.75, 440e6),
    ("bert-base", "v4-8", of_8192_tokens(128), 0, 5.21, 440e6),
    ("bert-base", "v6e-4", of_8192_tokens(128), 0, 4.58, 440e6),
    ("bert-base", "v5e-4", of_8192_tokens(512), 0, 3.25, 440e6),
    ("modern-base", "v5e-4", of_8192_tokens(512), 0, 5.41, 544e6),
    ("modern-base", "v5e-4", of_8192_tokens(512) | {"speed.remat": True}, 0, 2.49, 544e6),
    # docs/performance.md
    ("bert-base", "v5e-16", {}, 0, 1.9, 0.41 * GIB),
    ("bert-base", "v5e-16", {}, 1, 3.2, 0.41 * GIB),
    ("bert-large", "v5p-128", {}, 0, 5.1, 1.25 * GIB),
    ("bert-large", "v5p-128", {}, 1, 5.5, 1.25 * GIB),
    # test_compiled_step.py
    ("bert-base", "v5e-4", of_8192_tokens(128) | TWO_LAYERS, 0, 623 / 1024, None),
    ("modern-base", "v5e-4", of_8192_tokens(512) | TWO_LAYERS, 0, 463 / 1024, None),
]


@pytest.mark.parametrize(("preset", "tpu", "settings", "index", "gibibytes", "reduced"), COMPILED)
def test_it_is_within_a_tenth_of_the_compiler(preset, tpu, settings, index, gibibytes, reduced):
    phase = estimate(load_config(preset, settings), tpu)["phases"][index]
    assert phase["microbatches"] == 1
    assert phase["hbm_bytes_per_device"] / GIB == pytest.approx(gibibytes, rel=0.1)
    if reduced:
        assert phase["collective_bytes"] == {"all-reduce": pytest.approx(reduced, rel=0.01)}


def peak(preset, settings=()):
    fixed = {"data.seq_len": 512, "train.batch_size": 128, "train.microbatches": 1, "mesh.fsdp": 1}
    return estimate(load_config(preset, fixed | dict(settings)), "v5e-4")["hbm_bytes_per_device"]


@pytest.mark.parametrize("preset", ["bert-large", "modern-base", "albert-base", "electra-small"])
@pytest.mark.parametrize(
    ("key", "leaner", "larger"),
    [
        ("train.batch_size", 64, 128),
        ("train.microbatches", 4, 1),
        ("train.optimizer", "muon", "adamw"),
        ("speed.attention", "fused", "plain"),
        ("speed.attention", "blockwise", "plain"),
        ("speed.precision", "auto", "float32"),
        ("speed.remat", True, False),
        ("speed.scan_layers", False, True),
        ("model.vocab_size", 30_000, 250_000),
    ],
)
def test_each_setting_moves_it_the_right_way(preset, key, leaner, larger):
    assert peak(preset, {key: leaner}) < peak(preset, {key: larger})


@pytest.mark.parametrize("axis", ["mesh.fsdp", "mesh.tensor"])
def test_sharding_frees_most_of_the_state(axis):
    small = {"data.seq_len": 128, "train.batch_size": 4}
    assert 0.25 < peak("bert-large", small | {axis: 4}) / peak("bert-large", small) < 0.45


@pytest.mark.parametrize(
    ("flag", "preset", "overrides"),
    [
        ("init", "continued", {"objective.pairs": "nsp"}),
        ("teacher", "distilbert", {"data.seq_len": 64, "objective.pairs": "nsp"}),
        ("teacher", "modern-tiny", {"data.seq_len": 64, "objective.softmax_samples": None}),
    ],
)
def test_a_model_s_config_alone_gives_what_loading_it_gives(small_bert, flag, preset, overrides):
    config = pretraining_config(preset, {"data.seq_len": 64} | overrides, **{flag: small_bert})
    facts = load_initial_models(config).facts
    loaded = resolve_config(config, overrides, facts)
    assert workload(*read_architecture(config)) == workload(loaded, facts.teacher)


def test_it_reads_a_run_folder_and_refuses_any_other(tmp_path):
    run = Path(__file__).parents[2] / "stored/1/run"
    config, _ = read_architecture(pretraining_config(None, {"data.seq_len": 16}, init=run))
    assert config.model == RunFolder(run).config().model
    with pytest.raises(InputError, match="is not a model"):
        estimate(pretraining_config(None, init=tmp_path), "v5e-4")
