"""GPUs that JAX cannot use, and which GPUs each process takes. The driver is a fake, and JAX is real."""

import json
import os
import socket
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_jax import InputError
from bert_jax.distributed import devices, gpus
from tests.fakes import cuda
from tests.support import finish, losses, pretrain_command, start

_NOTHING_CHOSEN = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}


def with_gpus(script, arguments=(), environment=(), **machine):
    prelude = f"import sys, jax\nfrom tests.fakes import cuda\ncuda.install(**{machine!r})\n"
    command = [sys.executable, "-c", prelude + script, *map(str, arguments)]
    return start(command, env=_NOTHING_CHOSEN | dict(environment), cwd=Path(__file__).parents[2])


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"version": 12080}, ["driver is below 580", "uninstall jax-cuda13-plugin", "`cuda12` extra"]),
        ({"model": cuda.V100}, ["Tesla V100 has compute capability 7.0", "`cuda12` extra"]),
        ({"model": cuda.V100, "plugin": None}, ["no CUDA plugin", "the `cuda12` extra"]),
        ({"plugin": None}, ["no CUDA plugin", "the `cuda` extra"]),
        ({"version": None, "plugin": None}, ["`cuda` extra", "`cuda12`"]),
        ({"version": 11080, "plugin": 12}, ["driver is below 525"]),
        ({"model": ("Tesla K80", 3, 7), "version": 11040}, ["capability 3.7", "needs 5.2"]),
        ({"uuids": ()}, ["CUDA_VISIBLE_DEVICES"]),
    ],
)
def test_a_gpu_that_jax_cannot_use_is_named_with_its_fix(monkeypatch, machine, words):
    cuda.install(monkeypatch.setattr, **machine)
    assert [word for word in words if word not in gpus.problem()] == []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpus.problem() is None


@pytest.mark.parametrize(
    "machine", [{}, {"plugin": 12}, {"plugin": 12, "model": cuda.V100, "version": 12020}]
)
def test_a_plugin_that_suits_the_gpu_is_no_problem(monkeypatch, machine):
    cuda.install(monkeypatch.setattr, **machine)
    assert gpus.problem() is None


def test_a_driver_that_is_too_old_is_not_worth_trying_again(monkeypatch):
    def fail():
        raise RuntimeError("Unable to initialize backend 'cuda': CUDA driver version is insufficient.")

    jax.devices()
    cuda.install(monkeypatch.setattr)
    monkeypatch.setattr(jax, "devices", fail)
    with pytest.raises(InputError, match="`cuda12`"):
        devices.open_devices()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_training_takes_the_cpu_only_if_asked(story_corpus, tmp_path):
    main = "from bert_jax.cli.main import main; sys.exit(main())"
    arguments = pretrain_command(story_corpus.path, tmp_path / "run", 2)[3:]
    # The second machine's driver and plugin suit each other, and yet JAX comes up with the CPU.
    for flags, machine in [([], {"version": 12080}), ([], {}), (["--platform=gpu"], {"model": cuda.V100})]:
        errors = finish(with_gpus(main, [*arguments, *flags], **machine), 2)
        assert ("`cuda12`" in errors, "--platform cpu" in errors, "Traceback" in errors) == (
            True,
            True,
            False,
        )
    assert not (tmp_path / "run").exists()
    finish(with_gpus(main, [*arguments, "--platform=cpu"], version=12080))
    assert len(losses(tmp_path / "run")) == 2


_INFER_THEN_TRAIN = """
import bert_jax, pytest
from bert_jax.distributed.devices import open_devices
assert bert_jax.embed(sys.argv[1], ["the boat"]) is not None
assert bert_jax.embed(sys.argv[1], ["the cart"]) is not None
with pytest.raises(bert_jax.InputError, match="cuda12"):
    bert_jax.pretrain(out=sys.argv[2])
assert open_devices("cpu") == open_devices()
"""


@pytest.mark.slow
@pytest.mark.parametrize("version", [12080, pytest.param(13000, marks=pytest.mark.exhaustive)])
def test_inference_warns_once_and_leaves_training_to_refuse(small_bert, tmp_path, version):
    errors = finish(with_gpus(_INFER_THEN_TRAIN, [small_bert, tmp_path], version=version))
    assert errors.count("Using the CPU.") == 1


