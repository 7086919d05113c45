import re
import resource

import jax
import pytest

import bert_jax
from bert_jax import InputError, load_config
from bert_jax.config import preset_names
from bert_jax.distributed import host_memory
from bert_jax.training import layout as memory_check

GIB = 2**30
ABSURD = {
    "model.hidden_size=2000000": "model.hidden_size",
    "model.intermediate_size=1000000000": "model.intermediate_size",
    "model.num_layers=3000000": "model.num_layers",
    "model.max_positions=1000000000": "model.max_positions",
    "model.vocab_size=1000000000": "vocabulary",
    "tokenizer.vocab_size=4000000": "vocabulary",
    "train.batch_size=400000000": "train.batch_size",
    "train.batch_size=100000 train.microbatches=1": "train.microbatches",
    "model.max_positions=65536 data.seq_len=65536 speed.attention=plain": "data.seq_len",
    "eval.batch_size=10000000": "eval.batch_size",
}


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(memory_check, "host_memory_bytes", lambda: 3 * GIB)


@pytest.mark.parametrize(("settings", "named"), ABSURD.items())
def test_an_absurd_size_is_refused_and_leaves_nothing(small_machine, stories, tmp_path, settings, named):
    with pytest.raises(
        InputError, match=rf"needs about .* GiB of memory, and this machine has 3.0 GiB.*{named}"
    ):
        bert_jax.pretrain("bert-tiny", data=stories, out=tmp_path / "runs/a", overrides=settings.split())
    assert not any(tmp_path.iterdir())


def test_the_need_is_sixteen_bytes_a_parameter(small_machine):
    with pytest.raises(InputError) as refusal:  # The published size of BERT-Large with both heads.
        memory_check.check_memory(load_config("bert-large"), jax.devices()[:1])
    assert re.search(f"336,226,108 parameters.* {16 * 336_226_108 / GIB:.1f} GiB", str(refusal.value))


def test_bench_and_plan_refuse_too(small_machine):
    with pytest.raises(InputError, match=r"this machine has 3\.0 GiB"):
        bert_jax.bench("bert-tiny", overrides=["model.hidden_size=2000000"])
    with pytest.raises(InputError, match=r"most is 1,024.* need 6,647\.6 GiB.* have 128\.0 GiB"):
        bert_jax.plan("bert-tiny", "v5e-8", overrides=["model.num_layers=3000000"])


@pytest.mark.parametrize("preset", preset_names())
def test_no_preset_is_refused_on_a_laptop(monkeypatch, preset):
    monkeypatch.setattr(memory_check, "host_memory_bytes", lambda: 16 * GIB)
    assert memory_check.check_memory(load_config(preset, ["speed.remat=true"]), jax.devices()[:1]) is None


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/jobs/mine", "jobs/memory.max"), ("4:memory:/jobs/mine", "memory/memory.limit_in_bytes")],
)
def test_a_container_or_ulimit_lowers_the_memory_at_hand(tmp_path, monkeypatch, membership, file):
    for name, content in {"cgroup": membership, file: f"{GIB}\n", "jobs/mine/memory.max": "max\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(host_memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(host_memory, "_GROUPS", tmp_path)
    assert host_memory.host_memory_bytes() == GIB
    monkeypatch.setattr(resource, "getrlimit", lambda _: (GIB // 2, -1))
    assert host_memory.host_memory_bytes() == GIB // 2
