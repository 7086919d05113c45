"""A run resumes under its stored config for the request that began it, and for no other."""

import dataclasses
import random
import re
import shutil

import pytest
import yaml

import bert_jax
from bert_jax import InputError
from bert_jax.config import ModelConfig, load_config, loading
from bert_jax.config.loading import flatten, pretraining_config
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder.folder import RunFolder, RunMetadata
from bert_jax.runs.recipe import finetuning_config
from bert_jax.runs.request import finetuning_request, pretraining_request
from bert_jax.runs.resolve import ModelFacts, resolve_config
from bert_jax.runs.resume import request_to_store, stored_config
from bert_jax.storage.files import shipped
from bert_jax.tpu.launcher import workload
from tests.support import SMALL_RUN, lively, losses

# Two values for each of some settings that decide what a run learns. No preset has either.
LEARNING = {
    "seed": (3, 4),
    "model.dropout": (0.21, 0.22),
    "data.seq_len": (24, 40),
    "objective.mask_rate": (0.41, 0.42),
    "train.batch_size": (6, 10),
    "train.learning_rate": (0.51, 0.52),
    "train.beta1": (0.71, 0.72),
    "train.warmup": (0.31, 0.32),
    "train.weight_decay": (0.61, 0.62),
}
MODEL = ModelConfig(vocab_size=99, num_layers=3, dropout=0.05)


@pytest.fixture
def change_preset(tmp_path, monkeypatch):
    configs = shutil.copytree(shipped("configs"), tmp_path / "configs")
    monkeypatch.setattr(loading, "shipped", lambda _: configs)

    def change(name, settings):
        path = configs / f"{name}.yaml"
        path.write_text(yaml.safe_dump(flatten(yaml.safe_load(path.read_text())) | settings))

    return change


def request_of(config, typed=(), init=None, epochs=None):
    return pretraining_request(pretraining_config(config, dict(typed), init=init), dict(typed), epochs)


def resolved(request):
    if request.is_finetuning:
        start = Pretrained("base", MODEL if request.config.init else request.config.model, {}, None)
        return finetuning_config(request, start)
    facts = ModelFacts(MODEL, {"pairs": "none"}) if request.config.init else ModelFacts()
    return resolve_config(request.config, request.typed, facts, 99)


def start(folder, request):
    """Leaves what a start of the run does, and returns its config."""
    config = stored_config(folder, request) or resolved(request)
    folder.write_config(config)
    if stored := request_to_store(folder, request):
        folder.write_request(stored)
    head = {"task": config.task.name} if config.task.name else None
    folder.write_metadata(RunMetadata(setup={}, tokenizer_fingerprint="0", head=head))
    return config


@pytest.fixture
def run(tmp_path):
    return RunFolder(tmp_path / "run")


@pytest.mark.parametrize("form", ["typed", "file", "object", "launched", "init", "finetune"])
def test_the_same_request_resumes_whatever_the_presets_become_and_a_changed_one_is_refused(
    form, run, change_preset, tmp_path
):
    rng = random.Random(form)
    preset = rng.choice(["demo", "modern-tiny", "bert-large", "electra-small"])
    keys = [key for key in LEARNING if form != "finetune" or not key.startswith("objective.")]
    asked = {key: LEARNING[key][0] for key in rng.sample(keys, 3)}

    def request(settings):
        file = tmp_path / "mine.yaml"
        if form == "finetune":
            return finetuning_request("classify", "base", None, settings)
        if form == "file":
            file.write_text(yaml.safe_dump({"extends": preset} | settings))
        elif form == "launched":
            file.write_text(workload.pretraining(load_config(preset, settings), settings).config_yaml)
        elif form == "object":
            return request_of(load_config(preset, settings))
        else:
            return request_of(preset, settings, "base" if form == "init" else None)
        return request_of(file)

    config = start(run, request(asked))
    others = {"train.steps": 77, "model.norm_eps": 1e-3, "tokenizer.vocab_size": 500}
    change_preset(preset, {key: LEARNING[key][1] for key in rng.sample(keys, 5)} | others)
    assert start(run, request(asked)) == config
    for key in rng.sample(list(asked), 2):
        for changed in (asked | {key: LEARNING[key][1]}, {k: x for k, x in asked.items() if k != key}):
            with pytest.raises(InputError, match=f"different run: .*{re.escape(key)} was {asked[key]} and"):
                stored_config(run, request(changed))
    added = rng.choice([key for key in keys if key not in asked])
    with pytest.raises(InputError, match=f"different run: .*{re.escape(added)} was"):
        stored_config(run, request(asked | {added: LEARNING[added][0]}))


