"""The same `finetune` again resumes, whatever its task and start, and never passes old scores off as new."""

import dataclasses
import itertools
import json
import os
import random
import shutil

import pytest

import bert_jax
from bert_jax import InputError
from bert_jax.cli.main import main
from bert_jax.config.embedder import RerankerConfig
from bert_jax.config.generation import Generation
from bert_jax.config.task import TASK_NAMES
from bert_jax.run_folder.folder import RunFolder
from tests.embedders import embedding_model
from tests.support import SMALL_MODEL, SMALL_RUN, lively, losses, untrained, untrained_generative

SENTENCES = list(
    itertools.product(
        ["The miller", "A sailor", "Her cousin", "One farmer"],
        ["painted", "sold", "found"],
        ["red", "blue", "green"],
        ["boat", "cart"],
    )
)
# For each task, a record of each kind of data that it takes, from a sentence and its last word.
SEARCH = {
    "pairs": lambda text, x: {"query": text, "positive": f"the old {x}"},
    "triplets": lambda text, x: {"query": text, "positive": f"the old {x}", "negative": "a small ladder"},
    "scored": lambda text, x: {"sentence1": text, "sentence2": "the boat", "score": 0.5 + (x == "boat")},
}
RECORDS = {
    "classify": {
        "texts": lambda text, x: {"text": text, "label": x},
        "pairs": lambda text, x: {"sentence1": text, "sentence2": "the boat", "label": x},
    },
    "regress": {"texts": lambda text, x: {"text": text, "score": len(text) / 2}, "pairs": SEARCH["scored"]},
    "multilabel": {"texts": lambda text, x: {"text": text, "labels": text.split()[-2:]}},
    "tag": {"words": lambda text, x: {"tokens": text.split(), "tags": [*"OOOOO", "B-THING"]}},
    "qa": {"spans": lambda text, x: {"question": "the boat", "context": text, "answer": x * (x == "boat")}},
    "seq2seq": {"pairs": lambda text, x: {"source": text, "target": f"the {x}"}},
    "embed": SEARCH | {"plain text": lambda text, x: {"text": f"{text}. The old judge mended the {x}."}},
    "rerank": SEARCH,
}
ENCODERS = "export", "run", "sentence embedder", "classifier"
GENERATIVE = "released T5", "BART", "generative run", "random weights"
CASES = [
    (task, kind, start)
    for task in TASK_NAMES
    for kind in RECORDS[task]  # A new task fails here until it has records.
    for start in (GENERATIVE if task == "seq2seq" else ENCODERS)
]
# The two whose default rate follows from something that the run's own checkpoint hides.
IN_CI = [("embed", "plain text", "export"), ("seq2seq", "pairs", "released T5")]
# So few examples get 30 epochs by default. That is left to a seeded choice of one case for each task.
FULL_LENGTH = [random.Random(task).choice([x for x in CASES if x[0] == task]) for task in TASK_NAMES]
ONE_LAYER = {"model.num_layers": 1}


def records(task="classify", kind="texts", count=24, seed=0):
    chosen = random.Random(seed).sample(SENTENCES, count)
    return [RECORDS[task][kind](f"{who} {did} the {colour} {x}", x) for who, did, colour, x in chosen]


class Interruption(Exception):
    pass


def interrupt(line):
    raise Interruption


@pytest.fixture(scope="module")
def start_of(story_corpus, small_bert, tmp_path_factory):
    """The arguments of `finetune` for each kind of start."""
    tokenizer, folder = story_corpus.tokenizer, tmp_path_factory.mktemp("starts")
    # T5's higher rate shows only in a model that is wide enough for a default under 3e-4.
    wide = ONE_LAYER | {"model.hidden_size": 192}
    models = {
        "sentence embedder": lambda: embedding_model(tokenizer, pooling=("cls",), seq_len=48),
        "classifier": lambda: untrained(tokenizer, settings=ONE_LAYER, task="classify"),
        "released T5": lambda: untrained_generative(tokenizer, "t5-tiny", wide, liveliness=0.02),
        "BART": lambda: untrained_generative(tokenizer, "bart-tiny", ONE_LAYER),
    }
    presets = {"run": ("bert-tiny", {}), "generative run": ("t5-tiny", {"model.decoder_layers": 1})}

    def arguments(start):
        if start == "random weights":
            size = SMALL_MODEL | ONE_LAYER | {"model.decoder_layers": 1, "tokenizer.vocab_size": 300}
            return {
                "config": "transformer-tiny",
                "overrides": size | {"data.seq_len": 32, "train.batch_size": 4},
            }
        if start in models and not (folder / start).exists():
            bert_jax.export(models[start](), folder / start)
        elif start in presets and not (folder / start).exists():
            preset, more = presets[start]
            options = {"data": story_corpus.path, "steps": 1, "overrides": SMALL_RUN | more}
            bert_jax.pretrain(preset, out=folder / start, **options)
        return {"init": small_bert if start == "export" else folder / start}

    return arguments


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "kind", "start", "epochs"),
    [pytest.param(*case, 2, marks=[pytest.mark.exhaustive] * (case not in IN_CI)) for case in CASES]
    + [pytest.param(*case, None, marks=pytest.mark.exhaustive) for case in FULL_LENGTH],
)
def test_every_task_resumes_with_its_defaults(start_of, tmp_path, task, kind, start, epochs):
    seed = CASES.index((task, kind, start))
    train = records(task, kind, count=random.Random(seed).randint(22, 28), seed=seed)
    options, folder = (
        start_of(start) | {"train": train, "out": tmp_path, "epochs": epochs},
        RunFolder(tmp_path),
    )
    with pytest.raises(Interruption):
        bert_jax.finetune(task, **options, callbacks=[interrupt])
    config, head, before = folder.config(), folder.metadata().head, losses(tmp_path)

    resumed = bert_jax.finetune(task, **options)
    first, second = folder.metadata().starts
    assert 0 == first.step < second.step < config.train.steps == max(losses(tmp_path))
    assert before.items() <= losses(tmp_path).items()
    assert not resumed.already_finished

    assert bert_jax.finetune(task, **options) == dataclasses.replace(resumed, already_finished=True)
    with pytest.raises(InputError, match=r"different run: train\.learning_rate was"):
        bert_jax.finetune(task, **options, lr=config.train.learning_rate / 2)
    assert (folder.config(), folder.metadata().head, len(folder.metadata().starts)) == (config, head, 2)


