"""The counts that need no JAX, against the real model, task and optimizer."""

import jax
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bert_jax.config import ModelConfig, Teacher, load_config, preset_names
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.definition import ModelDef
from bert_jax.model.language_model import LanguageModel
from bert_jax.runs.train import build_train_step
from bert_jax.sizing.layout import choose_layout
from bert_jax.sizing.memory import MemoryModel
from bert_jax.sizing.workload import language_model_workload, vocab_size, workload


def any_value(field):
    return st.from_type(ModelConfig.model_fields[field].annotation)


BLOCKS = {
    x: any_value(x) for x in ("positions", "norm", "rms_norm", "embedding_norm", "feed_forward", "bias")
}
BLOCKS["attention_size"] = st.sampled_from([None, 48])
BLOCKS["key_value_heads"] = st.sampled_from([None, 1])


def assert_counts_match(config, teacher):
    config = load_config(config, {"model.vocab_size": vocab_size(config)})
    real = build_train_step(config, choose_layout(config, devices=1), jax.devices()[:1], teacher=teacher)
    work = workload(config, teacher)
    assert work.parameters == real.parameters
    assert work.parameters + work.frozen_parameters == real.loss_def.model_def.size
    return real, MemoryModel(config, work)


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset(preset):
    config = load_config(preset)
    teacher = Teacher(model=ModelConfig(vocab_size=30522), fills_masks=True)
    assert_counts_match(config, teacher if config.objective.teacher else None)


@pytest.mark.parametrize(
    "model",
    [{"convolution_size": 3, "positions": "disentangled"}, {"lm_head": "untied"}, {"lm_head": "tied"}],
)
def test_debertas_convolution_and_eurobert_heads(model):
    assert_counts_match(load_config("bert-tiny", {"model": model}), None)


@pytest.mark.parametrize("preset", ["bert-tiny", "modern-tiny"])
def test_the_state_under_adam_and_muon(preset):
    real, memory = assert_counts_match(load_config(preset), None)
    state = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(real.state_shapes()))
    assert memory.state == pytest.approx(state, abs=64)  # Step counters are left out.


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        {
            "embedding_size": st.sampled_from([None, 16]),
            "shared_layers": st.booleans(),
            "type_vocab_size": st.integers(0, 2),
            "position_buckets": st.sampled_from([None, 8]),
        }
        | BLOCKS
    ),
    st.sampled_from([{"pairs": "sop"}, {"pairs": "none", "generator_share": 0.5}, {"teacher": "any"}]),
    st.booleans(),
)
def test_any_architecture_under_any_objective(model, objective, fills_masks):
    config = load_config("bert-tiny", {"model": model, "objective": objective})
    taught = ModelConfig(vocab_size=30522, num_layers=1)
    teacher = Teacher(model=taught, fills_masks=fills_masks) if "teacher" in objective else None
    assert_counts_match(config, teacher)


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(BLOCKS | {"lm_head": any_value("lm_head")}),
    st.sampled_from([{"causal": True}, {"decoder_layers": 2}]),
)
def test_any_language_model(blocks, stacks):
    assume("disentangled" not in blocks["positions"])
    model = ModelConfig(vocab_size=50, num_layers=1, num_heads=2, **blocks, **stacks)
    real = ModelDef(LanguageModel(model, ComputeConfig()))
    assert language_model_workload(model, 50, 1).parameters == real.size
