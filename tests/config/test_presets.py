"""Every preset of an encoder, shrunk, goes the whole way."""

import shutil

import jax
import pytest

import bert_jax
from bert_jax.config import load_config, preset_names
from bert_jax.model.compute import ComputeConfig
from bert_jax.model.dropout import NO_DROPOUT
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs.train import build_train_step
from bert_jax.sizing.layout import choose_layout
from tests.support import (
    SMALL_RUN,
    assert_close,
    batch_of,
    exhaustive,
    lively,
    losses,
    random_examples,
    saved_weights,
)

IN_CI = ["albert-base", "bert-base", "distilbert", "modern-tiny", "roberta-base"]
# tests/tasks/pretraining/test_other_objectives.py has the rest.
DENSE = {
    name for name in preset_names() if (x := load_config(name).model).shape == "encoder" and not x.is_sparse
}
OTHERS = sorted(DENSE - {*IN_CI})


def shrunk(preset, small_bert):
    config, settings = load_config(preset), SMALL_RUN | {"model.num_layers": 2, "checkpoint.every_steps": 2}
    if config.objective.teacher or preset == "continued":
        settings = {key: value for key, value in settings.items() if not key.startswith("model.")}
        return settings | {"objective.teacher" if config.objective.teacher else "init": str(small_bert)}
    settings["model.embedding_size"] = config.model.embedding_size and 8
    settings["model.local_window"] = config.model.local_window and 8
    return settings | {"objective.softmax_samples": config.objective.softmax_samples and 16}


@pytest.mark.parametrize("preset", [*IN_CI, *exhaustive(*OTHERS)])
@pytest.mark.slow
def test_training_resuming_packing_export_and_lowering_for_a_tpu(
    preset, story_corpus, small_bert, tmp_path, monkeypatch
):
    options = {
        "data": story_corpus.path,
        "out": tmp_path / "run",
        "steps": 4,
        "overrides": shrunk(preset, small_bert),
    }
    run = bert_jax.pretrain(preset, **options)
    weights, history = saved_weights(run), losses(run)
    shutil.rmtree(tmp_path / "run/checkpoints/4")
    bert_jax.pretrain(preset, **options)
    assert_close(saved_weights(run), weights, 0)
    assert losses(run) == history

    exported = bert_jax.load_model(bert_jax.export(run, tmp_path / "export"))
    assert_close(exported.params, bert_jax.load_model(run).params, 0)

    config, teacher = RunFolder(run).config(), RunFolder(run).metadata().teacher

    def train_step():
        return build_train_step(config, choose_layout(config, devices=1), jax.devices()[:1], teacher=teacher)

    on_cpu, examples = train_step(), random_examples([20, 31, 9, 40, 17], config.model.vocab_size)
    gradients = jax.jit(lambda params, batch: on_cpu.gradients(params, batch, NO_DROPOUT, 1))
    packed, unpacked = (
        jax.device_get(gradients(lively(weights), batch_of(rows, on_cpu.loss_def, 64)))
        for rows in ([examples[:3], examples[3:], [], [], []], [[example] for example in examples])
    )
    assert_close(packed[0] | packed[1], unpacked[0] | unpacked[1], 2e-4)

    monkeypatch.setattr(ComputeConfig, "platform", "tpu")
    on_tpu = train_step()
    step = jax.jit(lambda state, batch: on_tpu._step(state, batch, 1))
    traced = step.trace(on_tpu.state_shapes(), on_tpu.loss_def.batch_shapes(2, 256))
    assert "tpu_custom_call" in traced.lower(lowering_platforms=("tpu",)).as_text()
