import json
import shutil
import sys

import numpy as np
import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.cli.main import main
from bert_jax.run_folder.folder import RunFolder
from bert_jax.runs import teacher as teacher_module
from tests.embedders import embedding_model
from tests.support import assert_close, finish, saved_weights, start_hosts, untrained

WHO = ["The miller", "A sailor", "Her cousin", "One farmer", "His neighbour"]
COLOURS = ["red", "blue", "green", "small"]
SETTINGS = {"train.learning_rate": 5e-3, "train.log_every": 1, "train.batch_size": 32}


def texts(verb, things=("boat", "cart")):
    return [f"{who} {verb} the {colour} {thing}" for thing in things for who in WHO for colour in COLOURS]


def records(task, verb, things=("boat", "cart")):
    def record(text):
        *_, colour, thing = words = text.split()
        label = thing if thing in ("boat", "cart") else "other"
        return {
            "classify": {"text": text, "label": label},
            "multilabel": {"text": text, "labels": [label, *["other"] * (colour == "red")]},
            "regress": {"text": text, "score": 3 + len(colour) / 10},
            "tag": {"tokens": words, "tags": ["B-WHO", "I-WHO", "O", "O", "O", "O"]},
            "embed": {"query": " ".join(words[:3]) + f" {colour}", "positive": text},
            "rerank": {"query": " ".join(words[:3]) + f" {colour}", "positive": text},
        }[task]

    return list(map(record, texts(verb, things)))


def distil(teacher, out, task="classify", settings=(), **options):
    data = {"train": records(task, "sold"), "dev": records(task, "found"), "epochs": 2}
    overrides = SETTINGS | dict(settings)
    return bert_jax.finetune(task, teacher=teacher, out=out, overrides=overrides, **data | options)


@pytest.fixture(scope="module")
def teacher(story_corpus, tmp_path_factory):
    """It knows a third class, of which its student gets no labelled example."""
    start, things = untrained(story_corpus.tokenizer, liveliness=0.02), ("boat", "cart", "kettle")
    data = {"train": records("classify", "sold", things), "dev": records("classify", "found", things)}
    settings = SETTINGS | {"train.batch_size": 8, "task.method": "full"}
    out = tmp_path_factory.mktemp("teacher")
    return bert_jax.finetune("classify", start, out=out, epochs=10, overrides=settings, **data)


@pytest.fixture(scope="module")
def extra_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("extra") / "extra.txt"
    file.write_text("\n".join([*texts("mended", ["kettle"]), "", texts("found")[0].upper()]))
    return file


