"""Kills a two-process run at random moments, and compares its final weights with an unbroken run's.

    python benchmarks/kill_and_resume.py TEXT [--kills 30]

Each kill is SIGKILL or SIGTERM to either process: during start-up, during training, or inside a save.

In docs/performance.md, TEXT is aesop.jsonl, and the run had 1,600 steps on a busy machine.
"""

import argparse
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

import bert_jax
from bert_jax.checkpoint import read_newest
from bert_jax.run_folder.metrics import read_metrics
from bert_jax.storage.files import as_path

SETTINGS = (
    "model.hidden_size=32 model.num_layers=1 model.intermediate_size=64 train.batch_size=8 data.seq_len=32 "
    "train.log_every=1 eval.every_steps=200 eval.max_tokens=1000 checkpoint.every_steps=20 checkpoint.keep=2"
)


def start_hosts(corpus: str, out: Path, steps: int) -> list[subprocess.Popen]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "bert_jax", "pretrain", "--config=bert-tiny", "--platform=cpu"]
    command += [f"--data={corpus}", f"--out={out}", f"--steps={steps}", f"--coordinator={address}"]
    command += ["--num-processes=2", "--set", *SETTINGS.split(), "mesh.join_minutes=0.5"]
    with out.with_suffix(".log").open("a") as log:
        return [subprocess.Popen([*command, f"--process-id={n}"], stdout=log, stderr=log) for n in range(2)]


def wait_until(condition: Callable[[], object], hosts: list[subprocess.Popen]) -> None:
    while not condition():
        if any(host.poll() is not None for host in hosts):
            sys.exit(f"A process ended by itself, with {[host.poll() for host in hosts]}.")
        time.sleep(0.005)


def kill_once(hosts: list[subprocess.Popen], out: Path, rng: random.Random) -> tuple[str, str, int, float]:
    """The moment, the signal, the other process's exit code, and the seconds until both had ended."""
    moment = rng.choices(["start-up", "training", "saving"], [1, 4, 4])[0]
    events = set(out.glob("tensorboard/*"))
    wait_until(lambda: set(out.glob("tensorboard/*")) - events, hosts)  # The run folder has been opened.
    if moment != "start-up":
        size = (out / "metrics.jsonl").stat().st_size
        wait_until(lambda: (out / "metrics.jsonl").stat().st_size > size + 500, hosts)
        time.sleep(rng.uniform(0, 0.3))
    if moment == "saving":
        wait_until(lambda: list(out.glob("checkpoints/*tmp*")), hosts)
    victim, number = rng.randrange(2), rng.choice([signal.SIGKILL, signal.SIGTERM])
    hosts[victim].send_signal(number)
    killed = time.monotonic()
    codes = [host.wait(timeout=120) for host in hosts]
    return moment, number.name, codes[1 - victim], time.monotonic() - killed


def finish(hosts: list[subprocess.Popen], out: Path) -> tuple[dict, list]:
    if any([host.wait() for host in hosts]):  # noqa: C419  Both must be waited for.
        sys.exit(out.with_suffix(".log").read_text()[-3000:])
    losses = [(line["step"], line.get("loss")) for line in read_metrics(as_path(out))]
    return read_newest(as_path(out) / "checkpoints").groups["params"], losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, steps = random.Random(arguments.seed), 50 * arguments.kills + 100
    with tempfile.TemporaryDirectory() as folder:
        unbroken, broken = Path(folder, "unbroken"), Path(folder, "broken")
        corpus = str(
            bert_jax.prepare(
                arguments.text, Path(folder, "corpus"), overrides=["tokenizer.vocab_size=500"]
            ).path
        )
        kills = []
        for _ in range(arguments.kills):
            hosts = start_hosts(corpus, broken, steps)
            try:
                kills.append(kill_once(hosts, broken, rng))
            finally:
                for host in hosts:
                    host.kill()
            print("{} {}: the other exited {} after {:.1f} s".format(*kills[-1]), file=sys.stderr)
        weights, losses = finish(start_hosts(corpus, broken, steps), broken)
        expected_weights, expected_losses = finish(start_hosts(corpus, unbroken, steps), unbroken)
    for (moment, name, code), count in sorted(Counter(kill[:3] for kill in kills).items()):
        print(f"{count:2} x {name} while {moment}; the other process exited {code}")
    same = (
        all(np.array_equal(weights[name], x) for name, x in expected_weights.items())
        and losses == expected_losses
    )
    print(f"Both had ended within {max(kill[3] for kill in kills):.1f} s of every kill.")
    print(
        f"After {steps} steps the weights and every logged loss are {'identical' if same else 'DIFFERENT'}."
    )
    sys.exit(not same)


if __name__ == "__main__":
    main()
