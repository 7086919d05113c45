"""The files in launch/, and what is packed for the workers."""

import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bert_jax.tpu.launcher.bundle import START_SCRIPT, pack_bundle, worker_scripts
from bert_jax.tpu.launcher.storage import open_folder
from bert_jax.tpu.launcher.worker.agent import AgentConfig
from bert_jax.tpu.launcher.worker.mailbox import Ending, Mailbox
from tests.fakes.cloud import FakeCloud
from tests.fakes.gcs import FakeGcs
from tests.fakes.network import offline
from tests.tpu.launcher.stand_in import QUICK, UNTIL_STOPPED, find_python, stand_in_bundle, wait_until

ROOT = Path(__file__).parents[3]


def test_the_pins_satisfy_the_project():
    lines = (ROOT / "launch/requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    worker = {"sys_platform": "linux", "platform_machine": "x86_64", "python_version": "3.12"}
    for need in map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["tensorflow"]]):
        if need.marker is None or need.marker.evaluate(worker):
            version = pins.get(canonicalize_name(need.name))
            assert version in need.specifier if version else False, f"Pin {need}; docs/pods.md says how."
    assert {"libtpu", "rensa", "tensorflow-datasets"} <= pins.keys()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
def test_a_wheel_sends_the_same_bytes_as_a_checkout(tmp_path):
    subprocess.run(["uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "installed")
    script = (
        "import sys, bert_jax.tpu.launcher.bundle as b; assert 'installed' in b.__file__;"
        "sys.stdout.buffer.write(b.pack_bundle('seed: 1'))"
    )
    packed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "installed", capture_output=True)
    assert packed.returncode == 0, packed.stderr
    assert hashlib.sha256(packed.stdout).digest() == hashlib.sha256(pack_bundle("seed: 1")).digest()


def test_xpk_arguments_arrive_as_typed(tmp_path):
    programs = {
        "xpk": 'while [ "$1" != --command ]; do shift; done; bash -c "$2"',
        "bert-jax": 'printf "%s\\0" "$@"',
    }
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    settings = dict.fromkeys(("NAME", "CLUSTER", "ZONE", "TPU", "IMAGE"), "any")
    words = ["--out", 'gs://b/it\'s "a" $(run) `x`\nb: c', "--set", ""]
    done = subprocess.run(
        ["bash", ROOT / "launch/xpk.sh", *words],
        env=os.environ | settings | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.split("\0")[-len(words) - 1 : -1] == words
    assert done.stdout.startswith("pretrain\0--platform\0tpu\0")


@offline
def test_the_start_script_on_an_old_python(tmp_path):
    """It starts one agent however often it is run, refuses a second run, and passes on a shutdown."""
    python = find_python("3.8") or Path(sys.executable)
    path = {"PATH": f"{python.parent}:{os.environ['PATH']}"}
    with FakeGcs() as gcs, FakeCloud(tmp_path, hosts=1, worker_environment=lambda _: path) as cloud:
        workers = cloud.add_tpu_vm("us-central1-a", "mine", "v4-8")
        bundle = stand_in_bundle(UNTIL_STOPPED)
        config = AgentConfig("gs://bucket/run", "first", 1, hashlib.sha256(bundle).hexdigest(), None, QUICK)
        gcs.put(f"{config.out}/pod/code/{config.bundle}.zip", bundle)
        mailbox = Mailbox(open_folder(config.out), config.resource)
        mailbox.signal("open")

        def output():
            return b"".join(gcs.files(mailbox.logs.address).values()).decode().split()

        scripts = worker_scripts(config)
        assert len(scripts[START_SCRIPT]) < 100_000  # One value of VM metadata holds 256 KB.
        assert [workers.run(scripts[START_SCRIPT]) for _ in range(2)] == [[0], [0]]
        wait_until(lambda: "training" in output())
        other = replace(config, resource="second", timing=replace(QUICK, grace=0))
        assert workers.run(worker_scripts(other)[START_SCRIPT]) == [2]

        assert workers.running()
        workers.run(scripts["stop-worker.sh"])
        wait_until(lambda: not workers.running())
        assert output() == ["Installing.", "training", "saved"]
        assert mailbox.outcome() is None

        mailbox.signal("stop")
        workers.run(scripts[START_SCRIPT])  # As after a reboot.
        wait_until(mailbox.outcome)
        assert mailbox.outcome().ending is Ending.STOPPED


@pytest.mark.parametrize(("device", "expected"), [("1AE0:0063", "always\n"), ("1AE0:0042", "never\n")])
def test_huge_pages_are_turned_on_only_beside_a_tpu(device, expected, tmp_path):
    """The script gets a /sys of its own. 0063 is a v5e, and 0042 a network card."""
    setting = tmp_path / "sys/kernel/mm/transparent_hugepage/enabled"
    files = {
        setting: "never\n",
        tmp_path / "sys/bus/pci/devices/0000:00:04.0/uevent": f"DRIVER=any\nPCI_ID={device}\n",
        tmp_path / "bin/python3": "#!/bin/sh\n",
        tmp_path / "bin/sudo": '#!/bin/sh\nshift\nexec "$@"\n',
    }
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)
    script = worker_scripts(AgentConfig("gs://bucket/run", "first", 1, "any", None, QUICK))[START_SCRIPT]
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    subprocess.run(
        ["bash"], input=script.replace(" /sys/", f" {tmp_path}/sys/").encode(), env=environment, check=True
    )
    assert setting.read_text() == expected