@given(st.lists(st.tuples(st.integers(1, 8), st.integers(1, 8)), min_size=1, max_size=4), st.randoms())
def test_no_gpu_is_taken_twice_and_fewer_are_idle_than_there_are_sharers(groups, random):
    groups = [(max(count, sharers), sharers) for count, sharers in groups]
    seen = [
        [f"{g}.{n}" for n in range(count)] for g, (count, tasks) in enumerate(groups) for _ in range(tasks)
    ]
    random.shuffle(seen)
    taken = [uuids[index] for process, uuids in enumerate(seen) for index in gpus.share_of(process, seen)]
    assert len(set(taken)) == len(taken) == sum(count - count % tasks for count, tasks in groups)


def test_more_processes_than_gpus_are_refused():
    with pytest.raises(InputError, match=r"2 processes share 1 GPU.*--ntasks-per-node=1"):
        gpus.share_of(0, [["a"], ["a"]])


_UNDER_SLURM = """
import json
from jax._src import xla_bridge
from bert_jax.distributed import devices, hosts
with hosts.joined(hosts.Cluster(), devices.select_platform("auto"), 120):
    print(json.dumps(xla_bridge._options_from_jax_configs("cuda").get("visible_devices", "all")), flush=True)
    jax.config.update("jax_platforms", "cpu")
"""


def slurm_tasks(tasks, **environment):
    """What JAX's CUDA client would be told to use, in tasks of a local id and the GPUs that each sees."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment |= {"JAX_COORDINATOR_PORT": port, "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    environment |= {"SLURM_JOB_ID": 1, "SLURM_STEP_NODELIST": "127.0.0.1"}
    environment |= {"SLURM_NTASKS": len(tasks), "SLURM_STEP_NUM_TASKS": len(tasks)}
    processes = []
    for rank, (local, uuids) in enumerate(tasks):
        variables = environment | {"SLURM_PROCID": rank, "SLURM_LOCALID": local}
        processes.append(with_gpus(_UNDER_SLURM, (), {k: str(v) for k, v in variables.items()}, uuids=uuids))
    printed = [process.communicate(timeout=300) for process in processes]
    assert not any(process.returncode for process in processes), printed
    return [json.loads(output.splitlines()[0]) for output, _ in printed]


_EIGHT = list(range(8))


@pytest.mark.slow
@pytest.mark.newest_jax
@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ([(0, _EIGHT), (0, range(8, 16))], [_EIGHT, _EIGHT]),
        pytest.param([(0, [0]), (1, [1])], [[0], [0]], marks=pytest.mark.exhaustive),
        ([(0, _EIGHT), (1, _EIGHT)], [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ([(0, _EIGHT)], ["all"]),
    ],
    ids=["a task a node", "gpus-per-task=1", "two tasks share a node", "one task"],
)
def test_slurm_tasks_use_every_gpu_once(tasks, expected):
    assert slurm_tasks(tasks) == expected


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_choice_of_gpus_by_the_user_stands():
    assert slurm_tasks([(0, _EIGHT), (0, range(8, 16))], JAX_LOCAL_DEVICE_IDS="2,3") == [[2, 3]] * 2


@pytest.mark.newest_jax
@pytest.mark.parametrize(
    ("platform", "hosts", "caches"),
    [("gpu", 2, False), ("gpu", 1, True), ("tpu", 2, True), ("cpu", 2, False)],
)
def test_several_gpu_hosts_all_compile_so_none_waits_for_a_share_of_autotuning(
    monkeypatch, platform, hosts, caches
):
    from jax._src import compilation_cache, compiler

    jax.devices()
    monkeypatch.setattr(jax, "devices", lambda: [type("Device", (), {"platform": platform})])
    monkeypatch.setattr(jax, "process_count", lambda: hosts)
    try:
        devices.open_devices()
        options = compiler.get_compile_options(1, 1)
        assert compilation_cache.is_persistent_cache_enabled() == caches
        assert (
            bool(options.executable_build_options.debug_options.xla_gpu_per_fusion_autotune_cache_dir)
            == caches
        )
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
