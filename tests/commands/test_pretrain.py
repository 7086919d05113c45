import json
import shutil

import numpy as np
import pytest

import bert_jax
from bert_jax import DivergedError, InputError
from bert_jax.checkpoint import list_steps
from bert_jax.data.pretraining.batches import Batches
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.storage.files import as_path
from bert_jax.storage.lock import exclusive
from tests.support import SMALL_RUN, assert_close, losses, saved_weights, write_stories

SETTINGS = SMALL_RUN | {"checkpoint.every_steps": 4, "eval.every_steps": 8, "checkpoint.keep": 5}


def pretrain(data, out, settings=(), steps=12, **options):
    return bert_jax.pretrain(
        "bert-tiny", data=data, out=out, steps=steps, overrides=SETTINGS | dict(settings), **options
    )


@pytest.fixture(scope="module")
def finished(stories, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    pretrain(stories, out)
    return out


@pytest.fixture
def interrupted(finished, tmp_path):
    """As a kill would leave it: metrics that run past the newest checkpoint, the last line cut short."""
    out = shutil.copytree(finished, tmp_path / "run")
    shutil.rmtree(out / "checkpoints/12")
    (out / "checkpoints/8").rename(out / "checkpoints/8.orbax-checkpoint-tmp")
    (out / "metrics.jsonl").write_bytes((out / "metrics.jsonl").read_bytes()[:-20])
    return out


def test_a_run_logs_and_evaluates_on_schedule(finished):
    lines = read_metrics(as_path(finished))
    assert [line["step"] for line in lines] == list(range(13))
    assert [line["step"] for line in lines if "eval_mlm_loss" in line] == [0, 8, 12]
    assert {
        "loss",
        "tokens_per_second",
        "input_wait",
        "gradient_norm",
        "learning_rate",
        "eval_unigram_loss",
    } <= set(lines[-1])
    assert lines[-1]["eval_mlm_loss"] < lines[0]["eval_mlm_loss"]
    assert list_steps(as_path(finished / "checkpoints")) == [4, 8, 12]


def test_tensorflow_reads_the_events(finished):
    import tensorflow as tf

    (path,) = (finished / "tensorboard").iterdir()
    events = [
        tf.compat.v1.Event.FromString(record)
        for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    ]
    read = {
        e.step: value.simple_value for e in events for value in e.summary.value if value.tag == "train/loss"
    }
    assert read == losses(finished)


def test_the_same_call_resumes_bit_for_bit(finished, interrupted, stories):
    tokenizer_written = (interrupted / "tokenizer/tokenizer.json").stat().st_mtime_ns
    assert pretrain(stories, interrupted).step == 12
    assert_close(saved_weights(interrupted), saved_weights(finished), 0)
    assert [line["step"] for line in read_metrics(as_path(interrupted))] == list(range(13))
    assert losses(interrupted) == losses(finished)
    assert (interrupted / "tokenizer/tokenizer.json").stat().st_mtime_ns == tokenizer_written


@pytest.mark.slow
def test_a_run_resumes_on_another_mesh_with_other_speed_settings(finished, interrupted, stories):
    pretrain(
        stories, interrupted, {"mesh.fsdp": 2, "mesh.tensor": 2, "train.microbatches": 2, "speed.remat": True}
    )
    assert losses(interrupted) == pytest.approx(losses(finished), abs=1e-5)


@pytest.mark.slow
def test_a_finished_run_is_left_alone_and_more_steps_extend_it(finished, stories, tmp_path, caplog):
    out = shutil.copytree(finished, tmp_path / "run")
    assert pretrain(stories, out).metrics == read_metrics(as_path(finished))[-1]
    assert "no better than word frequencies" in caplog.text
    with pytest.raises(InputError, match="at step 12, past"):
        pretrain(stories, out, steps=10)
    assert pretrain(stories, out, steps=14).metrics["learning_rate"] > 0
    assert list(losses(out)) == list(range(1, 15))


def test_a_different_run_is_refused_by_name_and_nothing_changes(interrupted, stories, tmp_path):
    def contents():
        return {
            path: path.read_bytes()
            for path in interrupted.rglob("*")
            if path.is_file() and "lock" not in path.name
        }

    before = contents()
    with pytest.raises(InputError, match=r"seed was 0 and is now 1; model\.num_layers was 1 and is now 2"):
        pretrain(stories, interrupted, {"seed": 1, "model.num_layers": 2})
    other = write_stories(tmp_path / "other.jsonl", seed=1)
    with pytest.raises(InputError, match=r"other\.jsonl"):
        pretrain(other, interrupted)
    with pytest.raises(InputError, match="--data is another corpus"):
        pretrain(bert_jax.prepare(other, tmp_path / "corpus", tokenizer=interrupted).path, interrupted)
    assert contents() == before


def test_two_runs_cannot_share_a_folder(stories, tmp_path):
    with exclusive(as_path(tmp_path)), pytest.raises(InputError, match="Another run is using"):
        pretrain(stories, tmp_path)


def test_a_folder_of_other_peoples_files_is_refused(stories, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        pretrain(stories, tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_corpus_whose_tokenizer_has_two_entries_swapped_is_refused(finished, stories, tmp_path):
    pieces = (finished / "tokenizer/vocab.txt").read_text().splitlines()
    for name in ("same", "swapped"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "vocab.txt").write_text("\n".join(pieces))
        pieces[20], pieces[21] = pieces[21], pieces[20]
    corpus = bert_jax.prepare(stories, tmp_path / "corpus", tokenizer=tmp_path / "swapped/vocab.txt")
    with pytest.raises(InputError, match="another tokenizer"):
        pretrain(corpus.path, tmp_path / "run", tokenizer=tmp_path / "same/vocab.txt")
    with pytest.raises(InputError, match="another tokenizer"):
        bert_jax.evaluate(finished, corpus.path)


def test_a_tokenizer_with_no_mask_is_refused_before_it_is_stored(stories, tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nred\n")
    with pytest.raises(InputError, match=r"no \[MASK\], which this task needs"):
        pretrain(stories, tmp_path / "run", tokenizer=tmp_path / "vocab.txt")
    assert not (tmp_path / "run/tokenizer").exists()
    with pytest.raises(InputError, match=r"no \[MASK\]"):
        bert_jax.prepare(stories, tmp_path / "corpus", tokenizer=tmp_path / "vocab.txt")


@pytest.mark.parametrize(
    ("separator", "cause"), [("\n\n", "blank line after every sentence"), (" ", "single document")]
)
@pytest.mark.slow
def test_text_that_cannot_give_pairs_is_refused_and_the_advice_works(tmp_path, separator, cause):
    (tmp_path / "text.txt").write_text(separator.join(f"The boat number {n} is red." for n in range(200)))
    with pytest.raises(InputError, match=f"{cause}.*objective.pairs=none"):
        pretrain(tmp_path / "text.txt", tmp_path / "run")
    if separator == " ":
        assert np.isfinite(
            pretrain(tmp_path / "text.txt", tmp_path / "run", {"objective.pairs": "none"}, 1).metrics["loss"]
        )


def test_nan_from_step_5_ends_the_run_and_keeps_the_good_checkpoints(stories, tmp_path, monkeypatch):
    def poisoned(self, step, rows, at=Batches.at):
        batch = at(self, step, rows)
        batch.masked.weights[:] *= np.nan if step + 1 >= 5 else 1
        return batch

    monkeypatch.setattr(Batches, "at", poisoned)
    with pytest.raises(DivergedError, match="checkpoint is from step 4"):
        pretrain(stories, tmp_path, {"checkpoint.every_steps": 1, "checkpoint.keep": 2})
    assert list_steps(as_path(tmp_path / "checkpoints")) == [3, 4]
    assert all(np.isfinite(x).all() for x in saved_weights(tmp_path).values())
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1], parse_constant=pytest.fail)
    assert (last["step"], last["skipped"], last["loss"]) == (9, 5, None)


@pytest.mark.slow
def test_checkpoints_are_also_saved_by_time(stories, tmp_path):
    pretrain(stories, tmp_path, {"checkpoint.every_steps": 1000, "checkpoint.every_minutes": 1e-9})
    assert len(list_steps(as_path(tmp_path / "checkpoints"))) == 5


@pytest.mark.slow
def test_a_profile_is_written_on_request(stories, tmp_path):
    pretrain(stories, tmp_path, {"speed.profile_at": 2})
    (trace,) = tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    assert b"train_step" in trace.read_bytes()


@pytest.mark.slow
def test_init_starts_from_the_models_weights_and_then_resuming_outranks_it(finished, stories, tmp_path):
    start = bert_jax.export(finished, tmp_path / "start")
    settings = {key: value for key, value in SETTINGS.items() if not key.startswith("model.")}
    options = {"data": stories, "init": start, "out": tmp_path / "run", "steps": 6, "overrides": settings}
    bert_jax.pretrain(**options)
    first_line, expected = read_metrics(as_path(tmp_path / "run"))[0], saved_weights(tmp_path / "run")
    assert first_line["eval_loss"] == read_metrics(as_path(finished))[-1]["eval_loss"]
    shutil.rmtree(tmp_path / "run/checkpoints/6")
    (start / "model.safetensors").unlink()
    bert_jax.pretrain(**options)
    assert_close(saved_weights(tmp_path / "run"), expected, 0)


def test_init_refuses_another_architecture(finished, stories, tmp_path):
    with pytest.raises(InputError, match=r"model\.num_layers cannot change with --init"):
        pretrain(stories, tmp_path, {"model.num_layers": 3}, init=finished)


@pytest.mark.slow
def test_a_sampled_softmax_continues_only_a_model_whose_bias_knows_frequencies(finished, stories, tmp_path):
    sampled = {"objective.softmax_samples": 16, "train.unigram_bias": True}
    with pytest.raises(InputError, match="softmax_samples=null"):
        pretrain(stories, tmp_path / "refused", sampled, init=finished)
    first = pretrain(stories, tmp_path / "first", sampled, steps=2)
    assert pretrain(stories, tmp_path / "second", sampled, steps=2, init=first).step == 2


def test_evaluate_is_the_same_at_any_batch_size(finished, tmp_path):
    seven = write_stories(tmp_path / "seven.jsonl", documents=7, seed=3)
    first, *others = (
        bert_jax.evaluate(finished, seven, overrides={"eval.batch_size": n}) for n in (2, 8, 12)
    )
    assert {"mlm_loss", "mlm_accuracy", "nsp_accuracy"} <= set(first)
    assert all(scores == pytest.approx(first, abs=1e-6) for scores in others)


def test_inspect_tells_runs_corpora_and_fit_apart(finished, story_corpus, tmp_path):
    assert bert_jax.inspect(finished)["checkpoints"] == [4, 8, 12]
    metadata = bert_jax.inspect(story_corpus.path)
    assert (metadata["kind"], metadata["documents"], metadata["unknown_rate"]) == ("corpus", 120, 0)
    assert metadata["row_fill"] > 0.97
    assert metadata["nsp_balance"] == pytest.approx(0.5, abs=0.05)
    assert "[MASK]" in metadata["examples"][0]["text"]
    (tmp_path / "greek.txt").write_text("ωμέγα ωμέγα the boat")
    fit = bert_jax.inspect(finished, data=tmp_path / "greek.txt")
    assert fit["unknown_rate"] == 0.5
    assert "ω" in [entry["character"] for entry in fit["worst_characters"]]
