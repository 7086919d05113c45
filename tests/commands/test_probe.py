import json
import random
import signal
import time

import pytest

import bert_jax
from bert_jax import InputError, load_config
from bert_jax.checkpoint import read_newest
from bert_jax.commands.overlap_probe import overlap_records
from bert_jax.commands.probe import probe_settings
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.storage.files import as_path
from bert_jax.training import signals
from tests.support import (
    SMALL_RUN,
    assert_close,
    finish,
    losses,
    numbered_tokenizer,
    pretrain_command,
    start_hosts,
    wait_until,
    write_stream,
)

THINGS = "boat", "cart", "kettle"
SETTINGS = SMALL_RUN | {"eval.every_steps": 2}


def write(path, header, row, count=90):
    rng = random.Random(0)
    rows = (row(n, rng.choice(THINGS)) for n in range(count))
    path.write_text("".join(f"{line}\n" for line in (*filter(None, [header]), *rows)))
    return path


def text(n, thing):
    return f"The miller sold {n} of the {thing}"


def question(n, thing):
    return json.dumps({"question": "What was sold?", "context": text(n, thing), "answer": thing})


@pytest.fixture
def labelled(tmp_path):
    return write(tmp_path / "things.csv", "text,label", lambda n, thing: f"{text(n, thing)},{thing}")


def probed(out):
    return {line["step"]: line for line in read_metrics(as_path(out)) if "eval_probe_accuracy" in line}


@pytest.mark.parametrize(
    ("name", "header", "row", "task"),
    [
        ("a.csv", "text,label", lambda n, x: f"{text(n, x)},{x}", "classify"),
        ("a.tsv", "sentence\tlabel", lambda n, x: f"{text(n, x)}\t{n % 2}", "classify"),
        ("a.txt", "", lambda n, x: f"{text(n, x)}\t{x}", "classify"),
        ("a.csv", "sentence1,sentence2,score", lambda n, x: f"{text(n, x)},A {x},{n % 9 / 2}", "regress"),
        ("a.csv", "text,labels", lambda n, x: f"{text(n, x)},{x}{';ladder' * (n % 2)}", "multilabel"),
        ("a.conll", "", lambda n, x: f"Sell\tO\nthe\tO\n{x}\tB-THING\n", "tag"),
        ("a.jsonl", "", question, "qa"),
    ],
)
def test_the_task_is_told_from_the_file(tmp_path, name, header, row, task):
    config = load_config("demo", {"eval.probe": str(write(tmp_path / name, header, row))})
    assert probe_settings(config)["task.name"] == task


def test_a_file_that_may_be_for_two_tasks_needs_its_task_set(tmp_path):
    file = write(tmp_path / "a.csv", "text,label", lambda n, x: f"{text(n, x)},{n % 30}")
    with pytest.raises(InputError, match="Give --probe-task"):
        probe_settings(load_config("demo", {"eval.probe": str(file)}))
    config = load_config("demo", {"eval.probe": str(file), "eval.probe_task": "regress"})
    assert probe_settings(config)["task.name"] == "regress"


def test_a_bad_probe_is_refused_before_text_is_prepared(stories, labelled, tmp_path):
    for options, message in (
        ({"probe": tmp_path / "absent.csv"}, "absent.csv"),
        ({"probe": labelled, "probe_task": "regress"}, "is no number"),
        ({"probe": labelled, "overrides": ["eval.probe_every_steps=7"]}, "a multiple of eval.every_steps"),
        ({"probe": [{"text": "A boat", "label": 1}]}, "path of one labelled file"),
        ({"probe_task": "classify"}, "there is no probe"),
    ):
        with pytest.raises(InputError, match=message):
            bert_jax.pretrain(data=stories, out=tmp_path / "run", **options)
        assert not (tmp_path / "run").exists()


def test_the_overlap_probes_labels_are_the_share_of_tokens_in_common(tmp_path):
    tokenizer, documents = numbered_tokenizer(405), [[range(n, n + 100)] for n in range(5, 405, 100)]
    train, dev = overlap_records([write_stream(tmp_path, documents, 405)], tokenizer, (60, 20))
    for record in (*train, *dev):
        first, second = (set(record[column].split()) for column in ("sentence1", "sentence2"))
        assert record["label"] == len(first & second) / len(first)
    seen, unseen = ({word for x in records for word in x["sentence1"].split()} for records in (train, dev))
    assert not seen & unseen
    with pytest.raises(InputError, match="needs 2 held-out documents"):
        overlap_records([write_stream(tmp_path, documents[:1], 405)], tokenizer, (60, 20))


@pytest.mark.slow
def test_a_watchdog_waits_while_another_runs_inside_it(monkeypatch):
    aborted = []
    monkeypatch.setattr(signals, "abort", aborted.append)
    with signals.Watchdog(0.5) as outer:
        outer.beat()
        with signals.Watchdog(0.5):
            time.sleep(1.5)
        assert not aborted
        wait_until(lambda: aborted)


@pytest.mark.slow
def test_a_probe_changes_nothing_and_may_come_and_go(story_corpus, labelled, tmp_path):
    def run(out, steps, probe=None):
        own = {"eval.probe_steps": 3, "eval.probe_every_steps": 4, "task.label_column": "label"}
        options = {"data": story_corpus.path, "out": tmp_path / out, "steps": steps, "probe": probe}
        return bert_jax.pretrain("bert-tiny", **options, overrides=SETTINGS | (own if probe else {}))

    run("plain", 6), run("probed", 6, labelled)
    assert list(probed(tmp_path / "probed")) == [0, 4, 6]
    assert probed(tmp_path / "probed")[6]["eval_baseline_probe_accuracy"] == 1  # One word decides the label.
    run("plain", 8, labelled), run("probed", 8)
    assert (list(probed(tmp_path / "plain")), list(probed(tmp_path / "probed"))) == ([8], [0, 4, 6])
    assert losses(tmp_path / "plain") == losses(tmp_path / "probed")
    first, second = (read_newest(as_path(tmp_path / x / "checkpoints")).groups for x in ("plain", "probed"))
    for group in first:
        assert_close(first[group], second[group], 0)
    found = bert_jax.report(tmp_path / "plain", tmp_path / "report.html")["findings"]
    assert "bag-of-words" in [each["kind"] for each in found]
    assert "probe accuracy" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_two_hosts_stop_inside_a_probe_on_sigterm_and_resume(story_corpus, labelled, tmp_path):
    def hosts(probe, probe_steps):
        settings = SETTINGS | {"mesh.fsdp": 2, "eval.probe_steps": probe_steps}
        return start_hosts([[*pretrain_command(story_corpus.path, out, 2, settings), "--probe", probe]] * 2)

    out = tmp_path / "run"
    first, second = hosts(labelled, 20_000)
    wait_until((out / "metrics.jsonl").exists, first, second)
    time.sleep(5)
    second.send_signal(signal.SIGTERM)
    assert "probe of step 0 was stopped" in finish(first, 75)
    finish(second, 75)
    assert read_newest(as_path(out / "checkpoints")).step == 1
    for process in hosts("overlap", 3):
        finish(process)
    last = read_metrics(as_path(out))[-1]
    assert last["eval_probe_overlap"] < last["eval_baseline_probe_overlap"]