@pytest.mark.parametrize("is_released", [False, True])
def test_a_run_says_what_it_keeps_of_a_changed_preset(run, change_preset, tmp_path, caplog, is_released):
    (tmp_path / "mine.yaml").write_text("extends: bert-tiny\ntrain: {batch_size: 8}")
    config = start(run, request_of(tmp_path / "mine.yaml"))
    if is_released:
        run.request_file.unlink()
    assert start(run, request_of(tmp_path / "mine.yaml")) == config
    assert not caplog.text
    change_preset("bert-base", {"train.learning_rate": 0.5, "train.steps": 77, "text.heldout_share": 0.3})
    assert start(run, request_of(tmp_path / "mine.yaml")) == config
    assert re.search(r"keeps the settings that it began with: .*train\.learning_rate=0\.0001", caplog.text)
    assert run.request_file.exists() != is_released


@pytest.mark.parametrize("is_released", [False, True])
def test_what_the_user_changes_is_still_a_change(run, change_preset, is_released):
    start(run, request_of("bert-tiny"))
    if is_released:
        run.request_file.unlink()
    change_preset("bert-tiny", {"train.learning_rate": 0.5, "train.steps": 2_000_000})
    with pytest.raises(InputError, match=r"model\.hidden_size was 128 and is now 256"):
        stored_config(run, request_of("bert-mini"))
    for rate in (0.5, 0.25):
        with pytest.raises(InputError, match=f"learning_rate was 0.0001 and is now {rate}"):
            stored_config(run, request_of("bert-tiny", {"train.learning_rate": rate}))
    assert stored_config(run, request_of("bert-tiny", {"train.steps": 2_000_000})).train.steps == 2_000_000


