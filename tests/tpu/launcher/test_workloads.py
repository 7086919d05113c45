"""`launch --selftest` and `launch --task`, with stand-ins for the commands that the workers run."""

import shlex
from dataclasses import replace

import pytest

from bert_jax.cli.main import build_parser, main
from bert_jax.config import load_config
from bert_jax.errors import BertJaxError, ResumableError
from bert_jax.runs.request import finetuning_request
from bert_jax.tpu.launcher import launching, pod_status, supervisor
from tests.tpu.launcher.stand_in import IS_FIRST_WORKER, LIMIT, QUICK, UNTIL_STOPPED, each_start_until_told

pytestmark = pytest.mark.usefixtures("nothing_is_left")

PLACE = "launch --tpu v4-16 --zone us-central1-a --out gs://bucket/run"
FINETUNE = {"task": "tag", "init": "gs://bucket/m", "train": "gs://bucket/a b.tsv", "dev": "gs://bucket/c"}


def record_arguments(pod):
    return f"{IS_FIRST_WORKER} || exit 0; printf '%s\\n' \"$@\" >'{pod.folder}/arguments'"


def recorded_arguments(pod):
    words = (pod.folder / "arguments").read_text().splitlines()
    return words[words.index("bert_jax") + 1 :]


@pytest.fixture
def no_models(monkeypatch):
    monkeypatch.setattr(launching, "find_models", lambda *_: [])


@pytest.mark.parametrize(("ending", "status"), [("exit 0", 0), ("exit 1", 1), ("kill -ABRT $$", 1)])
def test_a_selftest_runs_once_shows_its_table_and_deletes_the_slice(pod, ending, status, capsys):
    pod.training = f"echo start; {record_arguments(pod)}; echo 'hosts ok'; {ending}"
    assert main(shlex.split(f"{PLACE} --selftest")) == status
    assert "\nhosts ok\n" in capsys.readouterr().err
    assert (len(pod.requested), pod.output().count("start\n")) == (1, 2)
    assert recorded_arguments(pod) == ["selftest", "--out=gs://bucket/run/selftest", "--platform=tpu"]


def test_a_selftest_can_be_repeated_and_leaves_the_folder_to_the_run(pod, caplog):
    pod.launch(selftest=True).result(LIMIT)
    pod.launch(selftest=True, config="bert-base", data="gs://bucket/corpus").result(LIMIT)
    assert "does not use --config, --data" in caplog.text
    pod.launch().result(LIMIT)
    assert (len(pod.requested), pod_status(pod.out)["tpus_requested"]) == (3, 1)


def test_a_selftest_whose_chips_never_start_fails_on_its_first_slice(pod):
    pod.training = "echo 'error: Busy.'; exit 75"
    with pytest.raises(BertJaxError, match=r"The selftest could not run\. 5 starts .* Busy") as raised:
        pod.launch(selftest=True).result(LIMIT)
    assert (raised.value.exit_code, len(pod.requested)) == (1, 1)


def test_a_selftest_that_hangs_is_ended(pod, monkeypatch):
    monkeypatch.setattr(supervisor, "TIMING", replace(QUICK, selftest=0.1))
    pod.training = f"exec sleep {LIMIT}"
    with pytest.raises(BertJaxError, match="The selftest did not end within"):
        pod.launch(selftest=True).result(LIMIT)


def test_ctrl_c_deletes_the_slice_of_a_selftest(pod, monkeypatch):
    def interrupt(_):
        pod.wait_for("training")
        raise KeyboardInterrupt

    pod.training = UNTIL_STOPPED
    monkeypatch.setattr(supervisor.LogFollower, "new_lines", interrupt)
    with pytest.raises(ResumableError, match="selftest was interrupted"):
        pod.launch(selftest=True).result(LIMIT)


@pytest.mark.parametrize(
    "overrides",
    [
        ["train.learning_rate=2e-5", "task.text_column=my words"],
        {"train": {"learning_rate": 2e-5}, "task.text_column": "my words"},
    ],
)
def test_finetune_gets_its_flags(pod, no_models, overrides, caplog):
    pod.training = record_arguments(pod)
    pod.launch(**FINETUNE, epochs=2, seeds=3, overrides=overrides, price=1.5).result(LIMIT)
    parsed = vars(build_parser().parse_args(recorded_arguments(pod)))
    files = {flag: [FINETUNE[flag]] for flag in ("train", "dev")}
    assert parsed.items() >= (FINETUNE | files | {"epochs": 2, "seeds": 3, "out": pod.out}).items()
    settings = load_config("bert-tiny", parsed["overrides"])
    assert (settings.train.learning_rate, settings.task.text_column) == (2e-5, "my words")
    assert "8 chip(s) on 2 host(s), at $12.00 an hour" in caplog.text

    pod.launch(**FINETUNE, epochs=2, seeds=3, overrides=overrides).result(LIMIT)
    assert len(pod.requested) == 1
    pod.launch(**FINETUNE, epochs=2, seeds=4, overrides=overrides).result(LIMIT)
    assert len(pod.requested) == 2