TYPED = {"train.learning_rate": 5e-3, "data.seq_len": 32, "model.dropout": 0.0, "train.steps": 4}
WITH_A_TENTH_HELD_OUT = {"checkpoint.every_steps": 2, "eval.every_steps": 4, "task.method": "full"}


def finetune(settings=TYPED, init="model", **options):
    options = {"train": "train.jsonl", "out": "run"} | options
    return bert_jax.finetune("classify", init, overrides=settings | WITH_A_TENTH_HELD_OUT, **options)


@pytest.fixture(scope="module")
def stored(small_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.copytree(small_bert, folder / "model")
    (folder / "train.jsonl").write_text("\n".join(map(json.dumps, records())))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        finetune()
    return folder


@pytest.fixture
def run(stored, tmp_path, monkeypatch):
    """A finished run, in a working folder with its model and its data."""
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "copy"))
    return RunFolder("run")


def stop(run):
    shutil.rmtree(run.checkpoints / "4")
    shutil.rmtree(run.best)


def as_released(run):
    """Leaves only what release 0.2.0 stored."""
    run.request_file.unlink()
    stored = json.loads(run.metadata_file.read_text())
    stored["model_fingerprints"] = {"init": stored["model_fingerprints"]["init"]}
    new = "dev_set", "loaded_fingerprints", "data_version"
    run.metadata_file.write_text(json.dumps({key: x for key, x in stored.items() if key not in new}))


def train_on(path):
    model = bert_jax.load_model(path)
    bert_jax.export(dataclasses.replace(model, params=lively(model.params)), path)


def edit_json(path, **changes):
    with open(path) as file:
        content = json.load(file)
    with open(path, "w") as file:
        json.dump(content | changes, file)


def test_a_finished_run_says_that_it_is_one(run, capsys):
    flags = [f"--set={key}={value}" for key, value in (TYPED | WITH_A_TENTH_HELD_OUT).items()]
    command = ["finetune", "--task=classify", "--init=model", "--train=train.jsonl", "--out=run", *flags]
    assert main(command) == 0
    assert "finished already, and nothing was trained" in capsys.readouterr().out
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["already_finished"]


@pytest.mark.parametrize("key", ["train.learning_rate", "data.seq_len", "model.dropout"])
def test_leaving_a_setting_out_changes_it(run, key):
    with pytest.raises(InputError, match=f"different run: {key} was"):
        finetune({name: value for name, value in TYPED.items() if name != key})


@pytest.mark.parametrize("is_stopped", [False, True])
@pytest.mark.parametrize(
    "change", [lambda: train_on("model"), lambda: edit_json("model/config.json", layer_norm_eps=1e-3)]
)
def test_a_model_that_changed_in_place_is_refused(run, change, is_stopped):
    if is_stopped:
        stop(run)
    change()
    before = run.metadata_file.read_text()
    with pytest.raises(InputError, match="--init model has changed since the run"):
        finetune()
    assert run.metadata_file.read_text() == before


def test_more_seeds_do_not_start_from_a_changed_model(run):
    os.renames("run", "seeds/seed-0")
    train_on("model")
    with pytest.raises(InputError, match="--init model has changed"):
        finetune(out="seeds", seeds=2)
    assert os.listdir("seeds") == ["seed-0"]