@pytest.fixture(scope="module")
def student(teacher, extra_file, tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("student"), {"checkpoint.every_steps": 30}
    return distil(teacher, out, settings=settings, extra_text=[str(extra_file)], epochs=3)


def test_a_student_learns_from_extra_text_a_class_that_its_labels_lack(student):
    assert student.metrics["accuracy"] == 1
    found = bert_jax.predict(student, texts("carried", ["kettle"]))
    assert {x["label"] for x in found} == {"other"}
    # A blank line and a text of the dev set are left out.
    assert RunFolder(student).metadata().extra_corpora[0].documents == 20


def test_teacher_and_student_stand_side_by_side(teacher, student):
    theirs, ours = student.side_by_side.teacher, student.side_by_side.student
    assert (theirs.layers, ours.layers) == (2, 1)
    assert theirs.score == bert_jax.evaluate(teacher, records("classify", "found"))["accuracy"]
    assert ours.score == student.metrics["accuracy"]
    assert (theirs.parameters, ours.parameters) == tuple(
        bert_jax.load_model(x).parameters for x in (teacher, student)
    )
    assert not student.dev_set.chooses
    assert not student.dev_set.seen_by_teacher


def test_transformers_loads_a_student_whose_card_calls_its_labels_model_labelled(student, tmp_path, torch):
    from transformers import pipeline

    folder = bert_jax.export(student, tmp_path / "export")
    classifier, inputs = (
        pipeline("text-classification", str(folder)),
        texts("painted", ["cart", "kettle"])[::7],
    )
    assert classifier.model.config.num_hidden_layers == 1
    assert [x["score"] for x in classifier(inputs)] == pytest.approx(
        [x["score"] for x in bert_jax.predict(student, inputs)], abs=1e-5
    )
    card = (tmp_path / "export/README.md").read_text()
    assert "| Model-labelled by that teacher | those examples, 20 extra texts (extra.txt)" in card
    assert str(tmp_path.parent) not in card + (tmp_path / "export/bert_jax.json").read_text()


def test_a_stopped_student_resumes_exactly_and_the_teacher_labels_nothing_again(
    teacher, student, extra_file, tmp_path, monkeypatch
):
    out = shutil.copytree(student.path, tmp_path / "run")
    shutil.rmtree(max((out / "checkpoints").iterdir(), key=lambda x: int(x.name) if x.name.isdigit() else 0))
    shutil.rmtree(out / "best")
    monkeypatch.setattr(teacher_module, "_Runner", None)
    options = {"settings": {"checkpoint.every_steps": 30}, "epochs": 3}
    with pytest.raises(InputError, match="--extra-text is another corpus"):
        distil(teacher, out, extra_text={"text": texts("mended")}, **options)
    resumed = distil(teacher, out, extra_text=shutil.copy(extra_file, tmp_path), **options)
    assert not resumed.already_finished
    assert resumed.side_by_side == student.side_by_side
    assert_close(saved_weights(out), saved_weights(student.path), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": 3}, "has 2 layer.s.. Lower it"),
        ({"layers": 0}, "task.layers"),
        ({"task": "tag"}, "not trained for --task tag.*or give --task classify"),
        ({"train": [{"text": "A boat", "label": x} for x in ("boat", "ship")]}, "`ship`, which is not among"),
        ({"extra_text": {"text": ["", " "]}}, "--extra-text holds no text"),
        ({"extra_text": {"text": ["Это лодка"] * 9}}, "extra texts"),
        (
            {"train": [{"text": x, "text_pair": x, "label": x[-4:]} for x in texts("sold")], "dev": None},
            "takes one text",
        ),
        ({"settings": {"task.method": "linear"}}, "does not train a student"),
    ],
)
def test_what_cannot_be_distilled_is_refused_and_leaves_no_run(teacher, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        distil(teacher, tmp_path / "run", **options)
    assert not RunFolder(tmp_path / "run").exists()


def test_a_teacher_has_to_be_fine_tuned_and_extra_text_needs_one(story_corpus, small_bert, tmp_path):
    with pytest.raises(InputError, match="Fine-tune it first"):
        distil(untrained(story_corpus.tokenizer), tmp_path / "run")
    with pytest.raises(InputError, match="Give a fine-tuned model as --teacher"):
        distil(None, tmp_path / "run", init=small_bert, extra_text={"text": ["A boat"]})
    qa = [{"question": "Which", "context": x, "answer": x[-4:]} for x in texts("sold")]
    with pytest.raises(InputError, match="and not for qa"):
        bert_jax.finetune("qa", teacher=untrained(story_corpus.tokenizer, task="qa"), train=qa, out=tmp_path)


def test_a_teacher_in_other_units_than_the_labels_is_refused(story_corpus, tmp_path):
    train = [{"text": x, "score": 1000 + len(x)} for x in texts("sold")]
    with pytest.raises(InputError, match="Give labels in its units"):
        distil(untrained(story_corpus.tokenizer, task="regress"), tmp_path, "regress", train=train, dev=None)


def test_the_teachers_labels_have_a_limit(teacher, tmp_path, monkeypatch):
    monkeypatch.setattr(teacher_module, "_MOST_TARGETS", 100)
    with pytest.raises(InputError, match="Give less text"):
        distil(teacher, tmp_path / "run")


@pytest.mark.slow
def test_the_command_says_so_if_the_teacher_was_trained_on_the_dev_set(teacher, tmp_path, capsys):
    train = tmp_path / "train.jsonl"
    train.write_text("\n".join(map(json.dumps, records("classify", "sold", ("boat", "cart", "kettle")))))
    command = ["finetune", "--task", "classify", "--teacher", teacher.path, "--train", str(train)]
    command += ["--out", str(tmp_path / "run"), "--epochs", "1", "--seeds", "2"]
    assert main(command) == 0
    text = capsys.readouterr().out
    assert "its teacher was trained on these examples" in text
    assert "ms for one input" in text
    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["teacher"]["recorded_score"] == pytest.approx(teacher.metrics["accuracy"])
    assert result["student"]["parameters"] < result["teacher"]["parameters"]
    assert len({x.read_bytes() for x in (tmp_path / "run").glob("seed-*/transfer_set.safetensors")}) == 1


@pytest.fixture(scope="module")
def other_start(stories, tmp_path_factory):
    """A narrower model, whose tokenizer cuts most words into several pieces."""
    settings = ["tokenizer.kind=bpe", "tokenizer.vocab_size=290", "text.heldout_share=0.1"]
    tokenizer = bert_jax.prepare(stories, tmp_path_factory.mktemp("bpe"), overrides=settings).tokenizer
    return untrained(tokenizer, settings={"model.num_layers": 1, "model.hidden_size": 24}, liveliness=0.02)


def outputs(model, task, inputs):
    if task == "embed":
        vectors = np.asarray(bert_jax.embed(model, inputs))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    found = bert_jax.predict(model, [(x[:14], x) for x in inputs] if task == "rerank" else inputs)
    if task == "tag":
        return np.array([x["scores"] for x in found])
    return np.array([list(x["scores"].values()) if "scores" in x else list(x.values())[-1:] for x in found])


@pytest.mark.slow
@pytest.mark.parametrize("task", ["multilabel", "regress", "tag", "embed", "rerank"])
def test_a_student_with_another_tokenizer_learns_what_its_teacher_gives(
    story_corpus, other_start, tmp_path, task
):
    """The teacher is untrained, so its outputs cannot be learned from the labels."""
    tokenizer, inputs = story_corpus.tokenizer, texts("mended", ["boat", "cart", "kettle"])
    teacher = (
        embedding_model(tokenizer) if task == "embed" else untrained(tokenizer, task=task, liveliness=0.3)
    )
    options = {"init": other_start, "extra_text": {"text": inputs}, "epochs": 12}
    options["train"] = records(task, "sold")[::7]  # Few labels, since they contradict the teacher.
    if task == "rerank":
        options["extra_text"] = [(x[:14], x) for x in inputs]
    if task == "regress":
        options["train"] = [
            x | {"score": y["value"]}
            for x, y in zip(records(task, "sold"), bert_jax.predict(teacher, texts("sold")), strict=True)
        ]
    student = distil(teacher, tmp_path, task, **options)
    theirs, ours = outputs(teacher, task, inputs), outputs(student, task, inputs)
    assert np.corrcoef(*((x - x.mean(0)).ravel() for x in (ours, theirs)))[0, 1] > 0.7


@pytest.mark.slow
def test_layers_alone_keeps_the_lowest_and_a_teacher_its_outer_ones(story_corpus, tmp_path):
    deep = untrained(story_corpus.tokenizer, settings={"model.num_layers": 4}, task="classify")
    options = {"layers": 2, "epochs": 1, "settings": {"train.learning_rate": 1e-12, "task.method": "full"}}
    runs = {1: distil(None, tmp_path / "a", init=deep, **options), 3: distil(deep, tmp_path / "b", **options)}
    for kept, run in runs.items():
        params, name = bert_jax.load_model(run).params, "encoder.layers.{}.feed_forward.input.kernel"
        assert name.format(2) not in params
        for ours, theirs in ((0, 0), (1, kept)):
            np.testing.assert_allclose(params[name.format(ours)], deep.params[name.format(theirs)], atol=1e-7)


@pytest.mark.slow
def test_two_hosts_train_one_student(teacher, tmp_path):
    (train := tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, records("classify", "sold"))))
    flags = f"--task classify --teacher {teacher.path} --train {train} --out {tmp_path / 'run'} --epochs 1"
    for host in start_hosts([[sys.executable, "-m", "bert_jax", "finetune", *flags.split()]] * 2):
        finish(host)
    assert RunFolder(tmp_path / "run").metadata().side_by_side.student.layers == 1
