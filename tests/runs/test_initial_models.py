"""What a run takes from `--init` and `--teacher`."""

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.config import ModelConfig, Teacher, load_config
from bert_jax.model.weights import POSITIONS, TYPES
from bert_jax.runs.resolve import ModelFacts, resolve_config, with_architecture
from tests.support import SMALL_RUN, assert_close, make_train_step, saved_weights, untrained

RUN = {key: value for key, value in SMALL_RUN.items() if not key.startswith("model.")}


def with_student(config, teacher):
    return resolve_config(config, {}, ModelFacts(teacher=Teacher(model=teacher, fills_masks=True)))


def test_bert_bases_student_is_distilbert_and_any_other_teachers_is_of_its_own_kind():
    student = with_student(load_config("distilbert"), ModelConfig()).model
    assert student == ModelConfig(family="distilbert", vocab_size=30_522, num_layers=6, type_vocab_size=0)
    roberta = load_config("roberta-base", {"model.vocab_size": 50_265}).model
    student = with_student(load_config("distilbert", {"model.num_layers": 3}), roberta).model
    assert student.model_dump() == roberta.model_dump() | {"num_layers": 3}


def test_a_student_starts_from_distilberts_choice_of_layers(story_corpus):
    teacher = untrained(story_corpus.tokenizer, settings={"model.num_layers": 12})
    student = with_student(load_config("distilbert", {"data.seq_len": 64}), teacher.config).model
    metadata = Teacher(model=teacher.config, fills_masks=True)
    task = make_train_step("distilbert", {"model": student.model_dump()}, teacher=metadata).loss_def
    given, name = task.initial_weights(None, teacher, np.ones(100)), "encoder.layers.{}.attention.qkv.kernel"
    copied = {id(x) for x in teacher.params.values()}
    assert {name for name in given if id(given[name]) not in copied} == {POSITIONS}
    for ours, theirs in enumerate([0, 2, 4, 7, 9, 11]):
        assert given[name.format(ours)] is teacher.params[name.format(theirs)]
    assert np.array_equal(given[POSITIONS], teacher.params[POSITIONS] + teacher.params[TYPES][0])


@pytest.mark.slow
def test_a_narrower_student_learns_from_a_teacher_with_no_head_which_stays_as_it_was(
    story_corpus, tmp_path, caplog
):
    teacher = bert_jax.export(untrained(story_corpus.tokenizer, task="classify"), tmp_path / "teacher")
    options = {
        "data": story_corpus.path,
        "out": tmp_path / "run",
        "overrides": RUN | {"model.hidden_size": 16, "model.num_heads": 2},
    }
    run = bert_jax.pretrain(teacher=teacher, steps=3, **options)
    assert "so it starts at random" in caplog.text
    assert "only its hidden states are taught" in caplog.text
    assert {"cosine_loss", "mlm_loss", "kl_loss"} - set(run.metrics) == {"kl_loss"}
    kept = {name[8:]: x for name, x in saved_weights(run).items() if name.startswith("teacher.")}
    assert_close(
        kept, {n: x for n, x in bert_jax.load_model(teacher).params.items() if n.startswith("encoder.")}, 0
    )
    assert str(tmp_path) not in (bert_jax.export(run, tmp_path / "export") / "bert_jax.json").read_text()
    with pytest.raises(InputError, match="--teacher was"):
        bert_jax.pretrain(teacher=tmp_path / "export", steps=3, **options)


@pytest.mark.slow
def test_a_phase_stretches_learned_positions_by_repeating_them(small_bert, story_corpus, tmp_path):
    longer = {"train.phases": [{"start": 1, "seq_len": 160}], "model.max_positions": 160}
    options = {"init": small_bert, "data": story_corpus.path, "out": tmp_path, "steps": 2}
    run = bert_jax.pretrain(**options, overrides=RUN | longer | {"train.learning_rate": 1e-9})
    old, new = (bert_jax.load_model(model).params[POSITIONS] for model in (small_bert, run))
    np.testing.assert_allclose(new, np.concatenate([old, old, old[:32]]), atol=1e-6)
    assert bert_jax.pretrain(**options, overrides=RUN | longer | {"train.learning_rate": 1e-9}).step == 2


def test_a_presets_own_limit_stretches_nothing():
    config = load_config("modern-base", {"init": "bert"})
    assert with_architecture(config, ModelConfig(), {}, {}).model.max_positions == 512


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_electra_run_fills_masks_exports_either_half_and_goes_on_as_electra(
    story_corpus, stories, tmp_path
):
    settings = SMALL_RUN | {"model.embedding_size": 8, "train.unigram_bias": True}
    run = bert_jax.pretrain(
        "electra-small", data=story_corpus.path, out=tmp_path / "run", steps=2, overrides=settings
    )
    assert run.metrics["eval_loss"] == pytest.approx(
        run.metrics["eval_mlm_loss"] + 50 * run.metrics["eval_rtd_loss"]
    )
    generator = bert_jax.export(run, tmp_path / "generator", generator=True)
    assert bert_jax.fill_mask(generator, "The [MASK] boat") == bert_jax.fill_mask(run, "The [MASK] boat")
    assert bert_jax.inspect(bert_jax.export(run, tmp_path / "discriminator"))["heads"] == ["rtd"]
    scores = bert_jax.evaluate(run, stories)
    assert scores["baseline_rtd_accuracy"] == 1 - scores["replaced_share"] > 0.8
    assert "discriminator's loss" in bert_jax.report(run, tmp_path / "report.html")["findings"][0]["message"]
    bert_jax.pretrain(
        init=run,
        data=story_corpus.path,
        out=tmp_path / "more",
        steps=1,
        overrides=RUN | {"train.learning_rate": 1e-9},
    )
    assert_close(saved_weights(tmp_path / "more"), saved_weights(run), 1e-6)