def test_a_moved_model_is_the_same_and_the_run_stands_in_for_a_changed_one(run):
    os.rename("model", "moved")
    assert finetune(init="moved").already_finished
    train_on("moved")
    assert finetune(init="run").already_finished
    assert run.config().init == "moved"


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["gone", "gone, 0.2.0", "changed, 0.2.0"])
def test_a_stopped_run_resumes_without_the_model_that_it_began_from(run, caplog, fate):
    whole = finetune().metrics
    stop(run)
    if "0.2.0" in fate:
        as_released(run)
    shutil.rmtree("model") if "gone" in fate else train_on("model")
    assert finetune().metrics == whole
    assert ("--init model has changed" in caplog.text) == ("changed" in fate)


def test_a_released_run_is_checked_by_what_it_stored(run):
    as_released(run)
    with pytest.raises(InputError, match=r"train\.learning_rate was"):
        finetune(TYPED | {"train.learning_rate": 1e-3})
    assert finetune().already_finished
    train_on("model")
    with pytest.raises(InputError, match=r"--init model has changed .* is finished"):
        finetune()


def test_an_edit_that_keeps_the_datas_size_and_time_is_seen(run):
    status = os.stat("train.jsonl")
    with open("train.jsonl", "r+") as file:
        edited = file.read().replace("sold the", "the sold")
        file.seek(0)
        file.write(edited)
    os.utime("train.jsonl", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(InputError, match="--train is another corpus"):
        finetune()


def test_the_fingerprint_covers_all_that_a_model_declares_and_not_its_name(story_corpus):
    model = embedding_model(story_corpus.tokenizer)
    head = untrained(story_corpus.tokenizer, settings=ONE_LAYER, task="classify").head
    changes = [
        {"embedder": model.embedder.model_copy(update={"pooling": ("cls",)})},
        {"embedder": model.embedder.model_copy(update={"prompts": {"query": "find: "}})},
        {"embedder": None},
        {"head": head},
        {"head": head.model_copy(update={"labels": head.labels[::-1]})},
        {"reranker": RerankerConfig()},
        {"generation": Generation(beams=3)},
        {"tokenizer": model.tokenizer.with_spec(model.tokenizer.spec() | {"normalizer": None})},
        {"params": lively(model.params)},
        {},
    ]
    assert len({dataclasses.replace(model, **x).fingerprint for x in changes}) == len(changes)
    assert dataclasses.replace(model, name="a copy").fingerprint == model.fingerprint


@pytest.mark.slow
def test_a_miner_whose_pooling_was_edited_is_refused_and_one_that_has_gone_is_not_needed(
    story_corpus, small_bert, tmp_path
):
    miner = tmp_path / "miner"
    bert_jax.export(embedding_model(story_corpus.tokenizer, seq_len=64), miner)
    settings = {"task.miner": str(miner), "task.hard_negatives": 1, "train.steps": 1}
    options = {"train": records("embed", "pairs"), "out": tmp_path / "run", "overrides": settings}
    bert_jax.finetune("embed", small_bert, **options)
    bert_jax.export(embedding_model(story_corpus.tokenizer, seq_len=64, pooling=("max",)), miner)
    with pytest.raises(InputError, match=r"task\.miner .* has changed"):
        bert_jax.finetune("embed", small_bert, **options)
    shutil.rmtree(miner)
    assert bert_jax.finetune("embed", small_bert, **options).already_finished


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("flag", ["init", "teacher"])
def test_pretraining_says_that_its_model_has_changed(small_bert, story_corpus, tmp_path, caplog, flag):
    model = shutil.copytree(small_bert, tmp_path / "model")
    settings = {key: value for key, value in SMALL_RUN.items() if not key.startswith("model.")}
    options = {flag: model, "data": story_corpus.path, "out": tmp_path / "run", "overrides": settings}
    bert_jax.pretrain(**options, steps=1)
    bert_jax.pretrain(**options, steps=1)
    assert "finished already, so nothing is trained" in caplog.text
    edit_json(model / "config.json", layer_norm_eps=1e-3)
    with pytest.raises(InputError, match=f"--{flag} .* has changed .* is finished"):
        bert_jax.pretrain(**options, steps=1)
    assert bert_jax.pretrain(**options, steps=2).step == 2
    assert "Its steps so far come from the earlier version" in caplog.text


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_finished_run_does_not_answer_for_a_changed_probe(story_corpus, tmp_path):
    (probe := tmp_path / "probe.jsonl").write_text("\n".join(map(json.dumps, records())))
    settings = SMALL_RUN | {"eval.probe_steps": 2}
    options = {"data": story_corpus.path, "out": tmp_path / "run", "steps": 1, "overrides": settings}
    first = bert_jax.pretrain("bert-tiny", probe=probe, **options)
    assert bert_jax.pretrain("bert-tiny", probe=probe, **options) == first
    probe.write_text("\n".join(map(json.dumps, records(seed=1))))
    with pytest.raises(InputError, match=r"--probe .* has changed"):
        bert_jax.pretrain("bert-tiny", probe=probe, **options)