def test_a_search_task_gets_its_own_settings(pod, no_models):
    pod.training = record_arguments(pod)
    asked = {"task": "embed", "init": "gs://bucket/m", "train": "gs://bucket/text", "batch_size": 4096}
    pod.launch(**asked, overrides=["task.dimensions=[64, 128]"]).result(LIMIT)
    parsed = build_parser().parse_args(recorded_arguments(pod))
    assert (parsed.task, parsed.train, parsed.dev) == ("embed", ["gs://bucket/text"], None)
    assert list(load_config("bert-tiny", parsed.overrides).task.dimensions) == [64, 128]
    assert "4096" in " ".join(recorded_arguments(pod))


def test_a_translation_model_starts_from_a_preset_on_two_files(pod, no_models):
    pod.training, files = record_arguments(pod), ["gs://bucket/a.en", "gs://bucket/a.de"]
    pod.launch(task="seq2seq", config="transformer-tiny", train=files).result(LIMIT)
    parsed = build_parser().parse_args(recorded_arguments(pod))
    assert (parsed.init, parsed.config, parsed.train) == (None, None, files)
    on_workers = finetuning_request("seq2seq", None, overrides=parsed.overrides).given
    assert on_workers == finetuning_request("seq2seq", None, "transformer-tiny").given


def test_each_seed_of_a_finetuning_run_counts_as_progress(pod, no_models):
    pod.training = f"{each_start_until_told(pod)}; [ $start = 5 ]"
    launcher = pod.launch(**FINETUNE, seeds=5)
    for seed in range(5):
        pod.wait_for(f"start {seed + 1}")
        pod.gcs.put(f"{pod.out}/seed-{seed}/checkpoints/10/commit_success.txt", b"")
        (pod.folder / f"go{seed + 1}").touch()
    launcher.result(LIMIT)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--task tag --init gs://bucket/m", "give --init and --train"),
        ("--task tag --init gs://bucket/m --train gs://bucket/a --epochs 1.5", "whole number"),
        ("--task tag --init gs://bucket/m --train gs://bucket/a --lr 0", "train.learning_rate"),
        (
            "--task tag --init gs://bucket/m --train gs://bucket/a --config bert-base",
            "no effect on `finetune`",
        ),
        ("--task tag --init gs://bucket/m --train gs://bucket/a --probe gs://bucket/b", "--probe is for pre"),
        ("--data gs://bucket/a --epochs 2 --steps 9", "Leave one out"),
        ("--data gs://bucket/a --probe a.csv", "cannot see a.csv"),
        ("--data gs://bucket/a --config bert-base --set model.hidden_size=1200000", "the TPU has 256.0 GiB"),
        ("--task tags --init gs://bucket/m --train gs://bucket/a --dev gs://bucket/b", "tags"),
        ("--task tag --init gs://bucket/m --train a.tsv --dev gs://bucket/b", "cannot see a.tsv"),
        ("--task tag --init gs://bucket/m --train gs://bucket/a --dev gs://bucket/b --seeds 0", "at least 1"),
    ],
)
def test_bad_requests(flags, advice, capsys):
    assert main(shlex.split(f"{PLACE} {flags} --dry-run")) == 2
    assert advice in capsys.readouterr().err


def test_an_architecture_that_was_set_reaches_the_workers_as_set(pod, no_models):
    """With --init, `pretrain` stretches the positions only if that was --set, and not for a config file."""
    pod.training = record_arguments(pod)
    pod.launch(init="gs://bucket/m", overrides=["model.max_positions=1024", "seed=1"]).result(LIMIT)
    assert build_parser().parse_args(recorded_arguments(pod)).overrides == ["model.max_positions=1024"]


def test_an_unknown_task_is_refused_before_anything_is_made(pod, capsys):
    assert main(shlex.split(f"{PLACE} --task ner --init gs://bucket/m --train gs://bucket/a")) == 2
    assert "should be 'classify'" in capsys.readouterr().err
    assert (pod.requested, pod.gcs.files()) == ([], {})


def test_finetune_gets_a_config_file_as_settings_and_needs_no_dev_set(pod, no_models, tmp_path):
    (file := tmp_path / "mine.yaml").write_text("task: {patience: 2, labels: [no, yes]}\ntrain.warmup: 0.2\n")
    pod.training = record_arguments(pod)
    options = {"config": file, "lr": 1e-5, "batch_size": 8, "overrides": ["train.warmup=0.3"]}
    pod.launch(**FINETUNE | {"dev": None}, **options).result(LIMIT)
    parsed = build_parser().parse_args(recorded_arguments(pod))
    assert (parsed.dev, parsed.config, parsed.lr, parsed.batch_size) == (None, None, 1e-5, 8)
    settings = load_config("bert-tiny", parsed.overrides)
    assert (settings.task.patience, settings.task.labels, settings.train.warmup) == (2, ("no", "yes"), 0.3)


def test_pretrain_gets_its_epochs_also_when_it_resumes(pod):
    pod.training = record_arguments(pod)
    for n, epochs in enumerate((1.5, 3), 1):
        pod.launch(epochs=epochs, probe="gs://bucket/reviews.csv").result(LIMIT)
        assert (build_parser().parse_args(recorded_arguments(pod)).epochs, len(pod.requested)) == (epochs, n)
        pod.save(10)