def test_a_setting_that_only_the_earlier_preset_had_is_a_change(run, tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("seed: 0")
    start(run, request_of("continued", init="base"))
    with pytest.raises(InputError, match=r"train\.beta2 was 0\.98"):
        stored_config(run, request_of(file, init="base"))

    settings = finetuning_request("seq2seq", None, "transformer-tiny").given
    scratch = RunFolder(tmp_path / "scratch")
    start(scratch, finetuning_request("seq2seq", None, "transformer-tiny", {"model.vocab_size": 99}))
    file.write_text(yaml.safe_dump({k: x for k, x in settings.items() if k != "train.learning_rate"}))
    with pytest.raises(InputError, match=r"run: train\.learning_rate was [\d.]+ and is now not set\."):
        stored_config(scratch, finetuning_request("seq2seq", None, file, {"model.vocab_size": 99}))


def test_a_runs_config_file_resumes_it_and_the_first_command_still_does(run, change_preset, tmp_path):
    config = start(run, request_of("bert-tiny", init="base"))
    assert start(run, request_of(run.config_file)) == config
    change_preset("bert-tiny", {"train.learning_rate": 0.5})
    assert start(run, request_of("bert-tiny", init="base")) == config

    tuned, typed = RunFolder(tmp_path / "tuned"), {"data.seq_len": 600, "model.max_positions": 600}
    config = start(tuned, first := finetuning_request("classify", "base", None, typed))
    assert start(tuned, finetuning_request("classify", "base", tuned.config_file)) == config
    assert start(tuned, first) == config


def test_what_may_change_follows_each_start_even_after_a_kill_between_two_writes(run):
    usual = start(run, request_of("bert-tiny")).train.steps
    for steps in (4, 8, 4):
        assert start(run, request_of("bert-tiny", {"train.steps": steps})).train.steps == steps
    run.write_config(stored_config(run, request_of("bert-tiny", {"train.steps": 8})))
    assert start(run, request_of("bert-tiny", {"train.steps": 4})).train.steps == 4
    assert start(run, request_of("bert-tiny")).train.steps == usual
    start(run, request_of("bert-tiny", epochs=2))
    run.write_config(load_config(run.config(), {"train.steps": 5}))
    assert start(run, request_of("bert-tiny")).train.steps == usual


def test_a_start_that_was_killed_before_the_run_began_leaves_no_request(run):
    start(run, request_of("bert-tiny", {"seed": 3}))
    run.write_metadata(RunMetadata(setup={}))
    assert start(run, request_of("bert-mini")).seed == 0
    assert run.request().preset == "bert-mini"


def test_a_changed_default_does_not_reach_a_run(run):
    """The run stands for one that began when these defaults were others."""
    request = finetuning_request("classify", "base")
    old = {"train.beta1": 0.5, "train.learning_rate": 0.5}
    run.write_config(config := load_config(start(run, request), old))
    assert stored_config(run, request) == config


def test_a_sparse_pattern_in_a_file_is_compared_though_init_gives_the_architecture(run, tmp_path):
    file, text = tmp_path / "mine.yaml", "extends: continued\nmodel: {global_tokens: 1, local_window: %d}"
    file.write_text(text % 16)
    assert start(run, request_of(file, init="base")) == stored_config(run, request_of(file, init="base"))
    file.write_text(text % 32)
    with pytest.raises(InputError, match=r"model\.local_window was 16 and is now 32"):
        stored_config(run, request_of(file, init="base"))


@pytest.mark.slow
def test_the_resumed_run_has_the_losses_of_an_unbroken_one(change_preset, stories, tmp_path):
    options = {"data": stories, "out": tmp_path / "run", "steps": 4}
    settings = SMALL_RUN | {"checkpoint.every_steps": 2}
    expected = losses(bert_jax.pretrain("bert-tiny", overrides=settings, **options))
    stored = (tmp_path / "run/config.yaml").read_text()
    shutil.rmtree(tmp_path / "run/checkpoints/4")
    change_preset("bert-tiny", {"objective.pairs": "none", "model.norm": "pre", "text.heldout_share": 0.3})
    assert losses(bert_jax.pretrain("bert-tiny", overrides=settings, **options)) == expected
    assert (tmp_path / "run/config.yaml").read_text() == stored


@pytest.mark.slow
def test_pretraining_starts_and_resumes_from_a_loaded_model(small_bert, story_corpus, tmp_path):
    settings = {key: x for key, x in SMALL_RUN.items() if not key.startswith("model.")}
    options = {"data": story_corpus.path, "steps": 4, "overrides": settings | {"checkpoint.every_steps": 2}}
    expected = losses(bert_jax.pretrain(init=small_bert, out=tmp_path / "by-path", **options))
    model, out = dataclasses.replace(bert_jax.load_model(small_bert), name="mine"), tmp_path / "run"
    assert losses(bert_jax.pretrain(init=model, out=out, **options)) == expected
    shutil.rmtree(out / "checkpoints/4")
    assert losses(bert_jax.pretrain(init=model, out=out, **options)) == expected
    assert [start.step for start in RunFolder(out).metadata().starts] == [0, 2]
    with pytest.raises(InputError, match=r"--init mine has changed .* is finished"):
        bert_jax.pretrain(init=dataclasses.replace(model, params=lively(model.params)), out=out, **options)
